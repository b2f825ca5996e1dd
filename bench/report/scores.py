"""Figures of the scores in `trials.csv`. They need no records."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from bench.leaderboard import statistics
from bench.leaderboard.board import Board
from bench.report.sheet import (
    GREY,
    INK,
    WIDTH,
    Chart,
    Key,
    Sheet,
    fitted,
    look,
    spread,
    tallest,
    widest,
)
from milzoo.tasks import TITLES

_COSTS = {
    "train_seconds": "Training time of a trial (s)",
    "tiles_per_second": "Tiles a second at inference",
    "parameters": "Pooling parameters",
}


def trial_scores(board: Board, summary: pd.DataFrame) -> Chart | None:
    metric = board.info.metric
    is_pooler, means = summary.kind == "pooler", summary[f"{metric}_mean"]
    if means[is_pooler].isna().all():
        return None
    # A control far below the poolers would squeeze them all into a corner.
    low, high = means[is_pooler].min(), means[is_pooler].max()
    reach = max(high - low, 0.1)
    rows = summary[means.between(low - reach, high + reach)]
    sheet, ax = _ladder(rows.pooler.tolist())
    places = pd.Series(range(len(rows)), index=rows.pooler)
    trials = board.trials[(board.trials.status == "ok") & board.trials.pooler.isin(rows.pooler)]
    # No random jitter: a split has the same height in every row.
    split = trials.groupby(["repeat", "fold"]).ngroup()
    heights = trials.pooler.map(places) + 0.5 * ((split + 0.5) / (split.max() + 1) - 0.5)
    colours = {
        pooler: look(series)["color"] if kind == "pooler" else GREY
        for series, (pooler, kind) in enumerate(zip(summary.pooler, summary.kind, strict=True))
    }
    dots = {"palette": colours, "s": 20, "alpha": 0.65, "linewidth": 0, "legend": False}
    sns.scatterplot(x=trials[metric], y=heights, hue=trials.pooler, ax=ax, **dots)
    mean, std = rows[f"{metric}_mean"], rows[f"{metric}_std"]
    ax.errorbar(mean, places, xerr=std, fmt="|", color=INK, ms=11, mew=1.6, elinewidth=0.9)
    ax.set(xlabel=_tested(metric), ylabel="")
    caption = "A dot is one trial's test score. The black mark is the mean ± standard deviation."
    if len(rows) < means.count():
        caption += " Controls far from all poolers are left out."
    return Chart("scores", "Scores of the trials", caption, sheet)


def paired_differences(board: Board, summary: pd.DataFrame) -> Chart | None:
    rows = summary[summary.difference.notna()]
    if rows.empty:
        return None
    sheet, ax = _ladder(rows.pooler.tolist())
    reference, places = rows.reference.iloc[0], np.arange(len(rows))
    ax.axvline(0, color=GREY, linewidth=1)
    ax.hlines(places, rows.interval_low, rows.interval_high, color=INK, linewidth=1.1)
    fill = np.where(rows.p < statistics.ALPHA, INK, "white").tolist()
    sns.scatterplot(x=rows.difference, y=places, c=fill, edgecolor=INK, lw=1, zorder=3, ax=ax)
    title = TITLES[board.info.metric]
    ax.set(xlabel=f"{title} minus that of {fitted(reference, 50, 1)}", ylabel="")
    caption = (
        f"Each pooler against {reference} on the same splits, with its 95% interval. A dot is "
        f"filled if p < {statistics.ALPHA} after Holm's correction. The intervals are not "
        "corrected, so one may miss zero and still have an open dot."
    )
    return Chart("differences", "Paired differences", caption, sheet)


def score_against_cost(board: Board, summary: pd.DataFrame) -> Chart | None:
    score = f"{board.info.metric}_mean"
    rows = summary[(summary.kind == "pooler") & summary[score].notna()]
    if len(rows) < 2:
        return None
    dot: dict[str, Any] = {"linestyle": "", "markersize": 7}
    looks = [look(series) | dot for series in range(len(rows))]
    key = Key(zip(map(fitted, rows.pooler), looks, strict=True))
    sheet = Sheet(3.05 + key.height)
    for ax, (cost, title) in zip(sheet.row(3, 2.2), _COSTS.items(), strict=True):
        costs = rows[cost].astype(float)
        for x, y, keywords in zip(costs, rows[score], looks, strict=True):
            ax.plot(x, y, **keywords)
        ax.margins(0.08)
        spread(ax, costs)
        ax.set(xlabel=title, ylabel=_tested(board.info.metric))
    key.draw(sheet, 0.75, 2.95)
    caption = "Means over the trials. Times compare only between poolers that ran on one machine."
    return Chart("cost", f"{TITLES[board.info.metric]} against cost", caption, sheet)


def _tested(metric: str) -> str:
    return f"{TITLES[metric]} (test)"


def _ladder(names: Sequence[str]) -> tuple[Sheet, Axes]:
    """An Axes with a named rung at 0, 1, 2 and so on, from the top."""
    labels = [fitted(name) for name in names]
    left, height = widest(labels) + 0.3, len(labels) * max(0.27, tallest(labels) + 0.02) + 0.1
    sheet = Sheet(height + 0.65)
    ax = sheet.axes(left, 0.1, WIDTH - left - 0.3, height)
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return sheet, ax
