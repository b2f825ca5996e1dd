"""Ten times the usual size, and the usual size beside it: `pytest -s tests/speed/test_scale.py`.

Features are narrow and training takes one epoch, so what is measured is the growth. Each run has
a process of its own, and prints its core time and its peak memory without the mapped store.
"""

import resource
import shutil
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import bench
import milzoo
from bench.experiment import Experiment
from bench.protocol.entrants import Entrant
from bench.training.lanes import Lane
from bench.trials.records import Records
from bench.trials.running import run_trial
from milzoo.registry import runs_outside_code
from tests.cohorts import make_suite, run
from tests.faults import FORKS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads memory as Linux has it")

ONCE = {"split.repeats": 1, "split.folds": 1, "train.epochs": 1, "model.width": 32}
MEMORY_CAP = 1_500_000_000
"""On all private memory that is mapped, of which the imports take 1 GB, half of it untouched."""


def watched(work, cap):
    import bench.report.page  # noqa: F401

    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    process, peak = psutil.Process(), 0

    def watch():
        nonlocal peak
        while True:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    start = time.process_time()
    work()
    return {"core_seconds": round(time.process_time() - start, 2), "peak_mb": round(peak / 1e6)}


@pytest.fixture
def measure(benchmark, request, tmp_path):
    def once(work, *arguments, cap=None):
        with ProcessPoolExecutor(1, FORKS) as pool:
            job = partial(work, *arguments)
            figures = benchmark.pedantic(lambda: pool.submit(watched, job, cap).result(), rounds=1)
        benchmark.extra_info |= figures
        print(f"\n{request.node.name}: {figures['core_seconds']} core s, {figures['peak_mb']} MB")

    yield once
    shutil.rmtree(tmp_path)


def write_slides(folder, count, tiles, width):
    (folder / "features").mkdir()
    random = np.random.default_rng(0)
    features = random.normal(size=(tiles, width)).astype(np.float16)
    for number in range(count):
        features[0] = random.normal(size=width)  # Or the slides are refused as copies.
        np.save(folder / "features" / f"s{number}.npy", features)
    numbers = np.arange(count)
    table = {
        "slide_id": [f"s{number}" for number in numbers],
        "patient_id": [f"p{number // 2}" for number in numbers],
        "label": numbers // 2 % 2,
    }
    pd.DataFrame(table).to_csv(folder / "labels.csv", index=False)


def from_files_to_report(folder, settings):
    suite = bench.Suite.from_files(folder / "features", folder / "labels.csv")
    result = run(folder, ["attention"], suite, settings=settings)
    assert not result.failed, result.trials.error.dropna().tolist()


@pytest.mark.parametrize("slides", [2_000, 20_000])
def test_many_slides(measure, tmp_path, slides):
    write_slides(tmp_path, slides, tiles=20, width=16)
    measure(from_files_to_report, tmp_path, ONCE | {"split.folds": 5})


@pytest.mark.parametrize("megabytes", [300, 3_000])
def test_a_store_larger_than_the_memory_cap(measure, tmp_path, megabytes):
    write_slides(tmp_path, megabytes, tiles=4_000, width=125)
    measure(from_files_to_report, tmp_path, ONCE, cap=MEMORY_CAP)


def one_trial(trial):
    record, _ = run_trial(trial, Lane(torch.device("cpu")))
    assert record.ok


@pytest.fixture(scope="module", params=[40_000, 400_000])
def large_bags(request, tmp_path_factory):
    """One large bag to train on and one to test, on a grid with a third of its cells empty."""
    random, side = np.random.default_rng(0), int((1.5 * request.param) ** 0.5)
    sizes = [request.param, 9, 9, 9, 9, request.param]
    cells = [np.sort(random.choice(side**2, size, replace=False)) for size in sizes]
    suite = bench.Suite.from_bags(
        [random.normal(size=(size, 16)).astype(np.float16) for size in sizes],
        [0, 1] * 3,
        coords=[256 * np.stack(np.divmod(cell, side), 1) for cell in cells],
        pitch=256,
        parts=["train", "train", "val", "val", "test", "test"],
    )
    local, out = bench.LocalExecutor(0, "cpu"), tmp_path_factory.mktemp("bags")
    return Experiment.prepare(suite.updated(ONCE | {"train.precision": "fp32"}), local, out)


@pytest.mark.parametrize("pooler", milzoo.list_poolers())
def test_one_large_bag(measure, large_bags, tmp_path, pooler):
    entrant = Entrant.parse(pooler)
    if pooler in ("rrt-mil", "wikg") or runs_outside_code(entrant.cls):
        pytest.skip("These two take quadratic time, and an adapter's cost is its library's")
    assert large_bags.obstacle(entrant) is None
    measure(one_trial, large_bags.trial(entrant, large_bags.splits[0], tmp_path))


POOLERS = ["mean", "max", "lse", "attention", "gated-attention"]


def study(records):
    return make_suite(100).updated({"split.folds": 5, "split.repeats": records // 25})


def from_records_to_report(out, records):
    assert run(out, POOLERS, study(records)).leaderboard.trials.min() == records // len(POOLERS)


@pytest.mark.parametrize("records", [500, 5_000])
def test_many_records(measure, tmp_path, records):
    """Each pooler is trained once. Its other records are that one with made-up predictions."""
    experiment = Experiment.prepare(study(records), bench.LocalExecutor(0, "cpu"), tmp_path)
    folder = tmp_path / "runs" / "bags"
    cohort, random = experiment.cohort, np.random.default_rng(0)
    for entrant in map(Entrant.parse, POOLERS):
        real, weights = run_trial(
            experiment.trial(entrant, experiment.splits[0], folder), Lane(torch.device("cpu"))
        )
        for split in experiment.splits:
            labels = cohort.labels[split.test]
            probabilities = random.dirichlet([2, 2], len(labels))
            made_up = {"repeat": split.repeat, "fold": split.fold, "seed": split.seed}
            made_up |= {
                "key": experiment.trial(entrant, split, folder).key,
                "bags": [cohort.bags[bag] for bag in split.test],
                "labels": labels.tolist(),
                "predictions": probabilities,
                "test": cohort.task.scores(labels, probabilities),
            }
            Records(folder).write(real.model_copy(update=made_up), weights)
    measure(from_records_to_report, tmp_path, records)
