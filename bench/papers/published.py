"""Published figures, read from the one place that holds them: the data set cards."""

import re
from dataclasses import dataclass

from bench.protocol.cards import card_section
from milzoo.errors import InputError


@dataclass(frozen=True)
class Published:
    """`cells` has each figure as it was printed, under its row's name and its column's."""

    source: str
    cells: dict[tuple[str, str], str]

    @classmethod
    def read(cls, card: str) -> "Published":
        """The table under the card's `Published figures`, and its paragraph `Source: ...`."""
        section = card_section(card, "Published figures")
        source = re.search(r"^Source: (.+?)(?:\n\n|\Z)", section, re.MULTILINE | re.DOTALL)
        table = re.search(r"(?:^\|.+\|$\n?){3,}", section, re.MULTILINE)
        if not (source and table):
            raise InputError(f"datasets/{card}.md lacks its published figures, or their source.")
        header, _, *rows = (
            [cell.strip() for cell in line.split("|")[1:-1]] for line in table[0].splitlines()
        )
        cells = {
            (row[0], column): cell
            for row in rows
            for column, cell in zip(header[1:], row[1:], strict=True)
        }
        return cls(" ".join(source[1].split()), cells)
