"""What the figures need from a board's records, which are read one at a time."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.leaderboard.board import Board
from bench.trials.records import Record, Records
from milzoo.tasks.base import Floats
from milzoo.tasks.classification.metrics import Predictions

FALSE_POSITIVE_RATES = np.linspace(0, 1, 101) ** 2
"""Closer together near 0, where a good classifier's curve bends."""


@dataclass
class Evidence:
    """One pooler's trials on this machine.

    Attributes:
        series: The pooler's place on the board, which gives it one colour in all figures.
        first: The record of the earliest trial.
        confusion: (true class, predicted class): test bags, summed over the trials.
        true_positive_rates: The sum of the ROC curves of the trials in `aucs`.
    """

    series: int
    first: Record
    confusion: Floats
    trials: int = 0
    true_positive_rates: Floats = field(default_factory=lambda: 0 * FALSE_POSITIVE_RATES)
    aucs: list[float] = field(default_factory=list)

    def add(self, record: Record) -> None:
        assert record.predictions is not None
        labels, probabilities = np.array(record.labels), record.predictions
        predictions = Predictions(labels, probabilities, np.ones((1, len(labels))))
        self.trials += 1
        self.confusion += predictions.confusion[0]
        if len(present := np.unique(labels)) > 1:
            classes = [1] if predictions.classes == 2 else present
            curves = [roc_curve(labels == c, probabilities[:, c]) for c in classes]
            self.true_positive_rates += np.mean(curves, axis=0)
            self.aucs.append(record.test["auc"])


def roc_curve(positive: NDArray[np.bool_], scores: Floats) -> Floats:
    """The true positive rate at each of `FALSE_POSITIVE_RATES`. Tied scores make a slope."""
    order = np.argsort(-scores)
    ranked = scores[order]
    ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
    hits = np.append(0, positive[order].cumsum()[ends])
    alarms = np.append(0, ends + 1) - hits
    return np.asarray(np.interp(FALSE_POSITIVE_RATES, alarms / alarms[-1], hits / hits[-1]))


def gather(board: Board, summary: pd.DataFrame) -> dict[str, Evidence]:
    """For each pooler that has a record here, best first."""
    records, classes = Records(board.run_folder), len(board.info.cohort.classes)
    finished = board.trials[board.trials.status == "ok"]
    keys = dict(iter(finished.groupby("pooler").key))
    found: dict[str, Evidence] = {}
    if not classes:
        return found
    for series, pooler in enumerate(summary.pooler[summary.kind == "pooler"]):
        for key in keys.get(pooler, []):
            record = records.read(key, warn=False)
            if record is not None and record.ok:
                if pooler not in found:
                    found[pooler] = Evidence(series, record, np.zeros((classes, classes)))
                found[pooler].add(record)
    return found
