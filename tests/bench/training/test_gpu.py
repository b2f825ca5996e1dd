"""These skip without a GPU."""

import numpy as np
import pandas as pd
import pytest
import torch

import bench
import milzoo
from bench.training import batches, checkpoints
from bench.training.lanes import Lane
from bench.trials.running import run_trial
from milzoo import testing
from tests.cohorts import make_suite, make_trial

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = torch.device("cuda", 0)
POOLERS = [
    *milzoo.list_poolers(),
    "sparseconvmil:downsampling=400",
    "graph-cnn:graph=features",
    "flow-mil:proto_top=3,norm=batch",
    "clam:branches=multi",
    "transmil:landmarks=4",
]


@pytest.mark.parametrize("spec", POOLERS)
def test_outputs_and_gradients_equal_the_cpus(spec):
    case, found = testing.Case(spec, num_classes=3), []
    for device in ("cpu", GPU):
        pooler, bags = case.pooler().double().to(device), case.bags(7, 30, 1).to(device)
        tiles = bags.features.double().requires_grad_()
        embedding = pooler(bags.with_features(tiles)).embedding
        found.append([embedding, *torch.autograd.grad(embedding.sin().sum(), tiles)])
    torch.testing.assert_close(*found, check_device=False)


@pytest.mark.filterwarnings("error:.*deterministic")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("spec", POOLERS)
def test_a_trial_repeats_bit_for_bit(tmp_path, spec, precision):
    changes = {"train.precision": precision, "train.epochs": 2, "train.batch_size": 5}
    trial = make_trial(tmp_path, spec, make_suite(coords=True).updated(changes), "cuda")
    (first, weights), (_, again) = run_trial(trial, Lane(GPU)), run_trial(trial, Lane(GPU))
    assert weights == again
    assert first.environment["device"] == "cuda"


def test_prefetched_features_give_what_resident_ones_do(tmp_path, monkeypatch):
    trial = make_trial(tmp_path, "attention", device="cuda")
    assert batches._resident(trial.cohort.store.folder, GPU).is_cuda
    _, resident = run_trial(trial, Lane(GPU))
    monkeypatch.setattr(batches, "_resident", lambda *_: None)
    assert run_trial(trial, Lane(GPU))[1] == resident


def test_a_checkpoint_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    short, full = (
        make_trial(tmp_path, "flow-mil", make_suite().updated({"train.epochs": epochs}), "cuda")
        for epochs in (2, 4)
    )
    earlier, _ = short.run(GPU, tmp_path / "checkpoint")
    resumed, weights = full.run(GPU, tmp_path / "checkpoint")
    assert resumed.history[0] == earlier.history[0]
    assert weights == full.run(GPU)[1]


@pytest.mark.usefixtures("no_report")
def test_workers_that_share_a_gpu_change_no_score(tmp_path):
    alone, shared = (
        bench.run(
            make_suite(), ["attention"], out=tmp_path / str(n), executor=bench.LocalExecutor(n)
        )
        for n in (0, 3)
    )
    assert {e["device"] for e in shared.board.info.rows["attention"].environments} == {"cuda"}
    pd.testing.assert_frame_equal(alone.predictions, shared.predictions, check_exact=True)
    assert np.isfinite(shared.predictions.p_1).all()
