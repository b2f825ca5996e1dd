"""A grid's curves, and a search's candidates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from bench.leaderboard.board import Board, Sweep
from bench.report.sheet import GREY, INK, WIDTH, Chart, Key, Sheet, fitted, look, spread, widest
from milzoo.tasks import TITLES

_BEST: dict[str, Any] = {
    "marker": "*",
    "markersize": 13,
    "color": INK,
    "mew": 0,
    "linestyle": "",
    "zorder": 4,
}
_BEST_ENTRY = ("Best on validation", _BEST)
_ALL = "all"


def sweep_chart(board: Board, name: str, table: pd.DataFrame) -> Chart | None:
    sweep, select = board.info.sweeps[name], board.info.settings["train.select"]
    validation = f"val_{select}"
    if table[f"{validation}_mean"].isna().all():
        return None
    table = table.assign(**{p: _named(p, table[p]) for p in sweep.parameters})
    scores = {validation: f"{TITLES[select]} (validation)"}
    if sweep.search:
        sheet = _search(sweep, table, validation, scores[validation])
        caption = "A dot is one candidate's mean over its splits."
        if table.pruned.any():
            caption += " A pruned candidate ran on the first splits only."
    else:
        for metric in (board.info.metric, "instance_auc"):
            if f"{metric}_mean" in table and table[f"{metric}_mean"].notna().any():
                scores[metric] = f"{TITLES[metric]} (test)"
        sheet = _grid(sweep, table, scores)
        caption = "Mean ± standard deviation over the trials. The values are spaced evenly."
    if sweep.importance:
        caption += " Importance is a rough share of the variation in the validation score."
    return Chart(f"sweep-{name}", "", caption, sheet)


def in_order(values: Sequence[str]) -> list[str]:
    """Each value once: numbers by size, then words as they came."""
    distinct = pd.Series(list(dict.fromkeys(values)))
    numbers = pd.to_numeric(distinct, errors="coerce")
    return distinct[numbers.sort_values(kind="stable").index].tolist()


def _named(parameter: str, values: "pd.Series[str]") -> "pd.Series[str]":
    counts_tiles = parameter in ("tiles", "train.tiles", "eval.tiles")
    return values.fillna("").replace("0", _ALL) if counts_tiles else values.fillna("")


def _grid(sweep: Sweep, table: pd.DataFrame, scores: dict[str, str]) -> Sheet:
    """The first parameter runs along the axis, with a curve for each setting of the others."""
    along, *others = sweep.parameters
    values = in_order(table[along].tolist())
    table = table.assign(_place=table[along].map(values.index)).sort_values("_place", kind="stable")
    settings = [", ".join(f"{p}={row[p]}" for p in others) for row in table.to_dict("records")]
    curves = dict(iter(table.groupby(np.array(settings), sort=False)))
    entries = [(fitted(str(label)), look(n)) for n, label in enumerate(curves) if others]
    key = Key([*entries, _BEST_ENTRY])
    sheet, axes = _panels(sweep, len(scores), key, [values])
    for ax, (score, title) in zip(axes, scores.items(), strict=True):
        for series, curve in enumerate(curves.values()):
            x, mean, std = curve["_place"], curve[f"{score}_mean"], curve[f"{score}_std"]
            colour, gid = look(series)["color"], look(series)["gid"]
            ax.fill_between(x, mean - std, mean + std, color=colour, alpha=0.16, lw=0, gid=gid)
            ax.plot(x, mean, **look(series))  # Unlike lineplot, it leaves a gap at a failed value.
        ax.plot(table["_place"][table.best], table[f"{score}_mean"][table.best], **_BEST)
        _name_ticks(ax, values)
        ax.set(xlabel=fitted(along), ylabel=title)
    return sheet


def _search(sweep: Sweep, table: pd.DataFrame, score: str, title: str) -> Sheet:
    kinds = {"Ran on all splits": look(0), "Pruned": look(0) | {"color": GREY, "marker": "X"}}
    entries = [(kind, style | {"linestyle": "", "gid": None}) for kind, style in kinds.items()]
    key = Key([*entries[: 1 + table.pruned.any()], _BEST_ENTRY])
    numbers = {p: pd.to_numeric(table[p], errors="coerce") for p in sweep.parameters}
    words = {p: in_order(table[p].tolist()) for p in numbers if numbers[p].isna().any()}
    sheet, axes = _panels(sweep, len(numbers), key, list(words.values()))
    y, whole = table[f"{score}_mean"], ~table.pruned
    for ax, (parameter, x) in zip(axes, numbers.items(), strict=True):
        if parameter in words:
            x = table[parameter].map(words[parameter].index)
        for chosen, (_, style) in zip([whole, ~whole], entries, strict=True):
            dots = {"color": style["color"], "marker": style["marker"], "linewidth": 0}
            sns.scatterplot(x=x[chosen], y=y[chosen], s=28, alpha=0.8, ax=ax, **dots)
        ax.plot(x[table.best], y[table.best], **_BEST)
        ax.margins(0.08)
        if parameter in words:
            _name_ticks(ax, words[parameter])
        else:
            spread(ax, x)
        ax.set(xlabel=fitted(parameter), ylabel=title)
    return sheet


def _panels(
    sweep: Sweep, count: int, key: Key, ticks: Sequence[Sequence[str]]
) -> tuple[Sheet, list[Axes]]:
    """`count` empty Axes in rows of up to three, above the key and the parameters' importance."""
    rows = math.ceil(count / 3)
    columns = max(2, math.ceil(count / rows))
    step = 2.85 + max((widest(map(_tick, values)) for values in ticks), default=0) * 0.7
    bars = 0.27 * len(sweep.importance)
    sheet = Sheet(rows * step + key.height + 0.1 + (bars + 0.7 if bars else 0))
    axes = [ax for row in range(rows) for ax in sheet.row(columns, 2.2, 0.15 + row * step)]
    for spare in axes[count:]:
        spare.remove()
    key.draw(sheet, 0.75, rows * step)
    if bars:
        ranked = sorted(sweep.importance, key=lambda parameter: -sweep.importance[parameter])
        labels = [fitted(parameter, 32, 1) for parameter in ranked]
        left = max(0.75, widest(labels) + 0.3)
        ax = sheet.axes(left, sheet.height - bars - 0.55, WIDTH / 2 - 0.75, bars)
        importance = [sweep.importance[parameter] for parameter in ranked]
        sns.barplot(x=importance, y=ranked, color=look(0)["color"], errorbar=None, ax=ax)
        ax.set_yticks(range(len(labels)), labels)
        ax.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5), xlabel="Parameter importance")
    return sheet, axes[:count]


def _tick(value: str) -> str:
    return fitted(value, 16, 1)


def _name_ticks(ax: Axes, values: Sequence[str]) -> None:
    every = math.ceil(len(values) / 12)
    labels = [_tick(value) for value in values[::every]]
    room = ax.bbox.width / ax.figure.dpi / len(labels)
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    turn: dict[str, Any] = slanted if widest(labels) > room - 0.02 else {}
    ax.set_xticks(range(0, len(values), every), labels, **turn)
    ax.set_xlim(-0.4, len(values) - 0.6)
