"""From a board's trials to its conclusions: the content of `leaderboard.csv`."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from bench.leaderboard import statistics
from bench.leaderboard.board import Board
from bench.leaderboard.statistics import Difference
from bench.trials.controls import is_control
from milzoo.tasks import TITLES, as_loss
from milzoo.tasks.base import Floats

BOOTSTRAP_SAMPLES = 1000

COSTS = ["parameters", "train_seconds", "tiles_per_second"]
COMPARISON = ["difference", "interval_low", "interval_high", "p", "detectable"]


def metrics_in(trials: pd.DataFrame) -> list[str]:
    return [metric for metric in TITLES if metric in trials]


def mean_and_std(trials: pd.DataFrame, columns: list[str]) -> dict[str, object]:
    """Over the trials that succeeded. `<column>_n` counts those in which it is defined."""
    ok = trials[trials.status == "ok"].reindex(columns=columns).astype(float)
    row: dict[str, object] = {"trials": len(ok)}
    for column in columns:
        row |= {f"{column}_mean": ok[column].mean(), f"{column}_std": ok[column].std(ddof=1)}
    return row | {"failed": len(trials) - len(ok)} | {f"{c}_n": ok[c].count() for c in columns}


def summarise(board: Board) -> pd.DataFrame:
    """A line for each pooler, best first, then the controls, then those that could not run."""
    info = board.info
    rows: list[dict[Any, Any]] = []
    diagnostics = [column for column in board.trials if str(column).startswith("diagnostic_")]
    by_pooler = dict(iter(board.trials.groupby("pooler")))
    for label in dict.fromkeys([*info.rows, *map(str, by_pooler)]):
        trials = by_pooler.get(label, board.trials[:0])
        skipped = info.rows[label].skipped if label in info.rows else None
        kind = "control" if is_control(label) else "not applicable" if skipped else "pooler"
        rows.append(
            {"pooler": label}
            | ({"features": _features(board, label, trials)} if info.cohort.encoders else {})
            | mean_and_std(trials, metrics_in(board.trials))
            | trials.reindex(columns=COSTS + diagnostics).astype(float).mean().to_dict()
            | {"kind": kind, "note": skipped}
        )
    kinds, score = ["pooler", "control", "not applicable"], f"{info.metric}_mean"
    rows.sort(key=lambda r: (kinds.index(r["kind"]), as_loss(info.metric, r[score])))
    table = pd.DataFrame(rows).set_index("pooler")
    scored = table.index[(table.kind == "pooler") & table[score].notna()].tolist()
    table = table.join(_comparisons(board, scored))
    return table.reset_index().round({"parameters": 0}).astype({"parameters": "Int64"})


def _features(board: Board, row: str, trials: pd.DataFrame) -> str:
    return board.info.rows[row].features if row in board.info.rows else trials.features.iloc[0]


def reference_of(board: Board, poolers: list[str]) -> str | None:
    """The suite's reference, or else the first that was entered: never one picked by its score."""
    candidates = [board.info.reference, *board.info.rows, *sorted(poolers)]
    return next((label for label in candidates if label in poolers), None)


def _comparisons(board: Board, poolers: list[str]) -> pd.DataFrame:
    """`poolers` are sorted best first."""
    table = pd.DataFrame(np.nan, index=pd.Index(poolers), columns=COMPARISON)
    reference = reference_of(board, poolers)
    if reference is None:
        return table.assign(reference=None, tied_with_best=None)
    compare = _bootstrap(board) if board.info.design.fixed_test else _resampled(board)
    versus = {p: d for p in poolers if p != reference and (d := compare(p, reference))}
    adjusted = statistics.holm([difference.p for difference in versus.values()])
    for (pooler, d), p in zip(versus.items(), adjusted, strict=True):
        table.loc[pooler] = [d.mean, *d.interval, p, d.detectable(len(versus))]
    # The best is picked after the fact, so any pair could have been the one under test.
    pairs = {pair: d.p for pair in combinations(poolers, 2) if (d := compare(*pair))}
    corrected = dict(zip(pairs, statistics.holm(list(pairs.values())), strict=True))
    tied = [corrected.get((poolers[0], pooler), 1) >= statistics.ALPHA for pooler in poolers]
    return table.assign(reference=reference, tied_with_best=tied)


def _by_split(board: Board, column: str) -> pd.DataFrame:
    ok = board.trials[(board.trials.status == "ok") & board.trials[board.info.metric].notna()]
    return ok.pivot(index=["repeat", "fold"], columns="pooler", values=column)


def _resampled(board: Board) -> Callable[[str, str], Difference | None]:
    design, scores = board.info.design, _by_split(board, board.info.metric)
    test_sets = [design.test_sets[repeat][fold] for repeat, fold in scores.index]

    def compare(one: str, other: str) -> Difference | None:
        # Seeds on one test set are averaged: they are no new evidence about other patients.
        differences = (scores[one] - scores[other]).groupby(test_sets).mean().dropna()
        return statistics.corrected_t(differences.to_numpy(float), design.test_ratio)

    return compare


def _bootstrap(board: Board) -> Callable[[str, str], Difference | None]:
    task, metric, stored = board.info.task, board.info.metric, board.test_set
    if not stored:
        return lambda one, other: None
    scores, keys = _by_split(board, metric), _by_split(board, "key")
    labels, patients = stored["labels"], stored["patients"]
    weights = statistics.bootstrap_weights(task.strata(labels), patients, BOOTSTRAP_SAMPLES)
    resampled: dict[str, Floats] = {
        key: task.weighted(metric, labels, task.unpack(stored[key]), weights)
        for key in set(board.trials.key) & stored.keys()
    }

    def compare(one: str, other: str) -> Difference | None:
        paired = keys[[one, other]].isin(list(resampled)).all(axis=1)
        if not paired.any():
            return None
        gaps = [resampled[a] - resampled[b] for a, b in keys.loc[paired, [one, other]].to_numpy()]
        differences = (scores[one] - scores[other])[paired].to_numpy(float)
        return statistics.paired_bootstrap(differences, np.array(gaps), len(set(patients)))

    return compare
