"""A grid's curves, a search's candidates, and scores against the size of the training set."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.leaderboard.board import Board, Sweep
from bench.protocol.entrants import row_name
from bench.report.chart import PANEL_WIDTH, Chart, add_legend, log_if_wide, panels
from bench.report.style import GREY, INK, PALETTE, line_style, shortened, text_height, wrapped
from milzoo.tasks import TITLES

_FRACTION = "train.fraction"
_BEST: dict[str, Any] = {"marker": "*", "ms": 12, "mew": 0, "color": INK, "ls": "", "zorder": 4}
_BANDS = "Mean ± standard deviation over the trials."
_NESTED = "A smaller training set lies within each larger one, and the test sets stay the same."


def sweep_chart(board: Board, name: str, table: pd.DataFrame) -> Chart | None:
    sweep, select = board.info.sweeps[name], board.info.select_of(name)
    validation = f"val_{select}"
    if table[f"{validation}_mean"].isna().all():
        return None
    table = table.assign(**{p: _named(p, table[p]) for p in sweep.parameters})
    scores = {validation: f"{TITLES[select]} (validation)"}
    if _is_learning_curve(sweep):
        return _training_size(board, f"sweep-{name}", "", {_row(sweep): table})
    if sweep.search:
        figure, axes = _search(sweep, table, validation, scores[validation])
        caption = "A dot is one candidate's mean over its splits."
        if table.pruned.any():
            caption += " A grey cross is a pruned one, which ran on the first splits only."
    else:
        for metric in (board.info.metric, "instance_auc"):
            if f"{metric}_mean" in table and table[f"{metric}_mean"].notna().any():
                scores[metric] = f"{TITLES[metric]} (test)"
        figure, axes = _grid(sweep, table, scores)
        caption = f"{_BANDS} The values are spaced evenly."
    caption += " The star is the best on validation."
    if table["default"].any():
        caption += " The ring is the default."
    if sweep.importance:
        _importance(axes[-1], sweep.importance)
        caption += " Importance is a rough share of the variation in the validation score."
    return Chart(f"sweep-{name}", "", caption, figure)


def training_size_chart(board: Board, tables: Mapping[str, pd.DataFrame]) -> Chart | None:
    """The sweeps of `train.fraction` together, if there are several."""
    sweeps = board.info.sweeps.items()
    curves = {_row(sweep): tables[name] for name, sweep in sweeps if _is_learning_curve(sweep)}
    title = "Score against the size of the training set"
    return _training_size(board, "training-size", title, curves) if len(curves) > 1 else None


def in_order(values: Sequence[str]) -> list[str]:
    """Each value once: numbers by size, then words as they came."""
    distinct = pd.Series(list(dict.fromkeys(values)))
    numbers = pd.to_numeric(distinct, errors="coerce")
    return distinct[numbers.sort_values(kind="stable").index].tolist()


def _is_learning_curve(sweep: Sweep) -> bool:
    return sweep.parameters == [_FRACTION] and not sweep.search


def _row(sweep: Sweep) -> str:
    return row_name(sweep.pooler, sweep.features) + " (earlier code)" * sweep.outdated


def _named(parameter: str, values: "pd.Series[str]") -> "pd.Series[str]":
    counts_tiles = parameter in ("tiles", "train.tiles", "eval.tiles")
    return values.fillna("").replace("0", "all") if counts_tiles else values.fillna("")


def _band(ax: Axes, curve: pd.DataFrame, score: str, **look: Any) -> None:
    """Unlike seaborn's line plot, this leaves a gap at a value that failed."""
    mean, std = curve[f"{score}_mean"], curve[f"{score}_std"]
    ax.fill_between(
        curve["_x"], mean - std, mean + std, color=look["color"], alpha=0.14, lw=0, gid=look["gid"]
    )
    ax.plot(curve["_x"], mean, marker="o", mew=0, **look)


def _marks(ax: Axes, table: pd.DataFrame, x: "pd.Series[Any]", score: str) -> None:
    y, default = table[f"{score}_mean"], table["default"]
    ax.plot(x[table.best], y[table.best], **_BEST)
    ax.plot(x[default], y[default], "o", markersize=13, fillstyle="none", color=INK, mew=0.8)


