"""Which figures a board has, and their files."""

import logging
from collections.abc import Callable, Iterator, Mapping, Set
from pathlib import Path

import pandas as pd

from bench.leaderboard import figure_data
from bench.leaderboard.board import Board
from bench.leaderboard.documents import read_sweep
from bench.leaderboard.figure_data import RowFigures
from bench.leaderboard.summary import summarise
from bench.report import scores
from bench.report.chart import Chart, pdf_mark
from bench.report.confusion import confusion_matrices
from bench.report.curves import learning_curves, roc_curves
from bench.report.regression import predicted_against_true
from bench.report.style import style
from bench.report.survival import kaplan_meier
from bench.report.sweep_curves import sweep_chart, training_size_chart
from bench.report.tile_maps import tile_maps
from milzoo.errors import InputError, some, unknown
from milzoo.files import write_file

_OF_SCORES = (
    scores.trial_scores,
    scores.paired_differences,
    scores.encoder_scores,
    scores.score_against_cost,
)

_EVERY_TASK = {"learning": learning_curves, "tile-scores": tile_maps}

OF_TASK: dict[str, dict[str, Callable[[Board, Mapping[str, RowFigures]], Chart | None]]] = {
    "classification": {"roc": roc_curves, "confusion": confusion_matrices, **_EVERY_TASK},
    "survival": {"kaplan-meier": kaplan_meier, **_EVERY_TASK},
    "regression": {"predictions": predicted_against_true, **_EVERY_TASK},
}
"""For each kind of task, the figures that are drawn from `figure_data`, by their names."""

PARTIAL = "-partial"
"""Ends the name of a figure that lacks some rows, so that it never replaces one that has them."""

log = logging.getLogger(__name__)


def charts(board: Board, summary: pd.DataFrame, rows: Mapping[str, RowFigures]) -> Iterator[Chart]:
    """Those that have something to show. Draw and save them within `style()`."""
    yield from filter(None, (draw(board, summary) for draw in _OF_SCORES))
    titled = {title: rows[row] for row, title in scores.row_titles(summary).items() if row in rows}
    yield from filter(
        None, (draw(board, titled) for draw in OF_TASK[board.info.task.kind].values())
    )
    tables = {name: read_sweep(board, name) for name in board.info.sweeps}
    yield from filter(None, [training_size_chart(board, tables)])
    yield from filter(None, (sweep_chart(board, name, table) for name, table in tables.items()))


def write_figures(
    board: Board, summary: pd.DataFrame, rows: Mapping[str, RowFigures], keep: Set[str]
) -> dict[str, dict[str, str]]:
    """Bring `figures/` up to date but for those to `keep`, and return what the page needs."""
    folder, drawn = board.folder / "figures", {}
    with style():
        for chart in charts(board, summary, rows):
            chart.name += PARTIAL * (chart.name in keep)
            drawn[chart.name] = write_chart(chart, folder)
    for file in folder.glob("*.pdf"):
        if file.stem not in drawn.keys() | keep and is_ours(file):
            file.unlink()
    return drawn


def write_chart(chart: Chart, folder: Path) -> dict[str, str]:
    write_file(folder / f"{chart.name}.pdf", chart.save("pdf"))
    return {"title": chart.title, "caption": chart.caption, "html": chart.html()}


def is_ours(pdf: Path) -> bool:
    return pdf.is_file() and pdf_mark(pdf.stem).encode() in pdf.read_bytes()


def save_figure(folder: str | Path, name: str, path: str | Path) -> None:
    """Save one figure of the leaderboard in `folder`.

    Args:
        name: As in the board's `figures/`, such as `differences` or `sweep-flow-mil-h`.
        path: A file that ends in `.png`, `.svg` or `.pdf`.
    """
    form = Path(path).suffix.lower().removeprefix(".")
    if form not in ("png", "svg", "pdf"):
        raise InputError(f"Cannot save a figure as {path}: use .png, .svg or .pdf.")
    board = Board.read(Path(folder).resolve())
    rows, name, others = figure_data.collect(board), name.removesuffix(PARTIAL), []
    lacking = sorted(figure_data.finished_keys(board).keys() - rows.keys())
    if lacking and name in OF_TASK[board.info.task.kind]:
        problem = f"{board.info.name} has neither figure data nor records for {some(lacking)}"
        if not rows:
            raise InputError(f"Cannot draw '{name}': {problem}. Repeat the run.")
        log.warning("%s, so the figure leaves them out.", problem)
    with style():
        for chart in charts(board, summarise(board), rows):
            if chart.name == name:
                return write_file(Path(path), chart.save(form))
            others.append(chart.name)
    raise unknown(f"figure of {board.info.name}:", name, others)
