"""Tables of plain text, and their forms in Markdown, LaTeX and CSV. Users' text stays text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias
from urllib.parse import quote

if TYPE_CHECKING:
    import pandas as pd

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "²": "$^2$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "--",
}


End: TypeAlias = Literal["high", "low"]


class Cell(NamedTuple):
    """`value` is the number behind the text, if there is one."""

    text: str
    value: float = math.nan
    bold: bool = False


class TableColumn(NamedTuple):
    title: str
    cells: list[Cell]
    best: End | None = None


@dataclass(frozen=True)
class TextTable:
    """
    Attributes:
        bold: (row, column) pairs.
        text_columns: How many of the first columns are aligned left.
        values: The unrounded number at each (row, column) that has one, to sort by.
        best: For each column that has a better end, which it is.
        apart: Why a row stands below the others and is not sorted with them, such as "control".
    """

    header: list[str]
    rows: list[list[str]]
    bold: set[tuple[int, int]] = field(default_factory=set)
    text_columns: int = 1
    values: dict[tuple[int, int], float] = field(default_factory=dict)
    best: dict[int, End] = field(default_factory=dict)
    apart: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, columns: Sequence[TableColumn], text_columns: int = 1, apart: Mapping[int, str] = {}
    ) -> TextTable:
        rows = list(zip(*(column.cells for column in columns), strict=True))
        cells = {(r, c): cell for r, row in enumerate(rows) for c, cell in enumerate(row)}
        return cls(
            [column.title for column in columns],
            [[cell.text for cell in row] for row in rows],
            {at for at, cell in cells.items() if cell.bold},
            text_columns,
            {at: float(cell.value) for at, cell in cells.items() if math.isfinite(cell.value)},
            {c: column.best for c, column in enumerate(columns) if column.best},
            dict(apart),
        )

    def starts_group(self, row: int) -> bool:
        """Whether a rule belongs above the row."""
        return row > 0 and self.apart.get(row) != self.apart.get(row - 1)

    def markdown(self, links: Mapping[int, str] = {}) -> str:
        """`links` has, by row, the file that its first cell leads to."""
        rule = [":--" if c < self.text_columns else "--:" for c in range(len(self.header))]
        lines = [[*map(markdown, self.header)], rule]
        for r, row in enumerate(self.rows):
            first = markdown_link(row[0], links[r]) if r in links else markdown(row[0])
            cells = enumerate([first, *map(markdown, row[1:])])
            lines.append([f"**{cell}**" if (r, c) in self.bold else cell for c, cell in cells])
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self, caption: str, label: str = "", cite: Mapping[int, str] = {}) -> str:
        """A float that needs `booktabs` and `adjustbox`. `cite` has BibTeX keys by row."""
        align = "l" * self.text_columns + "r" * (len(self.header) - self.text_columns)
        body = []
        for r, row in enumerate(self.rows):
            cells = enumerate(map(latex, row))
            line = [rf"\textbf{{{cell}}}" if (r, c) in self.bold else cell for c, cell in cells]
            line[0] += rf"~\cite{{{cite[r]}}}" if r in cite else ""
            body += [r"\midrule"] * self.starts_group(r) + [" & ".join(line) + r" \\"]
        label = re.sub(r"[^A-Za-z0-9]+", "-", label).strip("-")
        lines = [
            r"% Needs \usepackage{booktabs,adjustbox}, and LuaLaTeX for non-Latin names.",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex(caption)}}}",
            *[rf"\label{{tab:{label}}}"] * bool(label),
            r"\smallskip",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{align}}}",
            r"\toprule",
            " & ".join(map(latex, self.header)) + r" \\",
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{adjustbox}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def markdown(text: str) -> str:
    # An underscore inside a word is plain text already.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown_link(text: str, path: str) -> str:
    return f"[{markdown(text)}]({quote(path)})"


def markdown_code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}\n"


def latex(text: str) -> str:
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    text = re.sub("-(?=-)", "-\0", text)  # Two hyphens would set as one dash.
    return "".join(_LATEX.get(character, character) for character in text).replace("\0", "{}")


def latex_comment(lines: Iterable[str]) -> str:
    return "\n".join(f"% {''.join(filter(str.isprintable, line))}" for line in lines)


def csv(table: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        risky = {text: f"'{text}" for text in table[column].unique() if _is_formula(text)}
        table[column] = table[column].replace(risky) if risky else table[column]
    return table.to_csv(index=False, header=header, lineterminator="\n")


def from_csv(cell: str) -> str:
    """The text that `csv` wrote as `cell`."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _is_formula(text: object) -> bool:
    return isinstance(text, str) and bool(re.match(r"[=@\t\r]|[+-](?![\d.]*$)", text))
