"""CSV, TSV and Excel tables as people save them. Every cell is text, so `007` and `NA` survive."""

import csv
import io
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from milzoo.errors import InputError, some

_GAPS = re.compile(r"[\s\x00-\x1f\u200b\ufeff]+")
_TOP = 30  # rows in which to look for the separator and the header


def clean(text: str) -> str:
    """`text` without the differences that nobody can see."""
    return unicodedata.normalize("NFC", _GAPS.sub(" ", text).strip())


def column_key(name: str) -> str:
    """What `Slide ID`, `slide_id` and `slide-id` have in common."""
    return re.sub(r"[\W_]+", "", name.casefold())


@dataclass(frozen=True)
class Table:
    """Rows of text, each as long as `columns`. `lines` has their numbers in the file."""

    path: Path
    columns: list[str]
    rows: list[list[str]]
    lines: list[int]

    def __getitem__(self, column: str) -> list[str]:
        if self.columns.count(column) > 1:
            raise InputError(f"{self.path} has two columns called '{column}'. Rename one.")
        position = self.columns.index(self.column(column))
        return [row[position] for row in self.rows]

    def matching(self, names: Iterable[str]) -> list[str]:
        """The columns called one of `names`, in any case and spacing, in the order of `names`."""
        keys = [(column_key(column), column) for column in self.columns]
        return [column for name in names for key, column in keys if key == column_key(name)]

    def column(self, name: str) -> str:
        """The one column that `name` means."""
        found = [name] if name in self.columns else self.matching([name])
        if len(found) != 1:
            raise InputError(
                f"{self.path} has {'more than one' if found else 'no'} column '{name}'. "
                f"Its columns: {some(self.columns, 20)}."
            )
        return found[0]

    def find(self, name: str | None, usual: Iterable[str]) -> str | None:
        """The column `name` or, without a name, the first of the `usual` ones that is there."""
        name = name or next(iter(self.matching(usual)), None)
        return name and self.column(name)


def read_table(
    path: Path, expect: Collection[str] = (), columns: Sequence[str] | None = None
) -> Table:
    """Read a table, skipping blank rows and any title above the header.

    Args:
        expect: Column names by which to know the header, and the sheet of a workbook.
        columns: The column names of a file that has no header.
    """
    keys = {column_key(name) for name in expect}
    grid = _sheet(path, keys) if path.suffix.lower() in (".xlsx", ".xlsm") else _text(path)
    numbered = [(line, row) for line, row in enumerate(grid, 1) if any(row)]
    if columns is None and numbered:
        start = _header([row for _, row in numbered], keys)[0]
        columns, numbered = numbered[start][1], numbered[start + 1 :]
    if not columns or not numbered:
        raise InputError(f"{path} has no rows of data.")
    width = max(number for number, name in enumerate(columns, 1) if name)
    for line, row in numbered:
        if any(row[len(columns) :]):
            raise InputError(
                f"{path}, row {line}, has more cells than the header ({some(columns)}). "
                "Put values that hold the separator in quotes, and keep one header row on top."
            )
    rows = [row[:width] + [""] * (width - len(row)) for _, row in numbered]
    return Table(path, list(columns[:width]), rows, [line for line, _ in numbered])


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.") from error


def _header(rows: list[list[str]], keys: set[str]) -> tuple[int, int]:
    """Which row is the header, and how many of `keys` it holds."""
    scores = [
        (len(keys.intersection(map(column_key, row))), sum(map(bool, row)) > 1)
        for row in rows[:_TOP]
    ]
    best = max(scores, default=(0, False))
    return scores.index(best) if scores else 0, best[0]


def _text(path: Path) -> list[list[str]]:
    text = read_text(path)

    def parse(separator: str, strict: bool) -> Iterable[list[str]]:
        lines = io.StringIO(text)
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def regularity(separator: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in islice(parse(separator, False), _TOP) if row[1:])
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    try:
        return [list(map(clean, row)) for row in parse(max(",\t;", key=regularity), True)]
    except csv.Error as error:
        raise InputError(f"{path} is not a valid table ({error}). Check its quotes.") from error


def _sheet(path: Path, keys: set[str]) -> list[list[str]]:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {}
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some writers state a range that is too small
                    sheets[sheet.title] = [list(map(_cell, row)) for row in sheet.iter_rows()]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # a damaged workbook fails in many ways
        raise InputError(f"{path} is not an Excel workbook ({error}). Save it again.") from error
    filled = {title: list(filter(any, grid)) for title, grid in sheets.items()}
    scores = {title: _header(rows, keys)[1] for title, rows in filled.items() if rows}
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise InputError(
            f"{path} has several sheets that could be meant: {some(best)}. "
            "Save the right one as a file of its own."
        )
    return sheets[best[0]] if best else []


def _cell(cell: Any) -> str:
    """What the spreadsheet shows: `7` and not `7.0`, or `007` if the cell is formatted so."""
    value = cell.value
    if type(value) in (int, float) and float(value).is_integer():
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(digits)
    return "" if value is None else clean(str(value))
