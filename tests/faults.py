"""A pooler that misbehaves on request, and commands that can be killed without costing imports."""

import multiprocessing
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from bench.cli import main
from bench.training import checkpoints
from tests import formats

# In its third epoch, the pooler does what the files beside it say.
PLUGIN = """
import importlib, os, pathlib, signal, sys, time
import milzoo, torch

HERE = pathlib.Path(__file__).parent
importlib.import_module("bench.training.checkpoints").SECONDS_BETWEEN = 0

@milzoo.register_pooler("unruly")
class Unruly(milzoo.Pooler):
    factor = 1.0

    def forward(self, bags):
        tiles = torch.nn.functional.dropout(bags.features, 0.1, self.training)
        return milzoo.Pooled(self.factor * milzoo.segment.mean(tiles, bags))

    def start_epoch(self, epoch):
        if torch.get_default_dtype() == torch.float64:  # Its code is only being identified.
            return
        if epoch:
            with open(HERE / "epochs", "a") as log:
                print(os.getpid(), epoch, file=log)
        if epoch != 2:
            return
        while (HERE / "stall").exists():
            time.sleep(0.02)
        if (HERE / "raise").exists():
            raise MemoryError("no room for a tensor")
        if (HERE / "diverge").exists():
            self.factor = float("nan")
        if (HERE / "exit").exists():
            sys.exit(0)
        if (HERE / "die").exists():
            os.kill(os.getpid(), signal.SIGKILL)

@milzoo.register_pooler("median")
def median(tiles):
    return tiles.median(0).values
"""

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["bench.api", "bench.search.sweeps", "tests.faults"])


class Project:
    """A folder with 24 slides and the plugin."""

    def __init__(self, folder):
        self.folder = folder
        slides = formats.make_slides(count=24)
        formats.npz(folder / "features", slides)
        formats.write_labels(folder / "study.csv", slides)
        (folder / "unruly.py").write_text(PLUGIN)

    def command(self, out, *more, verb="run", folds=2):
        folder = self.folder
        words = [verb, "--features", folder / "features", "--labels", folder / "study.csv"]
        words += ["--plugin", folder / "unruly.py", "--out", folder / out, "--set", "model.width=8"]
        words += ["train.epochs=4", "split.repeats=1", f"split.folds={folds}"]
        return [*map(str, words), *map(str, more)]

    def run(self, out, *more, **keywords):
        return main(self.command(out, *more, **keywords))

    def epochs(self):
        """The process and the number of each epoch but the first that `unruly` has started."""
        log = self.folder / "epochs"
        lines = log.read_text().splitlines() if log.exists() else []
        return [tuple(map(int, line.split())) for line in lines]

    def trials(self, out):
        return pd.read_csv(self.folder / out / "leaderboards" / "study" / "trials.csv")

    def results(self, out):
        """Every table, timings aside, and every weights file."""
        root, found = self.folder / out, {}
        for path in [*root.glob("leaderboards/**/*.csv"), *root.glob("runs/*/*.csv")]:
            table = pd.read_csv(path, dtype=str, keep_default_na=False)
            timings = [column for column in table if "second" in column]
            found[str(path.relative_to(root))] = table.drop(columns=timings).to_dict("list")
        return found | {p.name: p.read_bytes() for p in root.glob("runs/*/records/*.safetensors")}


def start(function, *arguments):
    """Call `function` in a fork of a process that has already imported the harness."""
    process = FORKS.Process(target=function, args=arguments)
    process.start()
    return process


def command(words):
    """`python -m bench`, without the report, in a session of its own."""
    os.setsid()
    page = SimpleNamespace(
        write_report=lambda board, _: (board.folder / "report.html").touch(),
        write_site=lambda index: (index.folder / "index.html").touch(),
    )
    sys.modules["bench.report.page"] = page
    sys.exit(main(words))


def survivors(process):
    """The living processes of the session that `process` led."""
    found = []
    for other in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                found.append(other)
    return found


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def at_file_event(folder, number, action, counts=lambda event, path: True):
    """Call `action` just before this process touches a file in `folder` for the `number`th time."""
    seen = 0

    def hook(event, arguments):
        nonlocal seen
        if event in ("open", "os.rename", "os.remove", "os.mkdir"):
            path = str(arguments[0])
            if Path(path).is_relative_to(folder) and counts(event, path):
                seen += 1
                if seen == number:
                    action()

    sys.addaudithook(hook)


@pytest.fixture
def project(tmp_path, monkeypatch, no_report, own_registry):
    # Importing the plugin changes this, and the fixture puts it back.
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", checkpoints.SECONDS_BETWEEN)
    return Project(tmp_path)
