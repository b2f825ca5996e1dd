"""Simple predictors that a pooler must beat to have earned its place."""

import numpy as np
import torch

from bench.protocol.hashing import digest
from bench.protocol.settings import Settings
from bench.protocol.splits import Split
from bench.training import hardware
from bench.trials.records import Record
from milzoo.data.cohort import Cohort
from milzoo.embedders import embedder_class
from milzoo.layers.dense import feature_scale
from milzoo.tasks import Task
from milzoo.tasks.base import Floats

# No pooler's name can start with a bracket.
CHANCE = "(chance)"
BAG_SIZE = "(bag size)"
LINEAR_PROBE = "(linear probe)"
CONTROLS = (LINEAR_PROBE, BAG_SIZE, CHANCE)

VERSION = 1
"""Raise it with any change that moves a control's scores."""

_PENALTIES = np.logspace(2, -5, 15)
"""On the squared weights, beside the mean loss, from strong to weak."""


def is_control(row: str) -> bool:
    return row.startswith("(")


def controls_for(settings: Settings) -> tuple[str, ...]:
    """Pixels have no features to probe."""
    return CONTROLS[1:] if embedder_class(settings.model.embedder).takes_pixels else CONTROLS


def control_key(control: str, data: str, split: Split) -> str:
    return digest(VERSION, control, data, split.digest)


def control_record(control: str, cohort: Cohort, data: str, split: Split, balance: bool) -> Record:
    """`data` is the hash of the cohort's content."""
    train, labels = cohort.labels[split.train], cohort.labels[split.test]
    task, sizes = cohort.task.fit(train), np.log(cohort.store.sizes)
    with hardware.repeatable(torch.device("cpu"), threads=1):
        if control == LINEAR_PROBE:
            predictions = _linear_probe(task, cohort, split, balance)
        elif control == BAG_SIZE:
            predictions = task.from_bag_size(train, sizes[split.train], sizes[split.test], balance)
        else:
            predictions = task.chance(train, len(labels), balance)
    return Record(
        key=control_key(control, data, split),
        pooler=control,
        repeat=split.repeat,
        fold=split.fold,
        seed=split.seed,
        test=task.scores(labels, predictions),
        bags=[cohort.bags[bag] for bag in split.test],
        labels=labels.tolist(),
        predictions=predictions,
    )


def _linear_probe(task: Task, cohort: Cohort, split: Split, balance: bool) -> Floats:
    """A linear model on each bag's mean tile, with the penalty of least validation loss."""
    means = cohort.store.means
    scale = feature_scale(torch.from_numpy(means[split.train].std(0))).numpy()
    x = (means - means[split.train].mean(0)) / scale
    train, val, labels = x[split.train], x[split.val], cohort.labels
    fits: list[tuple[Floats, Floats]] = []
    losses: list[float] = []
    for penalty in _PENALTIES:
        start = fits[-1] if fits else None
        weight, bias = task.linear_model(train, labels[split.train], penalty, balance, start)
        fits.append((weight, bias))
        losses.append(task.mean_loss(val @ weight + bias, labels[split.val]))
        if len(losses) - np.argmin(losses) > 3:  # Weaker penalties only overfit more.
            break
    weight, bias = fits[np.argmin(losses)]
    return task.predict(x[split.test] @ weight + bias)
