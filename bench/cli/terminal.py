"""Tables and results on the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

if TYPE_CHECKING:
    from bench.leaderboard.publish import Result
    from bench.markup import Table


def say(text: str, style: str = "") -> None:
    Console(soft_wrap=True).print(Text(text, style))


def show_table(table: Table) -> None:
    shown = RichTable(box=box.SIMPLE_HEAD, pad_edge=False)
    for column, title in enumerate(table.header):
        justify = "left" if column < table.text_columns else "right"
        shown.add_column(Text(title), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for r, row in enumerate(table.rows):
        shown.add_row(*(Text(cell, "bold" * ((r, c) in table.bold)) for c, cell in enumerate(row)))
    console = Console()
    # A pipe or a log file has no width to fit.
    (console if console.is_terminal else Console(width=200)).print(shown)


def show_result(result: Result) -> None:
    from bench.leaderboard import documents, wording

    board, facts = result.board, wording.facts(result.board.info)
    say(f"\n{board.folder.name}: {facts['Data']}, {len(board.info.cohort.classes)} classes", "bold")
    say(" ".join([f"{facts['Splits']}.", *board.info.cohort.notes]))
    for name in result.swept:
        table = documents.read_sweep(board, name)
        show_table(wording.sweep_table(board, name, table))
        for line in ["Bold is the best on validation.", *table.error.dropna().unique()]:
            say(line)
    if not result.swept:
        shown = ["balanced_accuracy", "auc", *wording.tile_metrics(board)]
        show_table(wording.scores_table(board, result.leaderboard, shown))
        for line in wording.findings(board, result.leaderboard):
            say(line)
    say(f"Written to {board.folder}. Open report.html there for the figures.")
