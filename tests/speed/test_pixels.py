"""An epoch of the crc suite's attention model, against a plain PyTorch loop. Both are fp32."""

import time

import numpy as np
import pytest
import torch
from torch import nn

import bench
from bench.protocol.entrants import Entrant
from bench.protocol.models import build_model
from bench.training import hardware
from bench.training.batches import Loader
from bench.training.lanes import Lane
from bench.training.learner import Learner
from bench.training.loop import Trainer
from milzoo.data.load import cohort_from_arrays
from milzoo.layers.pixels import EOSIN, HAEMATOXYLIN

SIZES = (40, 130, 210, 290, 450)
"""A mean of 224 patches, as in the real set."""

CPU = torch.device("cpu")


def ours(bags, labels, cache):
    cohort = cohort_from_arrays([b.reshape(len(b), -1).astype("f2") for b in bags], labels, cache)
    settings = bench.Suite.load("crc").file.settings
    model = build_model(Entrant.parse("attention"), settings.model, cohort.store.width, cohort.task)
    every = np.arange(len(bags))
    model.embedder.fit_scale(*map(torch.from_numpy, cohort.store.moments(every)))
    learner = Learner(model, cohort.task, settings.train, lane := Lane(CPU))
    trainer = Trainer(learner, cohort, Loader(cohort.store, lane), settings, seed=0)
    return lambda: trainer.train_epoch(every, 0).item()


def plain(bags, labels, cache):
    embedder = nn.Sequential(
        *(nn.Conv2d(3, 36, 4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(36, 48, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(1200, 512), nn.ReLU(), nn.Dropout(0.25)),
        *(nn.Linear(512, 512), nn.ReLU(), nn.Dropout(0.25)),
    )
    attention = nn.Sequential(nn.Linear(512, 128), nn.Tanh(), nn.Linear(128, 1), nn.Softmax(0))
    head = nn.Linear(512, 2)
    parameters = nn.ModuleList([embedder, attention, head]).parameters()
    optimiser = torch.optim.Adam(parameters, 1e-4, weight_decay=5e-4)
    random = np.random.default_rng(0)
    stains = np.array([HAEMATOXYLIN, EOSIN, np.cross(HAEMATOXYLIN, EOSIN)], dtype=np.float32)
    unmix = np.linalg.inv(stains)

    def augment(patch):
        patch = np.rot90(patch[::-1] if random.random() < 0.5 else patch, random.integers(4))
        amounts = -np.log((patch.reshape(-1, 3).astype(np.float32) + 1) / 256) @ unmix
        amounts[:, :2] *= random.normal(1, 0.02, 2)
        rgb = np.clip(256 * np.exp(-amounts @ stains) - 1, 0, 255).reshape(27, 27, 3)
        return torch.from_numpy((rgb - 128) / 74).permute(2, 0, 1).contiguous()

    def epoch():
        for bag, label in zip(bags, labels, strict=True):
            x = embedder(torch.stack([augment(patch) for patch in bag]))
            loss = nn.functional.cross_entropy(head(attention(x).T @ x), torch.tensor([label]))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return loss.item()

    return epoch


@pytest.mark.benchmark(group="crc-epoch", timer=time.process_time)
@pytest.mark.parametrize("loop", [ours, plain])
def test_epoch(benchmark, tmp_path, loop):
    random = np.random.default_rng(0)
    bags = [random.integers(256, size=(size, 27, 27, 3), dtype=np.uint8) for size in SIZES]
    epoch = loop(bags, [number % 2 for number in range(len(bags))], tmp_path)
    with hardware.repeatable(CPU, threads=1):
        loss = benchmark.pedantic(epoch, rounds=4, warmup_rounds=1)
    assert np.isfinite(loss)
