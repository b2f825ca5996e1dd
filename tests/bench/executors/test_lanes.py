"""The scheduler of a GPU, on a CPU: lanes, resident bags and replay change no score."""

import numpy as np
import pandas as pd
import pytest
import torch

import bench
from bench.executors.attempts import Setup
from bench.training.batches import Loader, draw
from bench.training.graphs import CpuRecorder
from bench.training.lanes import Lane
from bench.training.residency import ResidentBags, Transfer
from tests.cohorts import make_suite, make_trial

pytestmark = pytest.mark.usefixtures("no_report", "own_registry")

CPU = torch.device("cpu")

PLUGIN = """
import os, pathlib, signal
import milzoo, torch

@milzoo.register_pooler("noisy")
class Noisy(milzoo.Pooler):
    def __init__(self, in_features, num_classes, fault: str = ""):
        super().__init__(in_features, num_classes)
        self.fault, self.steps, self.replayable = fault, 0, fault == "counts"

    def start_epoch(self, epoch):
        once = pathlib.Path(__file__).with_name("once")
        if epoch == 2 and self.fault == "memory" and not once.exists():
            once.touch()
            raise torch.OutOfMemoryError("out of memory")
        if epoch == 2 and self.fault == "raises":
            raise ValueError("its own fault")
        if epoch == 2 and self.fault == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)

    def forward(self, bags):
        self.steps += self.training
        tiles = torch.nn.functional.dropout(bags.features, 0.3, self.training)
        return milzoo.Pooled(milzoo.segment.mean(tiles, bags))
"""


class LikeAGpu(bench.LocalExecutor):
    def __init__(self, lanes=1, room=None, recorder=None, gpus=1):
        super().__init__(device="cpu")
        self.chosen = [
            Setup(CPU, lanes, room and (lambda _: room), recorder, bag_by_bag=True)
        ] * gpus

    def setups(self, trials, devices):
        return self.chosen


@pytest.fixture
def run(tmp_path):
    (tmp_path / "noisy.py").write_text(PLUGIN)

    def run(name, poolers, executor, **settings):
        suite = make_suite(coords=True).updated({"train.batch_size": 3} | settings)
        plugins = [tmp_path / "noisy.py"]
        return bench.run(suite, poolers, plugins=plugins, out=tmp_path / name, executor=executor)

    return run


@pytest.mark.parametrize("settings", [{}, {"train.tiles": 5}], ids=["whole", "sampled"])
def test_lanes_residency_and_replay_change_no_score(run, settings):
    poolers = ["noisy", "attention", "sparseconvmil:shuffle_coords=true"]
    expected = run("plain", poolers, LikeAGpu(), **settings).predictions
    for name, executor in {
        "resident": LikeAGpu(lanes=4, room=10**9, recorder=CpuRecorder),
        "partly": LikeAGpu(lanes=2, room=4000, gpus=2),
    }.items():
        found = run(name, poolers, executor, **settings).predictions
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_what_goes_wrong_in_one_lane_costs_only_its_own_trial(run, caplog):
    faults = [f"noisy:fault={fault}" for fault in ("counts", "memory", "raises", "crashes")]
    shared = LikeAGpu(lanes=3, room=10**9, recorder=CpuRecorder)
    result = run("shared", ["attention", *faults], shared, **{"split.folds": 1})
    errors = result.trials.set_index("pooler").error.dropna().to_dict()
    assert set(errors) == set(faults[2:])
    assert "its own fault" in errors[faults[2]]
    assert "killed twice" in errors[faults[3]]
    assert "The steps of noisy:fault=counts are not replayed" in caplog.text
    alone = run("alone", ["attention", *faults[:2]], LikeAGpu(), **{"split.folds": 1})
    pd.testing.assert_frame_equal(result.predictions, alone.predictions, check_exact=True)


@pytest.mark.parametrize(("share", "copies"), [(2, 1), (0.5, 1.55), (0, 4)])
def test_a_cohort_is_copied_once_and_what_does_not_fit_once_for_all_poolers(
    tmp_path, monkeypatch, share, copies
):
    store, made, make = (
        make_trial(tmp_path, "mean", make_suite(480)).cohort.store,
        [],
        Transfer.__init__,
    )
    monkeypatch.setattr(Transfer, "__init__", lambda *a: make(*a) or made.append(a[0].bytes))
    resident = ResidentBags(CPU, int(share * store.features.nbytes))
    for _ in range(2):  # Two epochs of two poolers.
        passes = (
            draw(store, np.arange(480), 0, np.random.default_rng(0), most=1) for _ in range(2)
        )
        loaders = [Loader(store, Lane(CPU, bags=resident))(draws) for draws in passes]
        for (each, one), (_, other) in zip(*loaders, strict=True):
            assert (
                one.features.tolist()
                == other.features.tolist()
                == store.features[each.rows[0]].tolist()
            )
    assert sum(made) / store.features.nbytes == pytest.approx(copies, abs=0.02)
