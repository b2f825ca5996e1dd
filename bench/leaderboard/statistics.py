"""Whether one row beats another. docs/statistics.md gives the reasoning and the error rates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtri, ndtr, ndtri, stdtr, stdtrit

from milzoo.tasks.base import Floats

ALPHA = 0.05
POWER = 0.8

_ROUNDING = 1e-10
"""A gap or an error below this share of the scores is floating-point noise."""

_GRID = np.linspace(-8, 8, 161)
_NORMAL = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()


class Noise(NamedTuple):
    """One source of error in the rows' mean scores, and the degrees of freedom of its estimate.

    Attributes:
        deviations: (draws, rows), scaled so that `deviations.T @ deviations` is the covariance.
        borrowed: The share by which a variance below the typical row's is raised towards it.
    """

    deviations: Floats
    df: float
    borrowed: float = 0

    def variances(self, weights: Floats) -> Floats:
        """Of weighted sums of the rows: either single scores, or gaps."""
        own: Floats = ((self.deviations @ weights) ** 2).sum(0)
        covariance = self.deviations.T @ self.deviations
        varies = covariance.diagonal() > _ROUNDING * covariance.diagonal().max()
        if not self.borrowed or varies.sum() < 2:
            return own
        covariance = covariance[varies][:, varies]
        by_row = covariance.diagonal()
        if not weights.sum():  # What a seed does to all rows alike cancels in a gap.
            by_row = ((by_row[:, None] + by_row) / 2 - covariance)[np.triu_indices(len(by_row), 1)]
        typical = np.median(by_row) * (varies @ weights**2)
        return np.asarray(own + self.borrowed * np.maximum(typical - own, 0))


class Gap(NamedTuple):
    """A paired difference. `low` to `high` leaves out zero exactly when `p` is below `ALPHA`.

    `detectable` is the smallest true gap that would be found with `POWER`.
    """

    mean: float
    low: float
    high: float
    p: float
    detectable: float


class Estimates(NamedTuple):
    """The mean scores of some rows on the same splits, and how far they could be off."""

    rows: list[str]
    means: Floats
    noise: list[Noise]

    def gaps(self, pairs: Sequence[tuple[str, str]]) -> list[Gap]:
        """Each pair's first row minus its second. The intervals hold for all pairs at once."""
        if not pairs:
            return []
        mean, error, df, correlation = self._differences(pairs)

        def adjusted(p: float) -> float:
            return any_below(p, len(pairs), correlation, sides=2)

        level = brentq(lambda p: adjusted(p) - ALPHA, ALPHA / len(pairs) / 2, 2 * ALPHA)
        margin = stdtrit(df, 1 - level / 2) * error
        p = [adjusted(2 * tail) for tail in stdtr(df, -np.abs(_ratio(mean, error)))]
        detectable = margin + stdtrit(df, POWER) * error
        columns = np.column_stack([mean, mean - margin, mean + margin, p, detectable])
        return [Gap(*line) for line in columns.tolist()]

    def could_be_best(self, row: str, among: Sequence[str], lower_is_better: bool) -> bool:
        """Multiple comparisons with the best (Hsu, 1984): a one-sided test against each rival.

        Only the test of the row that is truly best can go wrong, so the rows need no correction
        for each other.
        """
        rivals = [(other, row) for other in among if other != row]
        mean, error, df, correlation = self._differences(rivals)
        behind = _ratio(-mean if lower_is_better else mean, error)
        return any_below(stdtr(df, -behind).min(), len(rivals), correlation, sides=1) >= ALPHA

    def interval(
        self, row: str, limits: tuple[float, float], patients: float, capped: bool = False
    ) -> tuple[float, float]:
        """The 95% interval of one score. Near one of its metric's `limits` it is lopsided.

        A perfect score has no error to go by, and is taken as a share of so many `patients`.
        A `capped` score that varies is never taken as more exact than such a share.
        """
        weights = (np.array(self.rows) == row)[:, None].astype(float)
        mean, error, df = (float(each[0]) for each in self._combined(weights)[:3])
        quantile, (least, most) = float(stdtrit(df, 1 - ALPHA / 2)), limits
        if np.isfinite(limits).all():
            span = most - least
            share, error = (mean - least) / span, error / span
            variance = max(share * (1 - share), 0)
            per_patient = error**2 / variance if variance > _ROUNDING else 1 / patients
            if capped and error > _ROUNDING:
                per_patient = max(per_patient, 1 / patients)
            low, high = _wilson(share, quantile**2 * per_patient)
            return least + span * low, least + span * high
        # With one limit, the interval is even on the log of the distance from it.
        limit = least if np.isfinite(least) else most
        stretch = np.exp(quantile * error / (abs(mean - limit) or 1))
        low, high = sorted(limit + (mean - limit) * factor for factor in (stretch, 1 / stretch))
        return float(low), float(high)

    def _differences(
        self, pairs: Sequence[tuple[str, str]]
    ) -> tuple[Floats, Floats, Floats, float]:
        first, second = np.array(self.rows)[:, None] == np.array(pairs).T[:, None]
        mean, error, df, correlation = self._combined(first.astype(float) - second)
        rounding = _ROUNDING * np.abs(self.means).max()
        mean = np.where(np.abs(mean) <= rounding, 0, mean)
        # The same gap on every split leaves only the sign test. This error gives its p value.
        by_sign = np.abs(mean / stdtrit(df, np.maximum(0.5**df, 1e-12) / 2))
        return mean, np.where(error <= rounding, by_sign, error), df, correlation

    def _combined(self, weights: Floats) -> tuple[Floats, Floats, Floats, float]:
        """Weighted sums of the rows, their errors, degrees of freedom and mean correlation."""
        parts = [source.deviations @ weights for source in self.noise]
        variances = np.array([source.variances(weights) for source in self.noise])
        error, dfs = np.sqrt(variances.sum(0)), np.array([source.df for source in self.noise])
        varies = error > _ROUNDING * np.abs(self.means).max()
        # Welch-Satterthwaite. A variance from few seeds is often too low, so each enters at the
        # upper quartile of what it could be.
        upper = variances * (dfs / chdtri(dfs, 0.75))[:, None]
        shares = upper / np.where(varies, upper.sum(0), 1)
        df = 1 / np.where(varies, (shares**2).T @ (1 / dfs), 1 / dfs[0])
        unit = np.vstack(parts)[:, varies] / error[varies]
        pairs = max(len(error) * (len(error) - 1), 1)
        correlation = ((unit.sum(1) ** 2).sum() - varies.sum()) / pairs
        return self.means @ weights, error, df, float(correlation)


def any_below(p: float, tests: int, correlation: float, sides: int) -> float:
    """Dunnett's correction: the chance that any of so many tests gives `p` or less by luck.

    Tests that share a row are correlated, which makes the correction milder than Bonferroni's.
    """
    if tests == 1:
        return float(p)
    shared = np.clip(correlation, 0, 0.9)
    centre, spread, z = np.sqrt(shared) * _GRID, np.sqrt(1 - shared), -ndtri(p / sides)
    inside = ndtr((z - centre) / spread) - (sides - 1) * ndtr((-z - centre) / spread)
    return float(np.clip((1 - inside**tests) @ _NORMAL, p, 1))


def _ratio(mean: Floats, error: Floats) -> Floats:
    return mean / np.where(error > 0, error, 1)


def _wilson(share: float, pull: float) -> tuple[float, float]:
    """Wilson's interval. `pull` is the squared quantile over the sample size."""
    centre, margin = share + pull / 2, (pull * max(share * (1 - share), 0) + pull**2 / 4) ** 0.5
    return max((centre - margin) / (1 + pull), 0), min((centre + margin) / (1 + pull), 1)
