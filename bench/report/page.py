"""`report.html`."""

from collections.abc import Mapping

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from bench.leaderboard import documents, wording
from bench.leaderboard.board import Board
from bench.leaderboard.summary import metrics_in
from bench.output.markup import TextTable
from bench.report.confusion import shares
from bench.report.evidence import Evidence, gather
from bench.report.figures import write_figures
from milzoo.files import write_file
from milzoo.tasks import TITLES

_TEMPLATES = Environment(
    loader=PackageLoader("bench.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def write_report(board: Board, summary: pd.DataFrame) -> None:
    """Write `report.html` and `figures/`. The same board and records give the same bytes."""
    info, evidence = board.info, gather(board, summary)
    page = _TEMPLATES.get_template("report.html").render(
        info=info,
        figures=write_figures(board, summary, evidence),
        scores=wording.scores_table(board, summary),
        findings=wording.findings(board, summary),
        comparison=wording.comparison_table(board, summary),
        trials=_trials_table(board),
        chosen=wording.chosen_table(board),
        absent=_absent(summary, evidence),
        matrices={
            pooler: (own.confusion.astype(int).tolist(), shares(own.confusion).round(2).tolist())
            for pooler, own in evidence.items()
        },
        sweeps={
            name: wording.sweep_table(board, name, documents.read_sweep(board, name))
            for name in info.sweeps
        },
        facts=wording.facts(info),
        documents=documents,
    )
    write_file(board.folder / "report.html", page)


def _trials_table(board: Board) -> TextTable:
    shown = list(dict.fromkeys([board.info.metric, *metrics_in(board.trials)]))
    columns = {"repeat": ("Repeat", "d"), "fold": ("Fold", "d")}
    columns |= {metric: (TITLES[metric], ".3f") for metric in shown}
    columns |= {"best_epoch": ("Best epoch", "d")}
    rows = [
        [
            line["pooler"] + ("" if line["status"] == "ok" else " (failed)"),
            *(
                wording.MISSING if pd.isna(line[column]) else format(line[column], form)
                for column, (_, form) in columns.items()
            ),
        ]
        for line in board.trials.to_dict("records")
    ]
    return TextTable(["Pooler", *(title for title, _ in columns.values())], rows)


def _absent(summary: pd.DataFrame, evidence: Mapping[str, Evidence]) -> list[str]:
    """The poolers with finished trials whose records are missing or damaged."""
    absent = []
    for row in summary[summary.kind == "pooler"].to_dict("records"):
        pooler, trials = row["pooler"], row["trials"]
        lost = trials - (evidence[pooler].trials if pooler in evidence else 0)
        if lost:
            absent.append(pooler if lost == trials else f"{pooler} ({lost} of {trials} trials)")
    return absent
