"""Scores of risks and survival curves, each under many weightings of the bags.

The chance of still being followed is estimated from the labels that are scored.
"""

from typing import Protocol

import numpy as np

from milzoo.tasks.base import Floats

_TIED = 1e-8
_EVENTS_AT_ONCE = 512


class _Timed(Protocol):
    times: tuple[float, ...]


def harrell_c(task: _Timed, labels: Floats, predictions: Floats, weights: Floats) -> Floats:
    """Of the pairs whose first event is known, the share in which it had the higher risk."""
    return _concordance(labels, predictions[:, 0], weights, labels[:, 1])


def uno_c(task: _Timed, labels: Floats, predictions: Floats, weights: Floats) -> Floats:
    """The same, with each event weighted up for the pairs that censoring hid (Uno et al., 2011)."""
    time, event = labels.T
    importance = event * (time < task.times[-1]) * _censoring_weight(labels, time) ** 2
    return _concordance(labels, predictions[:, 0], weights, importance)


def integrated_brier(task: _Timed, labels: Floats, predictions: Floats, weights: Floats) -> Floats:
    """The squared error of the survival curve, averaged over the times (Graf et al., 1999)."""
    times, curves = np.array(task.times), predictions[:, 1:]
    time, event = labels[:, :1], labels[:, 1:]
    errors = np.where(
        time <= times,
        event * curves**2 * _censoring_weight(labels, time),
        (1 - curves) ** 2 * _censoring_weight(labels, times),
    )
    by_bag = np.trapezoid(errors, times, axis=1) / np.ptp(times)
    return np.asarray(weights @ by_bag / weights.sum(1))


def _concordance(labels: Floats, risk: Floats, weights: Floats, importance: Floats) -> Floats:
    """Tied risks count half. An event comes before a censoring at the same time."""
    time, event = labels.T
    right, pairs = np.zeros((2, len(weights)))
    events = np.flatnonzero(importance)
    for first in np.array_split(events, len(events) // _EVENTS_AT_ONCE + 1):
        later = (time > time[first, None]) | ((time == time[first, None]) & (event == 0))
        gap = risk[first, None] - risk
        credit = later * np.where(np.abs(gap) <= _TIED, 0.5, gap > 0)
        own = weights[:, first] * importance[first]
        right += (own * (weights @ credit.T)).sum(1)
        pairs += (own * (weights @ later.T)).sum(1)
    return np.asarray(right / pairs)


def _censoring_weight(labels: Floats, at: Floats) -> Floats:
    """One over the Kaplan-Meier chance of being followed past `at`, or 0 where nobody is."""
    times, place, leaving = np.unique(labels[:, 0], return_inverse=True, return_counts=True)
    events = np.bincount(place, labels[:, 1])
    at_risk = leaving[::-1].cumsum()[::-1] - events
    followed = np.append(1, np.cumprod(1 - (leaving - events) / at_risk.clip(1)))
    chance = followed[np.searchsorted(times, at, side="right")]
    return np.asarray(np.divide(1, chance, out=np.zeros_like(chance), where=chance > 0))
