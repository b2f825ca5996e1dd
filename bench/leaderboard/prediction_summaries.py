"""A row's test predictions, reduced to what its figures show. No summary holds an id."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from bench.trials.records import Record
from milzoo.tasks import Task
from milzoo.tasks.base import Floats
from milzoo.tasks.classification.metrics import Predictions

FALSE_POSITIVE_RATES = np.linspace(0, 1, 101) ** 2
"""Closer together near 0, where a good classifier's curve bends."""

MOST_POINTS = 500


class RiskGroup(BaseModel):
    """`survival` and `at_risk` have a value for each time step, and `censored` lists steps."""

    survival: list[float]
    at_risk: list[int]
    censored: list[int]
    events: int


class RiskGroups(BaseModel):
    """Kaplan-Meier curves at the times 0, `step`, 2 `step`, ..., and their exact log-rank test."""

    step: float
    groups: dict[str, RiskGroup]
    p: float | None


class PredictionSummary(BaseModel):
    """Each kind of task fills its own fields.

    Attributes:
        confusion: (true class, predicted class): test bags, summed over the trials.
        roc: The trials' mean true positive rate at each of `FALSE_POSITIVE_RATES`.
        auc: The mean AUC of the same trials.
        points: (true, predicted) for at most `MOST_POINTS` of the `tested` bags.
    """

    confusion: list[list[int]] = []
    roc: list[float] = []
    auc: float | None = None
    risk: RiskGroups | None = None
    points: list[tuple[float, float]] = []
    tested: int = 0


def summarise_predictions(
    task: Task, records: Sequence[Record], patients: Mapping[str, str]
) -> PredictionSummary:
    """`patients` gives the patient of each bag. A bag that it lacks is a patient of its own."""
    return _BY_TASK[task.kind](records, patients)


def roc_curve(positive: NDArray[np.bool_], scores: Floats) -> Floats:
    """The true positive rate at each of `FALSE_POSITIVE_RATES`. Tied scores make a slope."""
    order = np.argsort(-scores)
    ranked = scores[order]
    ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
    true = np.append(0, positive[order].cumsum()[ends])
    false = np.append(0, ends + 1) - true
    return np.asarray(np.interp(FALSE_POSITIVE_RATES, false / false[-1], true / true[-1]))


def significant(values: Iterable[float], digits: int = 4) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def _classification(records: Sequence[Record], _: Mapping[str, str]) -> PredictionSummary:
    matrices, curves, aucs = [], [], []
    for record in records:
        labels, probabilities = np.array(record.labels), np.asarray(record.predictions)
        predictions = Predictions(labels, probabilities, np.ones((1, len(labels))))
        matrices.append(predictions.confusion[0])
        if not np.isnan(auc := record.test["auc"]):
            classes = [1] if predictions.classes == 2 else np.unique(labels)
            curves.append(
                np.mean([roc_curve(labels == c, probabilities[:, c]) for c in classes], 0)
            )
            aucs.append(auc)
    return PredictionSummary(
        confusion=np.sum(matrices, axis=0).astype(int).tolist(),
        roc=np.mean(curves, axis=0).round(4).tolist() if curves else [],
        auc=round(float(np.mean(aucs)), 6) if aucs else None,
    )


def _survival(records: Sequence[Record], patients: Mapping[str, str]) -> PredictionSummary:
    """Risks of different models are not comparable, so each test set is cut at its own median."""
    from scipy import stats

    folds = []
    for record in records:
        bags = pd.DataFrame(record.labels, columns=["time", "event"])
        bags["risk"] = np.asarray(record.predictions)[:, 0]
        own = bags.groupby(np.array([patients.get(bag, bag) for bag in record.bags]))
        fold = own.first().assign(risk=own.risk.mean())
        folds.append(fold.assign(high=fold.risk > fold.risk.median()))
    table = pd.concat(folds)
    table = table[~table.index.duplicated()]
    longest = table.time.max() or 1
    unit = 10 ** np.floor(np.log10(longest / 100))
    step = next(size * unit for size in (1, 2, 5, 10) if longest / (size * unit) <= 250)
    times = np.array(significant(step * np.arange(np.ceil(longest / step) + 1)))
    samples, groups = [], {}
    for name, group in [("Low risk", table[~table.high]), ("High risk", table[table.high])]:
        if len(group):
            time, censored = group.time.to_numpy(), group.event.to_numpy() == 0
            samples.append(stats.CensoredData.right_censored(time, censored))
            groups[name] = RiskGroup(
                survival=stats.ecdf(samples[-1]).sf.evaluate(times).round(3).tolist(),
                at_risk=(time >= times[:, None]).sum(1).tolist(),
                censored=np.unique(np.searchsorted(times, time[censored])).tolist(),
                events=int((~censored).sum()),
            )
    with np.errstate(invalid="ignore", divide="ignore"):
        p = stats.logrank(samples[0], samples[1]).pvalue if len(samples) == 2 else np.nan
    rounded = None if np.isnan(p) else significant([p])[0]
    return PredictionSummary(risk=RiskGroups(step=times[1], groups=groups, p=rounded))


def _regression(records: Sequence[Record], _: Mapping[str, str]) -> PredictionSummary:
    first: dict[str, tuple[float, float]] = {}
    for record in records:
        predicted = np.asarray(record.predictions)[:, 0]
        for bag, *pair in zip(record.bags, record.labels, predicted, strict=True):
            first.setdefault(bag, (pair[0], pair[1]))
    # Bags are picked by their true value alone, so every row shows the same ones.
    pairs = sorted(first.values(), key=lambda pair: pair[0])
    picked = np.linspace(0, len(pairs) - 1, min(len(pairs), MOST_POINTS)).round().astype(int)
    true, guessed = np.array(pairs)[picked].T
    decimals = 3 - int(np.floor(np.log10(np.ptp(true) or 1)))
    points = zip(true.round(decimals).tolist(), guessed.round(decimals).tolist(), strict=True)
    return PredictionSummary(points=sorted(points), tested=len(pairs))


_BY_TASK: dict[str, Callable[[Sequence[Record], Mapping[str, str]], PredictionSummary]] = {
    "classification": _classification,
    "survival": _survival,
    "regression": _regression,
}
