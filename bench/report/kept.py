"""Figures that cannot be drawn again, as a board has neither figure data nor records for a row.

Boards of the first release are like that once they are copied without `runs/`.
"""

import html
import json
import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from bench.leaderboard.board import Board
from bench.report.figures import is_ours

_COUNTS = (
    r'<details><summary>([^<]*)</summary><div class="scroll"><table class="matrix">.*?</details>'
)


@dataclass(frozen=True)
class KeptFigures:
    """
    Attributes:
        rows: Those that the figures show, if the last page tells.
        figures: The last page's HTML of each figure.
        counts: The last page's HTML of the confusion table of each row that lacks data.
        files: The figures that are left only as PDF.
    """

    rows: list[str] = field(default_factory=list)
    figures: list[str] = field(default_factory=list)
    counts: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, board: Board, names: Sequence[str], lacking: Set[str]) -> "KeptFigures":
        path = board.folder / "report.html"
        page = path.read_text("utf-8", errors="replace") if path.exists() else ""
        counts = {html.unescape(m[1]): m[0] for m in re.finditer(_COUNTS, page, re.DOTALL)}
        stated = re.search(r'<section id="models" data-rows="(\[[^"]*)"', page)
        found = {n: re.search(f'<figure id="figure-{n}">.*?</figure>', page, re.S) for n in names}
        figures = [figure[0] for figure in found.values() if figure]
        rows = json.loads(html.unescape(stated[1])) if stated else list(counts)
        return cls(
            rows if figures else [],
            figures,
            [table for row, table in counts.items() if row in lacking],
            [n for n in names if not found[n] and is_ours(board.folder / "figures" / f"{n}.pdf")],
        )
