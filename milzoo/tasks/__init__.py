"""Kinds of target. A task owns all that depends on the kind, so the harness never asks."""

from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from milzoo.tasks.base import Task
from milzoo.tasks.classification import Classification
from milzoo.tasks.regression import Regression
from milzoo.tasks.survival import Survival

__all__ = [
    "LOWER_IS_BETTER",
    "TITLES",
    "AnyTask",
    "Classification",
    "Regression",
    "Survival",
    "Task",
    "as_loss",
    "limits_of",
]

AnyTask: TypeAlias = Annotated[Classification | Survival | Regression, Field(discriminator="kind")]
"""A task as a field of a stored file."""

_METRICS = Classification.catalogue | Survival.catalogue | Regression.catalogue

TITLES = {name: metric.title for name, metric in _METRICS.items()} | {
    "instance_auc": "Tile AUC",
    "froc": "Lesion FROC",
    "loss": "Loss",
}
"""Every score that a trial can have, in the order of a table's columns."""

LOWER_IS_BETTER = {"loss", *(name for name, metric in _METRICS.items() if metric.lower_is_better)}


def limits_of(metric: str) -> tuple[float, float]:
    """The least and the most that a score can be. The scores of tiles lie from 0 to 1."""
    return _METRICS[metric].limits if metric in _METRICS else (0, 1)


def as_loss(metric: str, value: float) -> float:
    """`value` on a scale where lower is better and undefined is worst."""
    if np.isnan(value):
        return np.inf
    return value if metric in LOWER_IS_BETTER else -value
