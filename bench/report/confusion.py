"""Confusion matrices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from numpy.typing import ArrayLike

from bench.leaderboard.board import Board
from bench.leaderboard.figure_data import RowFigures
from bench.report.chart import Chart, panels
from bench.report.style import shortened, text_height, wrapped
from milzoo.tasks.base import Floats

_CELLS = 400
"""How many cells a figure holds before it leaves out poolers. The page has all as tables."""

_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * 0.48


def shares(confusion: ArrayLike) -> Floats:
    """Each count as a share of its true class."""
    counts = np.asarray(confusion)
    return np.asarray(counts / counts.sum(1, keepdims=True).clip(1))


def confusion_matrices(board: Board, rows: Mapping[str, RowFigures]) -> Chart | None:
    if not rows:
        return None
    names = [shortened(name, 22) for name in board.info.cohort.classes]
    shown = list(rows)[: max(1, _CELLS // len(names) ** 2)]
    side = float(np.clip(0.3 * len(names), 1.5, 4.4))
    cell = side / len(names)
    size = min(8, cell * 50)  # Names shrink with their cells, so that they never overlap.
    letters = int(cell * 120 / size)
    if along_axes := max(len(word) for name in names for word in name.split(" ")) <= letters:
        names = [wrapped(name, letters) for name in names]
    room = 0.25 if along_axes else max(map(len, names)) * size / 110
    titles = [wrapped(row, int(side * 16)) for row in shown]
    above = max(text_height([title]) for title in titles)
    figure, axes = panels(len(shown), side + room + 0.5, side + room + above + 0.5)
    for ax, row, title in zip(axes, shown, titles, strict=True):
        _cells(ax, shares(rows[row].predictions.confusion), min(8.5, cell * 38))
        ax.set_xticks(range(len(names)), names, size=size, rotation=0 if along_axes else 90)
        ax.set_yticks(range(len(names)), names, size=size, rotation=90 * along_axes, va="center")
        ax.set(xlim=(-0.5, len(names) - 0.5), ylim=(len(names) - 0.5, -0.5))
        ax.set_title(title, loc="center" if along_axes else "right")
        ax.set(xlabel="Predicted class", ylabel="True class")
        ax.tick_params(length=0)
        ax.grid(False)
    caption = "The percentage of each true class's test bags, over all trials."
    if len(shown) < len(rows):
        caption += " The figure has room for the top of the board only; the tables below have all."
    return Chart("confusion", "Confusion matrices", caption, figure)


def _cells(ax: Axes, matrix: Floats, font_size: float) -> None:
    """Squares, as some PDF readers blur an image. Translucent ones suit a light or a dark page."""
    squares = [_SQUARE + place[::-1] for place in np.argwhere(matrix > 0)]
    colours = [("#5b8fc7", 0.08 + 0.82 * share) for share in matrix[matrix > 0]]
    ax.add_collection(PolyCollection(squares, facecolors=colours, linewidths=0))
    smallest = 0 if len(matrix) <= 6 else 0.05  # Among many classes, small numbers are clutter.
    centred: dict[str, Any] = {"ha": "center", "va": "center_baseline", "in_layout": False}
    for true, predicted in np.argwhere(matrix >= smallest):
        ax.text(predicted, true, f"{100 * matrix[true, predicted]:.0f}", size=font_size, **centred)