def _training_size(board: Board, name: str, title: str, curves: dict[str, pd.DataFrame]) -> Chart:
    labels, metric = [wrapped(row, 44) for row in curves], board.info.metric
    figure, (ax,) = panels(1, PANEL_WIDTH, 2.9 + text_height(labels))
    shares: set[float] = set()
    for place, (row, table) in enumerate(curves.items()):
        curve = table.assign(_x=100 * table[_FRACTION].astype(float)).sort_values("_x")
        curve = curve.reindex(columns=["_x", f"{metric}_mean", f"{metric}_std"])
        _band(ax, curve, metric, label=labels[place], **line_style(row, place))
        shares.update(curve["_x"])
    ax.set_xscale("log")
    ticks = [max(shares)]
    for share in sorted(shares, reverse=True):  # Leave out a label that would touch the last.
        if share < ticks[-1] * (min(shares) / max(shares)) ** 0.09:
            ticks.append(share)
    ax.set_xticks(ticks, [f"{tick:.3g}%" for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(xlabel="Share of the training patients (log scale)", ylabel=f"{TITLES[metric]} (test)")
    add_legend(ax)
    return Chart(name, title, f"{_BANDS} {_NESTED}", figure)


def _grid(sweep: Sweep, table: pd.DataFrame, scores: dict[str, str]) -> tuple[Figure, list[Axes]]:
    """The first parameter runs along the axis, with a curve for each setting of the others."""
    along, *others = sweep.parameters
    values = in_order(table[along].tolist())
    table = table.assign(_x=table[along].map(values.index)).sort_values("_x", kind="stable")
    settings = [", ".join(f"{p}={row[p]}" for p in others) for row in table.to_dict("records")]
    curves = {wrapped(str(k), 30): own for k, own in table.groupby(np.array(settings), sort=False)}
    figure, axes = _panels(sweep, len(scores), text_height(curves) if others else 0)
    for ax, (score, title) in zip(axes, scores.items(), strict=False):
        for place, (label, curve) in enumerate(curves.items()):
            look = line_style(label or sweep.pooler, place)
            look |= {"color": PALETTE[place % len(PALETTE)]} if others else {}
            _band(ax, curve, score, label=label, **look)
        _marks(ax, table, table["_x"], score)
        _name_ticks(ax, values)
        ax.set(xlabel=wrapped(along), ylabel=wrapped(title, 30))
    if others:
        add_legend(axes[0])
    return figure, axes


def _search(sweep: Sweep, table: pd.DataFrame, score: str, title: str) -> tuple[Figure, list[Axes]]:
    figure, axes = _panels(sweep, len(sweep.parameters))
    y = table[f"{score}_mean"]
    for ax, parameter in zip(axes, sweep.parameters, strict=False):
        x = pd.to_numeric(table[parameter], errors="coerce")
        if words := in_order(table[parameter].tolist()) if x.isna().any() else []:
            x = table[parameter].map(words.index)
        for chosen, shade, marker in [(~table.pruned, PALETTE[0], "o"), (table.pruned, GREY, "X")]:
            sns.scatterplot(x=x[chosen], y=y[chosen], color=shade, marker=marker, lw=0, ax=ax)
        _marks(ax, table, x, score)
        ax.margins(0.08)
        if words:
            _name_ticks(ax, words)
        else:
            log_if_wide(ax, x)
        ax.set(xlabel=wrapped(parameter), ylabel=wrapped(title, 30))
    return figure, axes


def _panels(sweep: Sweep, count: int, legend: float = 0) -> tuple[Figure, list[Axes]]:
    """`count` panels, and one more if the parameters' importance is known."""
    return panels(count + bool(sweep.importance), 3.1, 2.8 + legend)


def _importance(ax: Axes, importance: Mapping[str, float]) -> None:
    ranked = sorted(importance, key=lambda parameter: -importance[parameter])
    shares = [importance[parameter] for parameter in ranked]
    sns.barplot(x=shares, y=ranked, color=PALETTE[0], alpha=0.5, errorbar=None, ax=ax)
    for place, parameter in enumerate(ranked):
        ax.text(0.02, place, shortened(parameter, 30), va="center")
    ax.set(xlim=(0, 1), ylim=(len(ranked) - 0.5, -0.5), xlabel="Parameter importance", yticks=[])


def _name_ticks(ax: Axes, values: Sequence[str]) -> None:
    every = math.ceil(len(values) / 10)
    labels = [shortened(value, 16) for value in values[::every]]
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    crowded = max(map(len, labels)) * len(labels) > 28
    ax.set_xticks(range(0, len(values), every), labels, **slanted if crowded else {})
    ax.set_xlim(-0.4, len(values) - 0.6)
