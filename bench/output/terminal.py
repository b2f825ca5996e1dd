"""Text and tables on the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from bench.output.markup import TextTable


def say(text: str, style: str = "") -> None:
    Console(soft_wrap=True).print(Text(text, style))


def show_table(table: TextTable) -> None:
    shown = RichTable(box=box.SIMPLE_HEAD, pad_edge=False)
    for column, title in enumerate(table.header):
        justify = "left" if column < table.text_columns else "right"
        shown.add_column(Text(title), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for r, row in enumerate(table.rows):
        if table.starts_group(r):
            shown.add_section()
        shown.add_row(*(Text(cell, "bold" * ((r, c) in table.bold)) for c, cell in enumerate(row)))
    console = Console()
    # A pipe or a log file has no width to fit.
    (console if console.is_terminal else Console(width=200)).print(shown)
