"""Scores of class probabilities against labels. NaN stands for a score that is undefined.

With two classes, precision, recall, F1 and AUC are those of class 1. With more, they are means over
the classes present in the labels, each against the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]

LOWER_IS_BETTER = {"cross_entropy"}

TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "auc": "AUC",
    "cross_entropy": "Cross-entropy",
    "kappa": "Quadratic kappa",
    "instance_auc": "Tile AUC",
    "froc": "Lesion FROC",
}


@dataclass(frozen=True)
class Predictions:
    """Each metric gives one value for each row of `weights`, so a bootstrap is a single call.

    Attributes:
        labels: (bags,).
        probabilities: (bags, classes). The likeliest class is the predicted one.
        weights: (samples, bags): how often each bag counts.
    """

    labels: Indices
    probabilities: Floats
    weights: Floats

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
        return np.asarray(np.where(self.actual > 0, per_class, 0).sum(1) / (self.actual > 0).sum(1))

    def summarise(self, per_class: Floats) -> Floats:
        return per_class[:, 1] if self.classes == 2 else self.macro(per_class)


def _accuracy(p: Predictions) -> Floats:
    return np.asarray(p.hits.sum(1) / p.actual.sum(1))


def _precision(p: Predictions) -> Floats:
    precision = p.hits / p.predicted
    # Leaving a class that is never predicted out of the mean would reward ignoring it.
    return p.summarise(precision if p.classes == 2 else np.nan_to_num(precision))


def _auc(p: Predictions) -> Floats:
    if p.classes == 2:
        return area_under_roc(p.labels == 1, p.probabilities[:, 1], p.weights)
    columns = enumerate(p.probabilities.T)
    return p.macro(np.stack([area_under_roc(p.labels == c, s, p.weights) for c, s in columns], 1))


def _cross_entropy(p: Predictions) -> Floats:
    true = p.probabilities[np.arange(len(p.labels)), p.labels]
    return np.asarray(p.weights @ -np.log(true.clip(np.finfo(float).eps)) / p.weights.sum(1))


def _kappa(p: Predictions) -> Floats:
    grades = np.arange(p.classes)
    cost = (grades[:, None] - grades) ** 2
    by_chance = ((p.actual @ cost) * p.predicted).sum(1) / p.actual.sum(1)
    return np.asarray(1 - (p.confusion * cost).sum((1, 2)) / by_chance)


BAG_METRICS: dict[str, Callable[[Predictions], Floats]] = {
    "accuracy": _accuracy,
    "balanced_accuracy": lambda p: p.macro(p.hits / p.actual),
    "precision": _precision,
    "recall": lambda p: p.summarise(p.hits / p.actual),
    "f1": lambda p: p.summarise(2 * p.hits / (p.actual + p.predicted)),
    "auc": _auc,
    "cross_entropy": _cross_entropy,
    "kappa": _kappa,
}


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
def weighted(metric: str, labels: Indices, probabilities: Floats, weights: Floats) -> Floats:
    """One metric under each row of `weights`."""
    return BAG_METRICS[metric](Predictions(labels, probabilities, weights))


def score(metric: str, labels: Indices, probabilities: Floats) -> float:
    return float(weighted(metric, labels, probabilities, np.ones((1, len(labels))))[0])


def applicable(ordered: bool) -> list[str]:
    """The bag metrics of a cohort. Kappa needs classes that are ordered."""
    return [metric for metric in BAG_METRICS if ordered or metric != "kappa"]


def bag_scores(labels: Indices, probabilities: Floats, ordered: bool) -> dict[str, float]:
    return {metric: score(metric, labels, probabilities) for metric in applicable(ordered)}


@np.errstate(divide="ignore", invalid="ignore")
def instance_auc(labels: NDArray[np.int16], scores: Floats) -> float:
    """The AUC of tile scores over the tiles whose label is not -1.

    One score per tile is held against "any class but 0". One per class gives the mean over classes.
    """
    scores, labels = scores[labels >= 0], labels[labels >= 0]
    if not len(labels):
        return np.nan
    if scores.ndim == 2:
        return score("auc", labels.astype(np.int64), scores)
    return float(area_under_roc(labels > 0, scores, np.ones((1, len(labels))))[0])


def as_loss(metric: str, value: float) -> float:
    """`value` on a scale where lower is better and undefined is worst."""
    if np.isnan(value):
        return np.inf
    return value if metric in LOWER_IS_BETTER else -value
