import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bench.cli import main
from bench.leaderboard.board import Board
from bench.protocol.suite import Suite, list_suites, members
from tests import formats

pytestmark = pytest.mark.usefixtures("no_report", "own_registry")

OWN = "--features feats --labels sheet.xlsx --workers 0 --device cpu"
QUICK = "--set train.epochs=1 split.repeats=1 split.folds=2 model.width=8"

LEAKY = """
import milzoo

@milzoo.register_pooler("leaky")
class Leaky(milzoo.Pooler):
    def forward(self, bags):
        return milzoo.Pooled(milzoo.segment.mean(bags.features - bags.features.mean(0), bags))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MILZOO_DATA", raising=False)
    slides = formats.make_slides(count=24)
    formats.npz(tmp_path / "feats", slides)
    formats.write_labels(tmp_path / "sheet.xlsx", slides)
    (tmp_path / "leaky.py").write_text(LEAKY)
    (tmp_path / "typo.toml").write_text("[train]\nepoch = 3")
    return slides


def bench(command):
    return main(shlex.split(command))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --suite tcga23", "Did you mean 'tcga32'?"),
        (
            "run --suite typo.toml",
            "typo.toml: Unknown setting 'train.epoch'. Did you mean 'train.epochs'?",
        ),
        ("run --suite none.toml", "Cannot read the suite none.toml"),
        ("run --suite tcga32", "python -m bench download tcga32 --ready"),
        ("run --suite tcga32-e2e", "Put the data in data/tcga32"),
        ("run --features feats", "--labels"),
        ("run --features feats --labels gone.csv", "gone.csv"),
        (f"run {OWN} --poolers atention", "Did you mean 'attention'?"),
        (f"run {OWN} --set epochs=3", "Did you mean 'train.epochs'?"),
        (f"run {OWN} --set trian.lr=3", "Did you mean 'train.lr'?"),
        (f"run {OWN} --set data.lables=x", "Did you mean 'data.labels'?"),
        (f"run {OWN} --set train.epochs=0", "train.epochs=0: Input should be greater than 0"),
        (f"run {OWN} --set train.epochs", "KEY=VALUE"),
        (f"run {OWN} --set metric=kappa", "Unknown metric 'kappa'"),
        (f"run {OWN} --set model.width=12 --poolers mean transmil", "8 heads do not divide"),
        ("run --suite demo --device cuda:99", "no device 'cuda:99'"),
        (f"run {OWN} --name ../up", "may hold letters"),
        (f"run {OWN} --plugin gone.py", "gone.py does not exist"),
        (f"run {OWN} --plugin leaky.py", "leaks between the bags"),
        (f"run {OWN} --name README.md", "reserved"),
        (f"run {OWN} --set data.positive_class=007", "007"),
        ("report", "no leaderboard"),
    ],
)
def test_bad_input_gets_one_message_before_any_training(capsys, performed, command, message):
    assert bench(command) == 2
    assert message in capsys.readouterr().err
    assert performed == []


def test_a_bag_with_nan_stops_a_real_process_without_a_traceback(project):
    np.savez(f"feats/{project[2].id}.npz", features=np.full((3, 8), np.nan))
    ended = subprocess.run(
        [sys.executable, "-m", "bench", "run", *OWN.split()], capture_output=True, text=True
    )
    assert ended.returncode == 2
    assert project[2].id in ended.stderr
    assert "NaN" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_a_boards_command_repeats_it(tmp_path, capsys, performed):
    flags = (
        "--poolers mean lse:sharpness=2 --name 'my study' --encoder '2024' --positive-class normal"
    )
    assert bench(f"run {OWN} {QUICK} {flags}") == 0
    assert "lse:sharpness=2" in capsys.readouterr().out
    board = Board.read(tmp_path / "leaderboards/my study")
    assert (
        main([*shlex.split(board.info.run_command)[3:], "--workers", "0", "--device", "cpu"]) == 0
    )
    assert len(performed) == 4
    assert Board.read(board.folder).info == board.info
    assert bench(f"run {OWN} {QUICK} --poolers max --name 'my study' --positive-class normal") == 0
    assert Board.read(board.folder).info.cohort.encoder == "2024"


def test_a_suite_file_finds_its_data_beside_it(tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text(
        'poolers = ["max"]\n[data]\nfeatures = "feats"\nlabels = "sheet.xlsx"'
    )
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/child.toml").write_text('extends = "../mine.toml"')
    (tmp_path / "both.toml").write_text('suites = ["mine.toml", "elsewhere/child.toml"]')
    assert bench(f"run --suite ../both.toml --workers 0 {QUICK}") == 0
    for name in ("mine", "child"):
        assert "max" in set(pd.read_csv(f"leaderboards/{name}/leaderboard.csv").pooler)


def test_sweep_and_report(tmp_path, capsys):
    assert bench(f"sweep {OWN} {QUICK} --pooler lse --param sharpness --values 1 4") == 0
    assert pd.read_csv("leaderboards/sheet/sweeps/lse-sharpness.csv").sharpness.tolist() == [1, 4]
    page = tmp_path / "leaderboards/sheet/leaderboard.md"
    before = page.read_text()
    page.unlink()
    assert bench("report sheet") == 0
    assert page.read_text() == before


def test_check_and_list(capsys):
    assert bench("check --plugin leaky.py leaky") == 1
    assert "FAIL  A bag alone" in capsys.readouterr().out
    assert bench("check attention:hidden=4") == bench("list") == 0
    assert {"flow-mil", "leaky", "tcga32", "demo"} <= set(capsys.readouterr().out.split())


def test_help_does_not_import_torch():
    script = "import sys, bench.cli\ntry: bench.cli.main(['--help'])\nfinally: print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "sweep" in output
    assert not {"torch", "numpy", "pandas"} & set(output)


@pytest.mark.parametrize("name", list_suites())
def test_every_built_in_suite_is_valid(name):
    from bench.protocol.entrants import Entrant

    for member in members(name):
        file = Suite.load(member).file
        assert file.reference in [Entrant.parse(spec).label for spec in file.poolers]
