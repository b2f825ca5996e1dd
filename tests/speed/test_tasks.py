"""An epoch of survival or regression, against one of classification on the same bags."""

from itertools import count

import numpy as np
import pytest
import torch

from bench.protocol.entrants import Entrant
from bench.protocol.models import build_model
from bench.protocol.settings import Settings
from bench.training.batches import Loader
from bench.training.hardware import repeatable
from bench.training.lanes import Lane
from bench.training.learner import Learner
from bench.training.loop import Trainer
from milzoo.data.load import cohort_from_arrays

CPU = torch.device("cpu")


@pytest.mark.parametrize("task", ["survival", "regression"])
@pytest.mark.parametrize(
    ("bags", "tiles", "width", "batch"), [(400, 40, 192, 1), (400, 40, 192, 16), (8, 4000, 1024, 1)]
)
def test_epoch(race, tmp_path, task, bags, tiles, width, batch):
    random, every = np.random.default_rng(0), np.arange(bags)
    features = list(random.standard_normal((bags, tiles, width), np.float32))
    settings = Settings().updated({"train": {"batch_size": batch, "precision": "fp32"}})

    def epochs(labels, **target):
        cohort = cohort_from_arrays(features, labels, tmp_path, **target)
        fitted = cohort.task.fit(cohort.labels)
        model = build_model(Entrant.parse("attention"), settings.model, width, fitted)
        learner = Learner(model, fitted, settings.train, lane := Lane(CPU))
        trainer = Trainer(learner, cohort, Loader(cohort.store, lane), settings, seed=0)
        epoch = count()
        return lambda: trainer.train_epoch(every, next(epoch))

    times = random.exponential(size=bags)
    if task == "survival":
        ours = epochs(None, times=times, events=every % 2)
    else:
        ours = epochs(times, task="regression")
    with repeatable(CPU, threads=1):
        race(ours, epochs(every % 2), rounds=8)
