"""The critical-difference diagram (Demšar, 2006) of poolers over several tasks."""

import math
from collections.abc import Sequence

import pandas as pd
from matplotlib.ticker import MaxNLocator

from bench.report.chart import Chart, panels
from bench.report.style import EDGE, INK, colour, text_height, wrapped


def critical_difference(
    name: str, ranks: "pd.Series[float]", groups: Sequence[Sequence[str]], critical: float | None
) -> Chart:
    """`ranks` are mean ranks, best first. A bar joins each of the `groups`."""
    labels = {str(row): wrapped(str(row), 18) for row in ranks.index}
    count, half = len(ranks), math.ceil(len(ranks) / 2)
    sides = {"right": list(labels)[:half], "left": list(labels)[half:][::-1]}
    # The y axis is in inches below the scale of ranks.
    start = 0.2 + 0.09 * len(groups)
    bottom = start + 0.1 + max(text_height(map(labels.__getitem__, s)) for s in sides.values())
    figure, (ax,) = panels(1, 5.2, bottom + 0.65 + 0.4 * (critical is not None))
    margin = 0.03 * (count - 1)
    for (align, rows), end, y in zip(sides.items(), [1, count], [start, start + 0.09], strict=True):
        outwards = margin if end == count else -margin
        for row in rows:
            height, rank = text_height([labels[row]]), ranks[row]
            middle, y = y + height / 2, y + height
            line = [rank, rank, end + outwards], [0, middle, middle]
            ax.plot(*line, color=colour(row), linewidth=1, clip_on=False)
            ax.text(end + 1.5 * outwards, middle, labels[row], ha=align, va="center")
    for place, group in enumerate(groups):
        ends = ranks[group[0]] - margin / 3, ranks[group[-1]] + margin / 3
        ax.plot(ends, [0.13 + 0.09 * place] * 2, color=INK, linewidth=2.2, clip_on=False)
    caption = "Mean ranks over the tasks. A bar joins poolers that cannot be told apart."
    if critical is None:
        caption += " There are too few tasks for a test."
    else:
        caption += " The critical difference is that of Nemenyi's test at 5%."
        if critical <= count - 1:
            ax.plot([1, 1 + critical], [bottom + 0.1] * 2, "|-", color=INK, lw=1, clip_on=False)
        ax.text(1, bottom + 0.3, f"Critical difference: {critical:.2f}")
        bottom += 0.4
    ax.set(xlim=(1, count), ylim=(bottom, 0), yticks=[], xlabel="Mean rank (1 is best)")
    ax.xaxis.set(
        major_locator=MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]), label_position="top"
    )
    ax.tick_params(top=True, labeltop=True, labelbottom=False, color=EDGE)
    ax.spines[:].set_visible(False)
    ax.spines.top.set_visible(True)
    ax.grid(False)
    return Chart(name, "", caption, figure)
