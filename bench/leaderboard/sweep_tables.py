"""A sweep's table, and whether its values can be told apart."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from bench.experiment import Experiment
from bench.leaderboard import cells, uncertainty
from bench.leaderboard.board import Board
from bench.leaderboard.description import describe
from bench.leaderboard.statistics import ALPHA, Estimates
from bench.leaderboard.tables import best_end, metric_name
from bench.leaderboard.verdict import listed
from bench.output.markup import Cell, TableColumn, TextTable
from bench.protocol.entrants import row_name
from bench.trials.records import Record
from milzoo.tasks import LOWER_IS_BETTER


def gaps_to_the_top(experiment: Experiment, runs: Sequence[Sequence[Record]]) -> list[float]:
    """For each value's records, the p value of its gap to the value with the best test score.

    That one is picked after the fact, so the correction covers all pairs. It gets 1. A value
    that lacks a score which another has gets NaN, as do all if no test can be made.
    """
    metric, splits = experiment.metric, experiment.splits
    whole = {
        str(at): run
        for at, run in enumerate(runs)
        if len(run) == len(splits) and all(record.ok for record in run)
    }
    scores = pd.DataFrame({at: [r.test[metric] for r in run] for at, run in whole.items()})
    scores = scores.dropna(how="all").dropna(axis=1)
    p: dict[str, float] = {}
    if min(scores.shape) > 1 and (estimates := _estimate(experiment, scores, whole)):
        top = scores.mean().idxmin() if metric in LOWER_IS_BETTER else scores.mean().idxmax()
        pairs = list(combinations(estimates.rows, 2))
        for (one, other), gap in zip(pairs, estimates.gaps(pairs), strict=True):
            if top in (one, other):
                p |= {one: gap.p, other: gap.p, str(top): 1}
    return [p.get(str(at), np.nan) for at in range(len(runs))]


def _estimate(
    experiment: Experiment, scores: pd.DataFrame, runs: dict[str, Sequence[Record]]
) -> Estimates | None:
    cohort, design = experiment.cohort, describe(experiment, "").design
    if not design.fixed_test:
        splits = [experiment.splits[at] for at in scores.index]
        test_sets = [design.test_sets[split.repeat][split.fold] for split in splits]
        return uncertainty.over_splits(scores, test_sets, design.test_ratio)
    test = experiment.splits[0].test
    labels, patients = cohort.labels[test], np.array(cohort.patients or cohort.bags)[test]
    predictions = [
        [runs[str(value)][seed].predictions for value in scores] for seed in scores.index
    ]
    classes = cohort.task.balance_groups(labels)
    weights = uncertainty.bootstrap_weights(classes, patients, uncertainty.BOOTSTRAP_SAMPLES)
    draws = [
        [cohort.task.weighted(experiment.metric, labels, np.asarray(p), weights) for p in seed]
        for seed in predictions
    ]
    df = uncertainty.bootstrap_df(classes, patients)
    return uncertainty.over_patients(scores, np.array(draws), df)


def sweep_title(board: Board, name: str) -> str:
    sweep = board.info.sweeps[name]
    over = "a search over " * sweep.search + ", ".join(sweep.parameters)
    return f"{row_name(sweep.pooler, sweep.features)}: {over}{' (earlier code)' * sweep.outdated}"


def sweep_table(board: Board, name: str, table: pd.DataFrame) -> TextTable:
    """The validation score that picks the best line, which is bold, then the test scores."""
    info, lines = board.info, table.to_dict("records")
    parameters, select = info.sweeps[name].parameters, info.select_of(name)
    columns = []
    for parameter in parameters:
        texts = _values(table, parameter)
        if parameter == parameters[-1]:
            texts = [t + " (default)" * d for t, d in zip(texts, table["default"], strict=True)]
        numbers = pd.to_numeric(pd.Series(_values(table, parameter)), errors="coerce")
        columns.append(TableColumn(parameter, list(map(Cell, texts, numbers)), "low"))
    counts = [cells.trial_count(line) + " (pruned)" * line["pruned"] for line in lines]
    columns.append(TableColumn("Trials", list(map(Cell, counts, table.trials))))
    tested = dict.fromkeys([info.metric, "accuracy", *info.task.main_metrics, "instance_auc"])
    scores = [(f"val_{select}", "Validation", select), *((m, "Test", m) for m in tested)]
    for key, where, metric in scores:
        if (means := table.get(f"{key}_mean")) is not None:
            texts = [cells.plus_minus(line, key, cells.decimals_for(means)) for line in lines]
            title = f"{where} {metric_name(metric)}"
            columns.append(TableColumn(title, list(map(Cell, texts, means)), best_end(metric)))
    shown = TextTable.of(columns, text_columns=len(parameters))
    shown.bold.update(
        (at, c) for at in np.flatnonzero(table.best).tolist() for c in range(len(columns))
    )
    return shown


def sweep_verdict(board: Board, name: str, table: pd.DataFrame) -> list[str]:
    """Whether the values can be told apart."""
    sweep = board.info.sweeps[name]
    if sweep.outdated:
        rerun = f"To rerun it: {sweep.command}" if sweep.command else "Run it again."
        return [f"Earlier code made this sweep, so its values are not ranked or tested. {rerun}"]
    whole = table[(table.failed == 0) & ~table.pruned]
    if len(whole) < 2:
        return ["Fewer than two values finished all their trials, so there is nothing to compare."]
    scores = whole.filter(regex="_(mean|std)$")
    if np.allclose(scores, scores.iloc[0], rtol=1e-9, atol=0, equal_nan=True):
        what = listed(sweep.parameters)
        return [f"Every value gave the very same scores: changing {what} has no effect here."]
    if "p_to_top" not in table or table.p_to_top.isna().all():
        why = (
            "there are too few trials" if "p_to_top" in table else "run the sweep again to get one"
        )
        return [f"{_span(whole, board.info.metric)}. No test was made of that: {why}."]
    metric = sweep.metric
    if not (behind := table.p_to_top < ALPHA).any():
        return [f"The values cannot be told apart. {_span(table[table.p_to_top.notna()], metric)}."]
    settings = zip(*(_values(table, parameter) for parameter in sweep.parameters), strict=True)
    names = pd.Series([",".join(map("{}={}".format, sweep.parameters, s)) for s in settings])
    means = table[f"{metric}_mean"][table.p_to_top.notna()]
    top = names[means.sort_values(ascending=metric in LOWER_IS_BETTER, kind="stable").index[0]]
    rest = " The others cannot be told from it." * bool((table.p_to_top >= ALPHA).sum() > 1)
    beaten = listed(names[behind])
    return [f"In test {metric_name(metric)}, {top} is shown to beat {beaten}.{rest}"]


def _span(table: pd.DataFrame, metric: str) -> str:
    means = table[f"{metric}_mean"]
    ends = cells.interval(means.min(), means.max(), cells.decimals_for(means))
    small = means.max() - means.min() < table[f"{metric}_std"].min()
    text = f"The mean test {metric_name(metric)} runs from {ends}"
    return text + ", less than one value varies between trials" * bool(small)


def _values(table: pd.DataFrame, parameter: str) -> list[str]:
    counts_tiles = parameter in ("tiles", "train.tiles", "eval.tiles")
    return ["all" if counts_tiles and value == "0" else str(value) for value in table[parameter]]
