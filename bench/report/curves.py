"""ROC curves and learning curves, a few rows to a panel so that they do not hide each other."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from bench.leaderboard.board import Board
from bench.leaderboard.figure_data import RowFigures
from bench.leaderboard.prediction_summaries import FALSE_POSITIVE_RATES
from bench.report.chart import PANEL_WIDTH, Chart, add_legend, panels
from bench.report.style import EDGE, GREY, line_style, text_height, wrapped

_CURVES_IN_A_PANEL = 5


def roc_curves(board: Board, rows: Mapping[str, RowFigures]) -> Chart | None:
    shown = {row: own.predictions for row, own in rows.items() if own.predictions.roc}
    if not shown:
        return None
    groups, x = _groups(list(shown)), np.append(0, FALSE_POSITIVE_RATES)
    labels = {row: wrapped(f"{row} ({own.auc:.3f})", 30) for row, own in shown.items()}
    legend = max(text_height(labels[row] for row in group) for group in groups)
    figure, axes = panels(len(groups), 3.1, 3.05 + legend)
    for ax, group in zip(axes, groups, strict=True):
        for place, row in enumerate(group):
            ax.plot(x, [0, *shown[row].roc], label=labels[row], **line_style(row, place))
        if group is not groups[0]:
            ax.plot(x, [0, *shown[groups[0][0]].roc], color=EDGE, linewidth=2.5, zorder=1)
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
        # Good curves crowd into the top, so an empty lower half is left out.
        bottom = 0.5 * all(np.interp(0.1, x[1:], shown[row].roc) > 0.6 for row in group)
        ax.set(xlim=(-0.01, 1), xlabel="False positive rate")
        ax.set(ylim=(bottom, 1.005), yticks=np.linspace(bottom, 1, 6), ylabel="True positive rate")
        add_legend(ax)
    classes = list(board.info.cohort.classes)
    caption = "The mean of the trials' test curves, with the AUC in brackets. " + (
        f"The positive class is “{classes[1]}”."
        if len(classes) == 2
        else "A trial's curve is the mean over its classes, each against the rest."
    )
    if any(ax.get_ylim()[0] for ax in axes):
        caption += " Where all curves are high, the vertical axis starts at 0.5."
    if len(groups) > 1:
        caption += f" The grey curve repeats {groups[0][0]}."
    return Chart("roc", "ROC curves", caption, figure)


def learning_curves(board: Board, rows: Mapping[str, RowFigures]) -> Chart | None:
    shown = {row: own for row, own in rows.items() if own.train_loss}
    if not shown:
        return None
    groups = _groups(list(shown))
    legend = max(text_height(wrapped(row, 44) for row in group) for group in groups)
    figure, axes = panels(2 * len(groups), PANEL_WIDTH, 2.2 + legend)
    for column, (field, title) in enumerate(
        [("train_loss", "Training"), ("val_loss", "Validation")]
    ):
        losses = {row: np.array(getattr(own, field)) for row, own in shown.items()}
        finite = [own for loss in losses.values() if len(own := loss[np.isfinite(loss)])] or [[0]]
        low, peaks = min(map(min, finite)), list(map(max, finite))
        # All panels share a scale, which one pooler that diverges must not flatten.
        high = min(max(peaks), 3 * float(np.median(peaks)))
        margin = 0.05 * (high - low) or 0.1
        for ax, group in zip(axes[column::2], groups, strict=True):
            for place, row in enumerate(group):
                best, loss = shown[row].best_epoch, losses[row]
                look = line_style(row, place, markevery=[best - 1] if best else [])
                ax.plot(np.arange(len(loss)) + 1, loss, marker="o", label=wrapped(row, 44), **look)
            ax.xaxis.set_major_locator(
                MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
            )
            ax.set(xlabel="Epoch", ylim=(low - margin, high + margin))
            ax.set_ylabel(wrapped(f"{title} {board.info.task.loss_title}"))
            if column == 0:
                add_legend(ax)
    caption = (
        "Each pooler's first trial, since trials stop at different epochs and a mean would mix "
        "them. The dot is the epoch that validation chose."
    )
    return Chart("learning", "Learning curves", caption, figure)


def _groups(rows: Sequence[str]) -> list[Sequence[str]]:
    size = math.ceil(len(rows) / math.ceil(len(rows) / _CURVES_IN_A_PANEL))
    return [rows[start : start + size] for start in range(0, len(rows), size)]
