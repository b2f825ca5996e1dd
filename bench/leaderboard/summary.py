"""From a board's trials to its conclusions: the content of `leaderboard.csv` and `encoders.csv`."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from bench.leaderboard.board import Board
from bench.leaderboard.statistics import Estimates
from bench.leaderboard.uncertainty import by_split, estimate
from bench.protocol.entrants import row_name
from bench.trials.controls import CHANCE, LINEAR_PROBE, is_control
from milzoo.tasks import LOWER_IS_BETTER, TITLES, as_loss, limits_of

KINDS = ["pooler", "control", "incomplete", "outdated", "not applicable"]
"""The kinds of row, in the order of a table. Only the first is ranked."""

COSTS = ["parameters", "train_seconds", "tiles_per_second"]
COMPARISON = ["difference", "interval_low", "interval_high", "p", "detectable"]
PROBE = ["probe_difference", "probe_low", "probe_high", "probe_p"]
FORECAST = "detectable_with_twice_the_repeats"

_SHARES_BY_CLASS = ("balanced_accuracy", "recall")
"""A rare class without one mistake adds no variance to these, though it says little."""


def metrics_in(trials: pd.DataFrame) -> list[str]:
    return [metric for metric in TITLES if metric in trials]


def mean_and_std(trials: pd.DataFrame, columns: list[str]) -> dict[str, object]:
    """Over the trials that succeeded. `<column>_n` counts those in which it is defined."""
    ok = trials[trials.status == "ok"].reindex(columns=columns).astype(float)
    means, stds, counts = ok.mean(), ok.std(ddof=1), ok.count()
    row: dict[str, object] = {"trials": len(ok)}
    for column in columns:
        row |= {f"{column}_mean": means[column], f"{column}_std": stds[column]}
    return row | {"failed": len(trials) - len(ok)} | {f"{c}_n": counts[c] for c in columns}


def kinds_of(board: Board) -> dict[str, str]:
    """Each row's kind. A ranked pooler has a score on every split where another has one."""
    info, scores = board.info, by_split(board, board.info.metric)
    finished = board.trials.pooler[board.trials.status == "ok"].value_counts()
    splits = sum(map(len, info.design.test_sets))
    kinds = {row: "control" for row in board.trials.pooler.unique() if is_control(row)}
    for name, row in info.rows.items():
        trained = "pooler" if finished.get(name) == splits else "incomplete"
        kinds[name] = "not applicable" if row.skipped else "outdated" if row.outdated else trained
    defined = scores[[row for row, kind in kinds.items() if kind == "pooler"]].notna()
    lacking = defined.columns[defined.sum() < defined.any(axis=1).sum()]
    return kinds | dict.fromkeys(lacking, "incomplete")


def comparable_means(board: Board) -> "pd.Series[float]":
    """The mean score of each ranked pooler, and of each control that shares their splits.

    The best comes first.
    """
    kinds, scores = pd.Series(kinds_of(board), dtype=str), by_split(board, board.info.metric)
    poolers, controls = (list(kinds.index[kinds == kind]) for kind in KINDS[:2])
    scores = scores[poolers + controls].astype(float)
    means = scores[scores[poolers or controls].notna().any(axis=1)].mean(skipna=False).dropna()
    return means.sort_values(ascending=board.info.metric in LOWER_IS_BETTER, kind="stable")


def summarise(board: Board) -> pd.DataFrame:
    """A line for each row: the ranked poolers, best first, and then the other `KINDS`."""
    info = board.info
    rows: list[dict[Any, Any]] = []
    diagnostics = [column for column in board.trials if str(column).startswith("diagnostic_")]
    by_pooler = dict(iter(board.trials.groupby("pooler")))
    for label, kind in kinds_of(board).items():
        trials = by_pooler.get(label, board.trials[:0])
        rows.append(
            {"pooler": label}
            | ({"features": features_of(board, label)} if info.cohort.encoders else {})
            | mean_and_std(trials, metrics_in(board.trials))
            | trials.reindex(columns=COSTS + diagnostics).astype(float).mean().to_dict()
            | {"kind": kind, "note": info.rows[label].skipped if label in info.rows else None}
        )
    rows.sort(
        key=lambda r: (KINDS.index(r["kind"]), as_loss(info.metric, r[f"{info.metric}_mean"]))
    )
    table = pd.DataFrame(rows).set_index("pooler").join(_conclusions(board)).reset_index()
    return table.round({"parameters": 0}).astype({"parameters": "Int64", "rank": "Int64"})


def features_of(board: Board, row: str) -> str:
    """A row's encoder, on a board that has several."""
    if row in board.info.rows:
        return board.info.rows[row].features
    control, encoders = row.partition(")")[0] + ")", board.info.cohort.encoders
    return next((name for name in encoders if row == row_name(control, name)), "")


def reference_of(board: Board, poolers: list[str]) -> str | None:
    """The board's reference, or else the first that was entered: never one picked by its score."""
    return next((row for row in [board.info.reference, *board.info.rows] if row in poolers), None)


