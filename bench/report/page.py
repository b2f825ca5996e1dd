"""A board's `report.html`."""

import json

import pandas as pd

from bench.leaderboard import documents, figure_data, sweep_tables, tables, wording
from bench.leaderboard.board import Board
from bench.leaderboard.cells import decimals_for, number
from bench.leaderboard.summary import metrics_in
from bench.leaderboard.verdict import verdict
from bench.output.markup import Cell, TableColumn, TextTable
from bench.protocol.cards import card_section
from bench.report.confusion import shares
from bench.report.figures import OF_TASK, PARTIAL, write_figures
from bench.report.kept import KeptFigures
from bench.report.rendering import render
from bench.report.site import write_site
from milzoo.files import write_file
from milzoo.tasks import TITLES

__all__ = ["write_report", "write_site"]

_FILES = {
    "leaderboard.csv": "CSV",
    "leaderboard.md": "Markdown",
    "leaderboard.tex": "LaTeX",
    "references.bib": "BibTeX",
    "trials.csv": "Trials (CSV)",
    "encoders.csv": "Encoders (CSV)",
}


def write_report(board: Board, summary: pd.DataFrame) -> None:
    """Write `report.html` and `figures/`. The same board gives the same bytes."""
    info, stored, keys = board.info, figure_data.read(board), figure_data.finished_keys(board)
    rows = {row: stored[row] for row in summary.pooler if row in stored}
    lacking = [row for row in summary.pooler if row in keys and row not in rows]
    names = list(OF_TASK[info.task.kind])
    # Rows of earlier code are no longer tested, so their differences cannot be drawn again either.
    keep = names * bool(lacking) + ["differences"] * any(info.rows[r].outdated for r in lacking)
    kept = KeptFigures.read(board, keep, set(lacking)) if keep else KeptFigures()
    sweeps = {name: documents.read_sweep(board, name) for name in info.sweeps}
    page = render(
        "report.html",
        info=info,
        subject=wording.subject(info),
        facts=wording.facts(info),
        verdict=verdict(board, summary),
        findings=wording.findings(board, summary),
        caveats=card_section(info.dataset or "", "Caveats"),
        files={name: title for name, title in _FILES.items() if (board.folder / name).exists()},
        scores=tables.scores_table(board, summary),
        comparison=tables.comparison_table(board, summary),
        probe=tables.probe_table(board, summary),
        encoders=tables.encoder_table(board),
        chosen=tables.chosen_table(board),
        trials=_trials_table(board),
        figures=write_figures(board, summary, rows, set(keep)),
        model_figures=[name + PARTIAL * bool(lacking) for name in names],
        drawn_rows=list(rows),
        shown_rows=json.dumps(kept.rows if lacking else list(rows)),
        lacking=lacking,
        partly=[
            f"{row} ({own.trials} of {len(keys[row])} trials)"
            for row, own in rows.items()
            if own.trials < len(keys[row])
        ],
        kept=kept,
        matrices={
            row: (counts, shares(counts).round(2).tolist())
            for row, own in rows.items()
            if (counts := own.predictions.confusion)
        },
        sweeps={
            name: (
                sweep_tables.sweep_title(board, name),
                sweep_tables.sweep_verdict(board, name, table),
                sweep_tables.sweep_table(board, name, table),
            )
            for name, table in sweeps.items()
        },
        documents=documents,
    )
    write_file(board.folder / "report.html", page)


def _trials_table(board: Board) -> TextTable:
    trials, metrics = board.trials, dict.fromkeys([board.info.metric, *metrics_in(board.trials)])
    names = trials.pooler.where(trials.status == "ok", trials.pooler + " (failed)")

    def column(name: str, title: str) -> TableColumn:
        decimals = decimals_for(trials[name]) if name in metrics else 0
        cells = [Cell(number(value, decimals), value) for value in trials[name].astype(float)]
        return TableColumn(title, cells, tables.best_end(name) if name in metrics else "low")

    titles = {"repeat": "Repeat", "fold": "Fold"} | {metric: TITLES[metric] for metric in metrics}
    columns = [column(*each) for each in (titles | {"best_epoch": "Best epoch"}).items()]
    controls = {r: "control" for r, row in enumerate(trials.pooler) if row not in board.info.rows}
    return TextTable.of([TableColumn("Pooler", list(map(Cell, names))), *columns], apart=controls)
