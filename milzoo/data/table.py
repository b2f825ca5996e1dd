"""CSV, TSV and Excel tables as people save them. Every cell is text, so `007` and `NA` survive."""

import csv
import gzip
import io
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

from milzoo.errors import InputError, some

MAX_ROWS = 1_000_000
MAX_BYTES = 500_000_000

_GAPS = re.compile(r"[\s\x00-\x1f\u200b\ufeff]+")
_TOP = 30  # rows in which to look for the separator and the header


def clean(text: str) -> str:
    """`text` without the differences that nobody can see."""
    return unicodedata.normalize("NFC", _GAPS.sub(" ", text).strip())


@lru_cache(maxsize=4096)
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
        return [column for name in map(column_key, names) for key, column in keys if key == name]

    def column(self, name: str) -> str:
        """The one column that `name` means."""
        found = [name] if name in self.columns else self.matching([name])
        if len(found) != 1:
            raise InputError(
                f"{self.path} has {'more than one' if found else 'no'} column '{name}'. "
                f"Its columns: {some(filter(None, self.columns), 70)}."
            )
        return found[0]

    def find(self, name: str | None, usual: Iterable[str]) -> str | None:
        """The column `name` or, without a name, the first of the `usual` ones that is there."""
        name = name or next(iter(self.matching(usual)), None)
        return name and self.column(name)

    def take(self, rows: Sequence[int]) -> "Table":
        lines = [self.lines[row] for row in rows]
        return Table(self.path, self.columns, [self.rows[row] for row in rows], lines)


def read_table(
    path: Path,
    expect: Collection[str] = (),
    columns: Sequence[str] | None = None,
    named: Collection[str] = (),
) -> Table:
    """Read a table, which may be zipped. Blank rows and any title above the header are skipped.

    Args:
        expect: Column names by which to know the header, and the sheet of a workbook.
        columns: The column names of a file that has no header.
        named: Those that the user asked for, which count for more.
    """
    weights = {column_key(name): 1 for name in expect} | {column_key(name): 100 for name in named}
    name, content = _unpack(path)
    if name.lower().endswith((".xls", ".ods", ".numbers")):
        raise InputError(f"{path} is of a kind that is not read. Save it as .xlsx or CSV.")
    if name.lower().endswith((".xlsx", ".xlsm")):
        grid = _best_sheet(path, content, weights)
    else:
        grid = _parse_text(path, content)
    numbered = [(line, row) for line, row in enumerate(grid, 1) if any(row)]
    if columns is None and numbered:
        start = _header([row for _, row in numbered[:_TOP]], weights)[0]
        columns, numbered = numbered[start][1], numbered[start + 1 :]
        # TCGA's Biotab files have up to two more header rows, the last of which holds codes.
        codes = [n for n, (_, row) in enumerate(numbered[:2], 1) if row[0].startswith("CDE_ID:")]
        numbered = [
            (line, row) for line, row in numbered[max(codes, default=0) :] if row != columns
        ]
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
    return _decode(path, _unpack(path)[1])


def _unpack(path: Path) -> tuple[str, bytes]:
    """The name and the content of the file, or of the one inside it."""

    def read(file: IO[bytes] | gzip.GzipFile) -> bytes:
        content = bytearray()
        while block := file.read(1 << 22):
            content += block
            if len(content) > MAX_BYTES:
                raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
        return bytes(content)

    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                names = [n for n in archive.namelist() if re.search(r"(^|/)[^./][^/]*$", n)]
                if len(names) != 1:
                    raise InputError(f"{path} holds {len(names)} files. Unzip it, and name one.")
                with archive.open(names[0]) as member:
                    return names[0], read(member)
        gzipped = path.suffix.lower() == ".gz"
        with gzip.open(path) if gzipped else path.open("rb") as file:
            return path.stem if gzipped else path.name, read(file)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}.") from error


def _decode(path: Path, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.") from error


def _check_length(path: Path, rows: int) -> None:
    if rows > MAX_ROWS + _TOP:
        raise InputError(f"{path} has more rows than the limit of {MAX_ROWS:,}.")


def _header(rows: list[list[str]], weights: dict[str, int]) -> tuple[int, int]:
    """Which row is the header, and its score. cBioPortal's lies below four that start with #."""
    scores = [
        (
            sum(weights.get(key, 0) for key in set(map(column_key, row))),
            sum(map(bool, row)) > 1,
            not re.match(r"#\w", row[0]),
        )
        for row in rows
    ]
    best = max(scores, default=(0, False, False))
    return scores.index(best) if scores else 0, best[0]


# The parsers keep their last results, since a study asks for its tables once for each target.
@lru_cache(maxsize=3)
def _parse_text(path: Path, content: bytes) -> list[list[str]]:
    _check_length(path, max(content.count(b"\n"), content.count(b"\r")))
    text = _decode(path, content)

    def parse(separator: str, strict: bool) -> Iterable[list[str]]:
        lines = io.StringIO(text, newline=None)
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def regularity(separator: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in islice(parse(separator, False), _TOP) if row[1:])
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    try:
        return [list(map(clean, row)) for row in parse(max(",\t;", key=regularity), True)]
    except csv.Error as error:
        raise InputError(f"{path} is not a valid table ({error}). Check its quotes.") from error


def _best_sheet(path: Path, content: bytes, weights: dict[str, int]) -> list[list[str]]:
    """Sheets that fit equally well are one choice if they agree in all the expected columns."""
    tops = {t: list(filter(any, rows)) for t, rows in _parse_book(path, content, None).items()}
    scores = {title: _header(rows, weights)[1] for title, rows in tops.items() if rows}
    best = [title for title, score in scores.items() if score == max(scores.values())]
    sheets = [_parse_book(path, content, title)[title] for title in best]

    def expected_cells(sheet: list[list[str]]) -> list[list[list[str]]]:
        rows = list(filter(any, sheet))
        start = _header(rows[:_TOP], weights)[0]
        wanted = [n for n, name in enumerate(rows[start]) if column_key(name) in weights]
        return [[row[n : n + 1] for row in rows[start:]] for n in wanted or [0]]

    if any(expected_cells(sheet) != expected_cells(sheets[0]) for sheet in sheets[1:]):
        raise InputError(
            f"{path} has several sheets that could be meant: {some(best)}. "
            "Save the right one as a file of its own."
        )
    return sheets[0] if sheets else []


@lru_cache(maxsize=6)
def _parse_book(path: Path, content: bytes, title: str | None) -> dict[str, list[list[str]]]:
    """The sheet of that title or, with none, the top rows of every visible sheet."""
    import openpyxl

    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible" and title in (None, sheet.title):
                    sheet.reset_dimensions()  # some writers state a range that is too small
                    rows = islice(sheet.iter_rows(), 2 * MAX_ROWS if title else 3 * _TOP)
                    sheets[sheet.title] = [list(map(_cell, row)) for row in rows]
    except Exception as error:  # a damaged workbook fails in many ways
        raise InputError(f"{path} is not an Excel workbook ({error}). Save it again.") from error
    _check_length(path, sum(any(row) for rows in sheets.values() for row in rows))
    return sheets


def _cell(cell: Any) -> str:
    """What the spreadsheet shows: `7` and not `7.0`, or `007` if the cell is formatted so."""
    value = cell.value
    if type(value) in (int, float) and float(value).is_integer():
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(digits)
    return "" if value is None else clean(str(value))
