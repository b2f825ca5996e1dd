"""Confusion matrices."""

import math
from collections.abc import Mapping

import numpy as np
import seaborn as sns
from matplotlib.collections import PolyCollection

from bench.leaderboard.board import Board
from bench.report.evidence import Evidence
from bench.report.sheet import GREY, INK, LINE, POINTS, WIDTH, Chart, Sheet, fitted, tallest, widest
from milzoo.tasks.base import Floats

_CELLS = 400
"""How many cells a figure holds before it leaves out poolers. The page has all as tables."""

_BLUES = sns.color_palette("blend:#eef3f9,#5b8fc7,#14365f", as_cmap=True)
_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def shares(confusion: Floats) -> Floats:
    """Each count as a share of its true class."""
    return np.asarray(confusion / confusion.sum(1, keepdims=True).clip(1))


def confusion_matrices(board: Board, evidence: Mapping[str, Evidence]) -> Chart | None:
    if not evidence:
        return None
    names = [fitted(name, 24, 1) for name in board.info.cohort.classes]
    poolers = list(evidence)[: max(1, _CELLS // len(names) ** 2)]
    left = widest(names) + 0.5
    cell = min(float(np.clip(1.2 / len(names), 0.3, 0.6)), (WIDTH - left - 0.2) / len(names))
    side = cell * len(names)
    columns = max(1, int((WIDTH - left + 0.1) / (side + 0.3)))
    titles = [fitted(pooler, int((side + 0.25) * 14), 4) for pooler in poolers]
    upright = widest(names) < cell - 0.04
    above, below = tallest(titles) + 0.15, (LINE if upright else widest(names)) + 0.15
    step = above + side + 0.1
    bottom = math.ceil(len(poolers) / columns) * step
    sheet = Sheet(bottom + below + 0.2)
    # Names shrink with their cells, so that a hundred classes do not overlap.
    font = {"fontsize": min(POINTS, cell * 60)}
    for place, (pooler, title) in enumerate(zip(poolers, titles, strict=True)):
        row, column = divmod(place, columns)
        x, y = left + column * (side + 0.3), row * step + above
        sheet.text(x + side / 2, y - 0.05, title, va="bottom")
        _cells(sheet, x, y, cell, shares(evidence[pooler].confusion))
        for number, name in enumerate(names):
            middle, turn = (number + 0.5) * cell, 0 if upright else 90
            if row == (len(poolers) - 1) // columns:
                sheet.text(x + middle, y + side + 0.05, name, va="top", rotation=turn, **font)
            if column == 0:
                sheet.text(x - 0.06, y + middle, name, ha="right", **font)
    across = min(columns, len(poolers)) * (side + 0.3) - 0.3
    sheet.text(left + across / 2, bottom + below, "Predicted class", color=GREY)
    sheet.text(0.2, (bottom + above) / 2, "True class", rotation=90, color=GREY)
    caption = "The percentage of each true class's test bags, over all trials."
    if len(poolers) < len(evidence):
        caption += " The figure has room for the top of the board only; the tables below have all."
    return Chart("confusion", "Confusion matrices", caption, sheet)


def _cells(sheet: Sheet, left: float, top: float, cell: float, matrix: Floats) -> None:
    """Squares and not an image, which some PDF readers would blur."""
    filled = np.argwhere(matrix > 0)
    squares = [_SQUARE * len(matrix), *(_SQUARE + place[::-1] for place in filled)]
    colours = ["#fafbfc", *_BLUES(matrix[matrix > 0])]
    corners = list(np.array(squares) * cell + (left, top))
    sheet.paper.add_collection(
        PolyCollection(corners, facecolors=colours, edgecolors="white", linewidths=0.8),
        autolim=False,
    )
    smallest = 0 if len(matrix) <= 6 else 0.05  # Among many classes, small numbers are clutter.
    for true, predicted in np.argwhere(matrix >= smallest):
        share = matrix[true, predicted]
        x, y = left + (predicted + 0.5) * cell, top + (true + 0.5) * cell
        colour, size = "white" if share > 0.5 else INK, min(POINTS, cell * 30)
        sheet.text(x, y, f"{100 * share:.0f}", color=colour, fontsize=size)