def encoder_gaps(board: Board) -> pd.DataFrame:
    """For each pooler and the linear probe, the score on `features` minus that on `versus`."""
    rows = list(comparable_means(board).index) if board.info.cohort.encoders else []
    estimates = estimate(board, rows) if can_test(board) else None
    rows = estimates.rows if estimates else []
    lines = [
        (label, one, other)
        for label in dict.fromkeys([*map(board.info.label, board.info.rows), LINEAR_PROBE])
        for one, other in combinations(board.info.cohort.encoders, 2)
        if row_name(label, one) in rows and row_name(label, other) in rows
    ]
    table = pd.DataFrame(lines, columns=["pooler", "features", "versus"])
    pairs = [(row_name(label, one), row_name(label, other)) for label, one, other in lines]
    gaps = map(tuple, estimates.gaps(pairs) if estimates else [])
    return table.join(pd.DataFrame(gaps, columns=COMPARISON, dtype=float))


def is_better(metric: str, difference: Any) -> Any:
    """Whether a gap favours its first row."""
    return difference < 0 if metric in LOWER_IS_BETTER else difference > 0


def can_test(board: Board) -> bool:
    """One trial cannot show how much a score depends on the seed."""
    return sum(map(len, board.info.design.test_sets)) > 1


def _conclusions(board: Board) -> pd.DataFrame:
    info, means = board.info, comparable_means(board)
    rows = list(means.index)
    poolers = [row for row in rows if not is_control(row)]
    reference = reference_of(board, poolers)
    ranks = means[poolers].round(12).rank(method="min", ascending=info.metric in LOWER_IS_BETTER)
    lines: dict[str, dict[str, Any]] = {row: {} for row in rows}
    for pooler in poolers:
        lines[pooler] = {"rank": ranks[pooler], "reference": reference}
    if estimates := estimate(board, rows):
        limits, patients = limits_of(info.metric), _effective_patients(board)
        for row in estimates.rows:
            low, high = estimates.interval(row, limits, patients, info.metric in _SHARES_BY_CLASS)
            lines[row] |= {"score_low": low, "score_high": high}
        if reference and can_test(board):
            _add_tests(lines, board, estimates, poolers, reference)
    columns = [*COMPARISON, "reference", "tied_with_best", "rank", "score_low", "score_high"]
    columns += [*PROBE, "beats_chance", FORECAST]
    table = pd.DataFrame(list(lines.values()), index=pd.Index(rows), columns=columns, dtype=object)
    words = ["reference", "tied_with_best", "beats_chance"]
    return table.astype(dict.fromkeys(table.columns.drop(words), float))


def _effective_patients(board: Board) -> float:
    """The patients tested, or with unequal classes as many as would say as much in equal ones."""
    info = board.info
    if stored := board.test_set:
        first = np.unique(stored["patients"], return_index=True)[1]
        sizes = np.bincount(info.task.balance_groups(stored["labels"])[first]).astype(float)
    else:
        sizes = np.array(list(info.cohort.classes.values()) or [info.cohort.bags], float)
        sizes *= (info.cohort.patients or info.cohort.bags) / info.cohort.bags
    sizes = sizes[sizes > 0]
    if info.metric == "recall" and len(sizes) == 2:
        return float(sizes[1])
    return float(len(sizes) ** 2 / (1 / sizes).sum())


def _add_tests(
    lines: dict[str, dict[str, Any]],
    board: Board,
    estimates: Estimates,
    poolers: list[str],
    reference: str,
) -> None:
    metric, design = board.info.metric, board.info.design
    versus = [(pooler, reference) for pooler in poolers if pooler != reference]
    for (pooler, _), gap in zip(versus, estimates.gaps(versus), strict=True):
        lines[pooler] |= dict(zip(COMPARISON, gap, strict=True))
    for pooler in poolers if versus else ():
        tied = estimates.could_be_best(pooler, poolers, metric in LOWER_IS_BETTER)
        lines[pooler]["tied_with_best"] = tied
    # One seed on given splits cannot show what more seeds would do.
    if (not design.given or len(design.test_sets) > 1) and (
        longer := estimate(board, estimates.rows, times=2)
    ):
        for (pooler, _), gap in zip(versus, longer.gaps(versus), strict=True):
            lines[pooler][FORECAST] = gap.detectable
    for control in (LINEAR_PROBE, CHANCE):
        pairs = [(pooler, row_name(control, features_of(board, pooler))) for pooler in poolers]
        pairs = [pair for pair in pairs if pair[1] in estimates.rows]
        for (pooler, _), gap in zip(pairs, estimates.gaps(pairs), strict=True):
            if control == LINEAR_PROBE:
                lines[pooler] |= dict(zip(PROBE, gap, strict=False))
            else:
                ends = is_better(metric, gap.low) and is_better(metric, gap.high)
                lines[pooler]["beats_chance"] = ends
