"""Predicted values against true ones."""

from collections.abc import Mapping

import numpy as np

from bench.leaderboard.board import Board
from bench.leaderboard.figure_data import RowFigures
from bench.report.chart import Chart, panels
from bench.report.style import GREY, colour, shortened, text_height, wrapped


def predicted_against_true(board: Board, rows: Mapping[str, RowFigures]) -> Chart | None:
    if not rows:
        return None
    points = {row: np.array(own.predictions.points) for row, own in rows.items()}
    # All panels share a scale, which one pooler that diverges must not stretch.
    low = np.median([pairs.min() for pairs in points.values()])
    high = np.median([pairs.max() for pairs in points.values()])
    titles = [wrapped(row, 24) for row in rows]
    figure, axes = panels(len(rows), 2.3, 2.3 + max(text_height([title]) for title in titles))
    target = shortened(board.info.task.target or "value", 18)
    limits, outside = (low - 0.05 * (high - low or 1), high + 0.05 * (high - low or 1)), False
    for ax, title, (row, pairs) in zip(axes, titles, points.items(), strict=True):
        true, predicted = pairs.T
        drawn = predicted.clip(*limits)
        outside |= (drawn != predicted).any()
        ax.plot(true, drawn, "o", color=colour(row), ms=3, mew=0, alpha=0.55, clip_on=False)
        ax.plot(limits, limits, color=GREY, linewidth=0.8)
        ax.set(xlim=limits, ylim=limits, title=title)
        ax.set(xlabel=f"True {target}", ylabel=f"Predicted {target}")
        ax.locator_params(nbins=4)
        ax.ticklabel_format(scilimits=(-2, 4))
    caption = (
        "A dot is one bag, with the prediction of the first trial that tested it. On the line, the "
        "prediction is exact."
    )
    first = next(iter(rows.values())).predictions
    if len(first.points) < first.tested:
        caption += (
            f" {len(first.points)} of {first.tested:,} bags are drawn, picked evenly in the order "
            "of their true values."
        )
    if outside:
        caption += " A prediction beyond the scale is drawn on its edge."
    return Chart("predictions", "Predicted against true", caption, figure)
