"""All the figures of a board, and their files."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from bench.leaderboard.board import Board
from bench.leaderboard.documents import read_sweep
from bench.leaderboard.summary import summarise
from bench.protocol.hashing import checksum
from bench.report import curves, scores
from bench.report.confusion import confusion_matrices
from bench.report.evidence import Evidence, gather
from bench.report.sheet import Chart, style
from bench.report.sweep_curves import sweep_chart
from bench.report.tile_maps import tile_maps
from milzoo.errors import InputError, unknown
from milzoo.files import write_file

_FROM_SCORES = (scores.trial_scores, scores.paired_differences, scores.score_against_cost)
_FROM_RECORDS = (curves.roc_curves, confusion_matrices, curves.learning_curves, tile_maps)


def charts(
    board: Board, summary: pd.DataFrame, evidence: Mapping[str, Evidence]
) -> Iterator[Chart]:
    """Those that have something to show. Draw and save them within `style()`."""
    yield from filter(None, (draw(board, summary) for draw in _FROM_SCORES))
    yield from filter(None, (draw(board, evidence) for draw in _FROM_RECORDS))
    sweeps = (sweep_chart(board, name, read_sweep(board, name)) for name in board.info.sweeps)
    yield from filter(None, sweeps)


def write_figures(
    board: Board, summary: pd.DataFrame, evidence: Mapping[str, Evidence]
) -> dict[str, dict[str, object]]:
    """Bring `figures/` up to date, and return what the page needs of each figure."""
    folder, drawn = board.folder / "figures", {}
    with style():
        for chart in charts(board, summary, evidence):
            pdf = chart.sheet.save("pdf", Keywords=_mark(chart.name))
            write_file(folder / f"{chart.name}.pdf", pdf)
            drawn[chart.name] = vars(chart) | {"sheet": chart.sheet.inline()}
    for file in folder.glob("*.pdf"):
        if file.stem not in drawn and _mark(file.stem).encode() in file.read_bytes():
            file.unlink()
    return drawn


def _mark(name: str) -> str:
    """Tells our files from the user's. A copy under another name is the user's."""
    return f"milzoo-{checksum(name.encode())}"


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
    summary = summarise(board)
    with style():
        drawn = {chart.name: chart for chart in charts(board, summary, gather(board, summary))}
        if name not in drawn:
            raise unknown(f"figure of {board.info.name}:", name, drawn)
        write_file(Path(path), drawn[name].sheet.save(form))
