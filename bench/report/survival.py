"""Kaplan-Meier curves of the patients that a pooler calls low risk and high risk."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bench.leaderboard.board import Board
from bench.leaderboard.figure_data import RowFigures
from bench.leaderboard.prediction_summaries import RiskGroups
from bench.report.chart import Chart, panels
from bench.report.style import GREY, PALETTE, text_height, wrapped

_COLOURS = {"Low risk": PALETTE[0], "High risk": PALETTE[3]}


def kaplan_meier(board: Board, rows: Mapping[str, RowFigures]) -> Chart | None:
    shown = {row: risk for row, own in rows.items() if (risk := own.predictions.risk)}
    if not shown:
        return None
    titles = [f"{wrapped(row, 34)}\n{_log_rank(risk)}" for row, risk in shown.items()]
    figure, axes = panels(len(shown), 3.1, 2.9 + max(text_height([title]) for title in titles))
    for ax, title, risk in zip(axes, titles, shown.values(), strict=True):
        _curves(ax, risk)
        ax.set(title=title, xlabel="Time", ylabel="Share without the event", ylim=(0, 1.02))
    caption = (
        "Each patient counts once, with the risk from the first trial that tested them, and is "
        "high risk if that is above the median of that trial's test set. Ticks mark censoring, and "
        "time is in the table's units. The p values are not corrected for the number of poolers."
    )
    if not board.info.design.fixed_test:
        caption += (
            " They are also too small, since each split trains on patients that others test: "
            "judge a pooler by its C-index and interval."
        )
    return Chart("kaplan-meier", "Kaplan-Meier curves of risk groups", caption, figure)


def _log_rank(risk: RiskGroups) -> str:
    if risk.p is None:
        return "no log-rank test possible"
    return "nominal log-rank p " + ("< 0.001" if risk.p < 0.001 else f"= {risk.p:.3f}")


def _curves(ax: Axes, risk: RiskGroups) -> None:
    count = len(next(iter(risk.groups.values())).at_risk)
    times = risk.step * np.arange(count)
    round_times = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, times[-1])
    ticks = [tick for time in round_times if (tick := round(time / risk.step)) < count]
    _below(ax, -0.5, 0, "At risk", color=GREY)
    for line, (name, group) in enumerate(risk.groups.items(), 1):
        end = np.count_nonzero(group.at_risk) + 1  # A curve ends with its last patient.
        look: dict[str, Any] = {
            "color": _COLOURS[name],
            "marker": "|",
            "markersize": 3.5,
            "mew": 0.6,
        }
        ax.step(times[:end], group.survival[:end], where="post", markevery=group.censored, **look)
        _below(ax, -0.5, line, name, color=_COLOURS[name])
        for tick in ticks:
            _below(ax, times[tick], line, str(group.at_risk[tick]), color=_COLOURS[name])
    ax.set_xticks(times[ticks], [f"{time:g}" for time in times[ticks]])
    ax.set_xlim(0, 1.02 * times[-1])


def _below(ax: Axes, time: float, line: int, text: str, color: str) -> None:
    """Write into the table under the axis. A negative time is its column of names."""
    place, shift, align = (0, -13, "right") if time < 0 else (time, 0, "center")
    ax.annotate(
        text,
        (place, 0),
        (shift, -36 - 11 * line),
        xycoords=ax.get_xaxis_transform(),
        textcoords="offset points",
        ha=align,
        size=8,
        color=color,
    )
