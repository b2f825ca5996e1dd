"""Tables of plain text, and their forms in Markdown, LaTeX and CSV. Users' text stays text."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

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
    "†": r"$\dagger$",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "--",
}


@dataclass(frozen=True)
class TextTable:
    """The first `text_columns` are aligned left. `bold` holds (row, column) pairs."""

    header: list[str]
    rows: list[list[str]]
    bold: set[tuple[int, int]] = field(default_factory=set)
    text_columns: int = 1

    def markdown(self) -> str:
        rule = [":--" if c < self.text_columns else "--:" for c in range(len(self.header))]
        lines = [[*map(markdown, self.header)], rule]
        for r, row in enumerate(self.rows):
            cells = enumerate(map(markdown, row))
            lines.append([f"**{cell}**" if (r, c) in self.bold else cell for c, cell in cells])
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self, caption: str) -> str:
        """A float that needs the packages `booktabs` and `adjustbox`."""
        align = "l" * self.text_columns + "r" * (len(self.header) - self.text_columns)
        body = []
        for r, row in enumerate(self.rows):
            cells = enumerate(map(latex, row))
            line = [rf"\textbf{{{cell}}}" if (r, c) in self.bold else cell for c, cell in cells]
            body.append(" & ".join(line) + r" \\")
        lines = [
            r"% Needs \usepackage{booktabs,adjustbox}, and LuaLaTeX for non-Latin names.",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex(caption)}}}",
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


def markdown_code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}\n"


def latex(text: str) -> str:
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    text = re.sub("-(?=-)", "-\0", text)  # Two hyphens would set as one dash.
    return "".join(_LATEX.get(character, character) for character in text).replace("\0", "{}")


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
