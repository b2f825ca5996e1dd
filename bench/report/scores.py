"""Figures of the scores in `trials.csv`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.leaderboard import statistics
from bench.leaderboard.board import Board, with_bare_poolers
from bench.report.chart import PANEL_WIDTH, Chart, add_legend, log_if_wide, panels
from bench.report.style import GREY, INK, PALETTE, PAPER, colour, line_style, text_height, wrapped
from milzoo.tasks import TITLES

_NUMBER: dict[str, Any] = {"size": 7.5, "color": PAPER, "ha": "center", "va": "center_baseline"}
_COSTS = {
    "train_seconds": "Training time of a trial (s)",
    "tiles_per_second": "Tiles a second at inference",
    "parameters": "Pooling parameters",
}


def row_titles(summary: pd.DataFrame) -> dict[str, str]:
    """Each row's name in a figure, in the board's order. A row that is not ranked says why."""
    why = {"incomplete": " (incomplete)", "outdated": " (earlier code)"}
    return {row: row + why.get(kind, "") for row, kind in summary[["pooler", "kind"]].to_numpy()}


def trial_scores(board: Board, summary: pd.DataFrame) -> Chart | None:
    metric = board.info.metric
    if (rows := _near_the_poolers(summary, metric)).empty:
        return None
    figure, ax = _named_lines(list(row_titles(rows).values()))
    places = pd.Series(range(len(rows)), index=rows.pooler)
    trials = board.trials[(board.trials.status == "ok") & board.trials.pooler.isin(rows.pooler)]
    # No random jitter: a split has the same height in every row.
    split = trials.groupby(["repeat", "fold"]).ngroup()
    heights = trials.pooler.map(places) + 0.5 * ((split + 0.5) / (split.max() + 1) - 0.5)
    ranked = set(rows.pooler[rows.kind == "pooler"])
    colours = {row: colour(row) if row in ranked else GREY for row in rows.pooler}
    dots = {"palette": colours, "s": 16, "alpha": 0.6, "linewidth": 0, "legend": False}
    sns.scatterplot(x=trials[metric], y=heights, hue=trials.pooler, ax=ax, **dots)
    ax.hlines(places, rows.score_low, rows.score_high, color=INK, linewidth=0.9)
    ax.plot(rows[f"{metric}_mean"], places, "|", color=INK, markersize=10, mew=1.6)
    ax.set(xlabel=f"{TITLES[metric]} (test)", ylabel="")
    caption = "A dot is one trial's test score. The bar is the mean, with its 95% interval."
    if len(ranked) < len(rows):
        caption += " Grey rows are not ranked."
    if len(rows) < summary[f"{metric}_mean"].count():
        caption += " Controls far from all poolers are left out."
    return Chart("scores", "Scores of the trials", caption, figure)


def encoder_scores(board: Board, summary: pd.DataFrame) -> Chart | None:
    metric, encoders = board.info.metric, list(board.info.cohort.encoders)
    rows = _near_the_poolers(summary[summary.kind.isin(["pooler", "control"])], metric)
    if not encoders or rows.empty:
        return None
    rows = with_bare_poolers(rows)
    poolers, labels = list(dict.fromkeys(rows.pooler)), [wrapped(name) for name in encoders]
    figure, ax = _named_lines(poolers, 0.1 * len(encoders) + 0.1, text_height(labels))
    for n, (encoder, label) in enumerate(zip(encoders, labels, strict=True)):
        own, shade = rows[rows.features == encoder], PALETTE[n % len(PALETTE)]
        places = own.pooler.map(poolers.index) + 0.7 * ((n + 0.5) / len(encoders) - 0.5)
        ax.hlines(places, own.score_low, own.score_high, color=shade, linewidth=1.1)
        ax.plot(own[f"{metric}_mean"], places, "osD^vPX"[n % 7], color=shade, mew=0, label=label)
    add_legend(ax)
    ax.set(xlabel=f"{TITLES[metric]} (test)")
    caption = (
        "Each pooler's mean on each encoder, with its 95% interval. Two intervals can overlap "
        "where the paired test still finds a difference."
    )
    return Chart("encoders", "Scores by encoder", caption, figure)


def paired_differences(board: Board, summary: pd.DataFrame) -> Chart | None:
    rows = summary[summary.difference.notna() & (summary.kind == "pooler")]
    if rows.empty:
        return None
    figure, ax = _named_lines(rows.pooler.tolist())
    reference, places = rows.reference.iloc[0], np.arange(len(rows))
    ax.axvline(0, color=GREY, linewidth=1)
    ax.hlines(places, rows.interval_low, rows.interval_high, color=INK, linewidth=1.1)
    fill = np.where(rows.p < statistics.ALPHA, INK, PAPER).tolist()
    sns.scatterplot(x=rows.difference, y=places, c=fill, edgecolor=INK, lw=1, zorder=3, ax=ax)
    title = TITLES[board.info.metric]
    ax.set(xlabel=wrapped(f"{title} minus that of {reference}", 40), ylabel="")
    caption = (
        f"Each pooler against {reference} on the same splits. The 95% intervals hold for all "
        "poolers at once. A dot is filled where its interval excludes zero."
    )
    return Chart("differences", "Paired differences", caption, figure)


def score_against_cost(board: Board, summary: pd.DataFrame) -> Chart | None:
    title, score = TITLES[board.info.metric], f"{board.info.metric}_mean"
    rows = summary[summary.kind != "control"].dropna(subset=score)
    if len(rows) < 2:
        return None
    names = list(row_titles(rows).values())
    labels = [wrapped(f"{number} {name}") for number, name in enumerate(names, 1)]
    columns = 1 + (len(names) > 8)
    height = text_height(sorted(labels, key=len)[::-columns])
    figure, (*axes, key) = panels(len(_COSTS) + 1, PANEL_WIDTH, max(2.6, height + 0.9))
    looks = [line_style(name, n, linestyle="", marker="o") for n, name in enumerate(names)]
    for ax, (cost, cost_title) in zip(axes, _COSTS.items(), strict=True):
        costs = rows[cost].astype(float)
        for number, (x, y, look) in enumerate(zip(costs, rows[score], looks, strict=True), 1):
            if not np.isnan(x):
                ax.plot(x, y, markersize=12, markeredgecolor=PAPER, mew=0.6, **look)
                ax.text(x, y, str(number), gid=look["gid"], zorder=look["zorder"], **_NUMBER)
        ax.margins(0.08)
        log_if_wide(ax, costs)
        ax.set(xlabel=cost_title, ylabel=f"{title} (test)")
    for label, look in zip(labels, looks, strict=True):
        key.plot([], [], label=label, **look)
    key.set_axis_off()
    key.set(box_aspect=0.01, anchor="N")  # Only the legend takes up room.
    placing = {"loc": "upper left", "bbox_to_anchor": (-0.12, 1), "handlelength": 0.5}
    add_legend(key, ncols=columns, columnspacing=0.8, fontsize=8, **placing)
    caption = "Means over the trials. Times compare only between poolers that ran on one machine."
    return Chart("cost", f"{title} against cost", caption, figure)


def _near_the_poolers(summary: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Without the controls that lie so far off that the poolers would crowd into a corner."""
    means = summary[f"{metric}_mean"]
    low, high = means[summary.kind != "control"].agg(["min", "max"])
    reach = max(high - low, 0.15 * abs(high))
    return summary[means.between(low - reach, high + reach)]


def _named_lines(names: Sequence[str], step: float = 0.25, more: float = 0) -> tuple[Figure, Axes]:
    """A panel with a name at y = 0, 1, 2 and so on, from the top. Sizes are in inches."""
    labels = [wrapped(name) for name in names]
    step = max(step, *(text_height([label]) - 0.04 for label in labels))
    figure, (ax,) = panels(1, PANEL_WIDTH, len(labels) * step + 0.85 + more)
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=4)
    return figure, ax
