"""Whether one pooler beats another. docs/statistics.md gives the reasoning and the error rates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from milzoo.tasks.base import Floats, Indices

ALPHA = 0.05
POWER = 0.8


@dataclass(frozen=True)
class Difference:
    """A mean paired difference, its standard error, and that error's degrees of freedom."""

    mean: float
    error: float
    df: float

    @property
    def p(self) -> float:
        if abs(self.mean) < 1e-12:
            return 1.0
        if self.error < 1e-12:  # Every pair gave the same gap, which leaves only the sign test.
            return float(0.5**self.df)
        return float(2 * stdtr(self.df, -abs(self.mean) / self.error))

    @property
    def interval(self) -> tuple[float, float]:
        margin = float(stdtrit(self.df, 1 - ALPHA / 2)) * self.error
        return self.mean - margin, self.mean + margin

    def detectable(self, comparisons: int) -> float:
        """The smallest true gap that is found with `POWER`, as one of so many comparisons."""
        quantiles = stdtrit(self.df, 1 - ALPHA / 2 / comparisons) + stdtrit(self.df, POWER)
        return float(quantiles) * self.error


def corrected_t(differences: Floats, test_ratio: float) -> Difference | None:
    """Nadeau and Bengio's (2003) test for resampled splits, whose training parts overlap.

    `test_ratio` is the size of a test part over the size of the rest.
    """
    count = len(differences)
    if count < 2:
        return None
    variance = (1 / count + test_ratio) * differences.var(ddof=1)
    return Difference(float(differences.mean()), math.sqrt(variance), count - 1)


def bootstrap_weights(labels: Indices, patients: Indices, samples: int, seed: int = 0) -> Floats:
    """(samples, bags): how often each bag is drawn when patients are resampled within classes."""
    random = np.random.default_rng(seed)
    _, first, patient = np.unique(patients, return_index=True, return_inverse=True)
    draws = np.zeros((samples, len(first)))
    for label in np.unique(labels[first]):
        members = np.flatnonzero(labels[first] == label)
        chances = np.full(len(members), 1 / len(members))
        draws[:, members] = random.multinomial(len(members), chances, samples)
    return draws[:, patient]


def paired_bootstrap(differences: Floats, resampled: Floats, patients: int) -> Difference | None:
    """A bootstrap over patients and seeds, for a fixed test set.

    `differences` is (seeds,), and `resampled` is (seeds, samples): the same under each draw of
    patients. The variance that drawing seeds adds is known exactly, so they need not be drawn.
    Few seeds estimate it poorly, which the degrees of freedom allow for (Welch-Satterthwaite).
    """
    seeds = len(differences)
    resampled = resampled[:, np.isfinite(resampled).all(0)]
    if seeds < 2 or resampled.shape[1] < 2 or patients < 2:
        return None
    by_patients = resampled.mean(0).var(ddof=1)
    by_seeds = resampled.var(0, ddof=1).mean() / seeds
    variance = by_patients + by_seeds
    doubt = by_patients**2 / (patients - 1) + by_seeds**2 / (seeds - 1)
    df = variance**2 / doubt if variance > 1e-24 else patients - 1
    return Difference(float(differences.mean()), math.sqrt(variance), float(df))


def holm(p: Sequence[float]) -> list[float]:
    """P values adjusted so that the chance of any false finding among them stays below alpha."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(np.sort(p) * np.arange(len(p), 0, -1)).clip(max=1)
    return list(map(float, adjusted))
