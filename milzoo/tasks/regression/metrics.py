"""Scores of predicted numbers against true ones, each under many weightings of the bags."""

import numpy as np

from milzoo.tasks.base import Floats


def spearman(task: object, labels: Floats, predictions: Floats, weights: Floats) -> Floats:
    """The correlation of the ranks. A constant prediction scores 0, so that it still counts."""
    true, predicted = _centred_ranks(labels, weights), _centred_ranks(predictions[:, 0], weights)
    true_spread, spread = ((weights * ranks**2).sum(1) for ranks in (true, predicted))
    scale = np.sqrt(true_spread * np.where(spread > 0, spread, 1))
    return np.asarray((weights * true * predicted).sum(1) / scale)


def r2(task: object, labels: Floats, predictions: Floats, weights: Floats) -> Floats:
    variance = (weights * (labels - _mean(labels, weights)[:, None]) ** 2).sum(1) / weights.sum(1)
    explained = 1 - _mean((predictions[:, 0] - labels) ** 2, weights) / variance
    return np.where(np.ptp(labels) > 0, explained, np.nan)


def mae(task: object, labels: Floats, predictions: Floats, weights: Floats) -> Floats:
    return _mean(np.abs(predictions[:, 0] - labels), weights)


def rmse(task: object, labels: Floats, predictions: Floats, weights: Floats) -> Floats:
    return np.sqrt(_mean((predictions[:, 0] - labels) ** 2, weights))


def _mean(values: Floats, weights: Floats) -> Floats:
    return np.asarray(weights @ values / weights.sum(1))


def _centred_ranks(values: Floats, weights: Floats) -> Floats:
    """(samples, bags): each value's rank less the mean rank. Tied values share their ranks."""
    distinct, place = np.unique(values, return_inverse=True)
    counts = np.zeros((len(distinct), len(weights)))
    np.add.at(counts, place, weights.T)
    return np.asarray((counts.cumsum(0) - counts / 2 - counts.sum(0) / 2)[place].T)
