"""Scores of class probabilities against labels. NaN stands for a score that is undefined.

With two classes, precision, recall, F1 and AUC are those of class 1. With more, they are means over
the classes, each against the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from milzoo.tasks.base import Floats, Indices


@dataclass(frozen=True)
class Predictions:
    """Each metric gives one value for each row of `weights`, so a bootstrap is a single call.

    Attributes:
        labels: (bags,).
        probabilities: (bags, classes). The likeliest class is the predicted one.
        weights: (samples, bags): how often each bag counts.
        averaged: See `Classification`.
    """

    labels: Indices
    probabilities: Floats
    weights: Floats
    averaged: tuple[int, ...] | None = None

    @property
    def classes(self) -> int:
        return int(self.probabilities.shape[1])

    @cached_property
    def confusion(self) -> Floats:
        """(samples, true class, predicted class)."""
        counts = np.zeros((self.classes, self.classes, len(self.weights)))
        np.add.at(counts, (self.labels, self.probabilities.argmax(1)), self.weights.T)
        return counts.transpose(2, 0, 1)

    @cached_property
    def hits(self) -> Floats:
        return self.confusion.diagonal(axis1=1, axis2=2)

    @cached_property
    def actual(self) -> Floats:
        return np.asarray(self.confusion.sum(2))

    @cached_property
    def predicted(self) -> Floats:
        return np.asarray(self.confusion.sum(1))

    def macro(self, per_class: Floats) -> Floats:
        present = self.actual > 0
        if self.averaged is None:
            return np.asarray(np.where(present, per_class, 0).sum(1) / present.sum(1))
        return self._if_complete(per_class[:, self.averaged].mean(1))

    def summarise(self, per_class: Floats) -> Floats:
        return self._if_complete(per_class[:, 1]) if self.classes == 2 else self.macro(per_class)

    def _if_complete(self, scores: Floats) -> Floats:
        return np.where((self.actual[:, list(self.averaged or ())] > 0).all(1), scores, np.nan)


Compute: TypeAlias = Callable[[Predictions], Floats]


def accuracy(p: Predictions) -> Floats:
    return np.asarray(p.hits.sum(1) / p.actual.sum(1))


def balanced_accuracy(p: Predictions) -> Floats:
    return p.macro(p.hits / p.actual)


def recall(p: Predictions) -> Floats:
    return p.summarise(p.hits / p.actual)


def f1(p: Predictions) -> Floats:
    return p.summarise(2 * p.hits / (p.actual + p.predicted))


def precision(p: Predictions) -> Floats:
    share = p.hits / p.predicted
    # Leaving a class that is never predicted out of the mean would reward ignoring it.
    return p.summarise(share if p.classes == 2 else np.nan_to_num(share))


def auc(p: Predictions) -> Floats:
    if p.classes == 2:
        return area_under_roc(p.labels == 1, p.probabilities[:, 1], p.weights)
    columns = enumerate(p.probabilities.T)
    return p.macro(np.stack([area_under_roc(p.labels == c, s, p.weights) for c, s in columns], 1))


def cross_entropy(p: Predictions) -> Floats:
    true = p.probabilities[np.arange(len(p.labels)), p.labels]
    return np.asarray(p.weights @ -np.log(true.clip(np.finfo(float).eps)) / p.weights.sum(1))


def kappa(p: Predictions) -> Floats:
    grades = np.arange(p.classes)
    cost = (grades[:, None] - grades) ** 2
    by_chance = ((p.actual @ cost) * p.predicted).sum(1) / p.actual.sum(1)
    return np.asarray(1 - (p.confusion * cost).sum((1, 2)) / by_chance)


def area_under_roc(positive: NDArray[np.bool_], scores: Floats, weights: Floats) -> Floats:
    """The chance that a positive outscores a negative, with ties counting half."""
    order = scores.argsort()
    ties = np.flatnonzero(np.concatenate([[True], scores[order][1:] != scores[order][:-1]]))
    weights = weights[:, order]
    positives = np.add.reduceat(weights * positive[order], ties, axis=1)
    negatives = np.add.reduceat(weights, ties, axis=1) - positives
    wins = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
    return np.asarray(wins / (positives.sum(1) * negatives.sum(1)))


@np.errstate(divide="ignore", invalid="ignore")
def instance_auc(labels: NDArray[np.int16], scores: Floats) -> float:
    """The AUC of tile scores over the tiles whose label is not -1.

    One score per tile is held against "any class but 0". One per class gives the mean over classes.
    """
    scores, labels = scores[labels >= 0], labels[labels >= 0]
    if not len(labels):
        return np.nan
    once = np.ones((1, len(labels)))
    if scores.ndim == 2:
        return float(auc(Predictions(labels.astype(np.int64), scores, once))[0])
    return float(area_under_roc(labels > 0, scores, once)[0])
