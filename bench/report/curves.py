"""ROC curves and learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from bench.leaderboard.board import Board
from bench.report.evidence import FALSE_POSITIVE_RATES, Evidence
from bench.report.sheet import GREY, Chart, Key, Sheet, fitted, look


def roc_curves(board: Board, evidence: Mapping[str, Evidence]) -> Chart | None:
    shown = {pooler: own for pooler, own in evidence.items() if own.aucs}
    if not shown:
        return None
    looks = [look(own.series) | {"marker": ""} for own in shown.values()]
    labels = [f"{fitted(pooler, 40)} ({np.mean(own.aucs):.3f})" for pooler, own in shown.items()]
    key = Key(zip(labels, looks, strict=True), width=0)
    sheet = Sheet(max(4.4, key.height + 0.5))
    ax = sheet.axes(0.75, 0.15, 3.7, 3.7)
    curves = [
        (np.append(0, FALSE_POSITIVE_RATES), np.append(0, own.true_positive_rates / len(own.aucs)))
        for own in shown.values()
    ]
    _lines(ax, curves, looks)
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    sheet.text(4.8, 0.22, "Pooler (AUC)", ha="left", color=GREY)
    key.draw(sheet, 4.8, 0.35)
    classes = list(board.info.cohort.classes)
    caption = "The mean of the trials' test curves. " + (
        f"The positive class is “{classes[1]}”."
        if len(classes) == 2
        else "A trial's curve is the mean over its classes, each against the rest."
    )
    return Chart("roc", "ROC curves", caption, sheet)


def learning_curves(board: Board, evidence: Mapping[str, Evidence]) -> Chart | None:
    shown = {pooler: own for pooler, own in evidence.items() if own.first.history}
    if not shown:
        return None
    records, looks = [own.first for own in shown.values()], [look(e.series) for e in shown.values()]
    key = Key(zip(map(fitted, shown), looks, strict=True))
    sheet = Sheet(3.45 + key.height)
    parts = {"train_loss": "Training cross-entropy", "val_loss": "Validation cross-entropy"}
    for ax, (part, title) in zip(sheet.row(2, 2.6), parts.items(), strict=True):
        losses = [[getattr(epoch, part) for epoch in record.history] for record in records]
        kept = [
            keywords | {"markevery": [record.best_epoch - 1] if record.best_epoch else []}
            for keywords, record in zip(looks, records, strict=True)
        ]
        _lines(ax, [(np.arange(len(loss)) + 1, loss) for loss in losses], kept)
        # One pooler that diverges must not flatten the others.
        ceiling = 3 * float(np.median([max(loss) for loss in losses]))
        if ax.get_ylim()[1] > ceiling > 0:
            ax.set_ylim(0, ceiling)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        ax.set(xlabel="Epoch", ylabel=title)
    key.draw(sheet, 0.75, 3.35)
    caption = (
        "Each pooler's first trial, since trials stop at different epochs and a mean would mix "
        "them. The marker is the epoch that validation chose."
    )
    return Chart("learning", "Learning curves", caption, sheet)


def _lines(
    ax: Axes, curves: Sequence[tuple[ArrayLike, ArrayLike]], looks: Sequence[dict[str, Any]]
) -> None:
    xs, ys = zip(*curves, strict=True)
    units = np.repeat(np.arange(len(xs)), [np.size(x) for x in xs])
    sns.lineplot(
        x=np.concatenate(xs), y=np.concatenate(ys), units=units, estimator=None, sort=False, ax=ax
    )
    for rank, (line, keywords) in enumerate(zip(ax.lines, looks, strict=True)):
        line.set(zorder=3 - rank / len(looks), **keywords)  # The best lies on top.
