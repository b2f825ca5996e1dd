"""A column of numbers, as spreadsheets of any country write them."""

import math
import re
import unicodedata
from collections.abc import Sequence

from milzoo.errors import InputError
from milzoo.tasks.missing import is_missing
from milzoo.tasks.reading import NoLabel

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


def read_numbers(cells: Sequence[str], subject: str) -> list[float | NoLabel]:
    """The column as a whole tells which of `.` and `,` is its decimal mark."""
    texts = list(map(_tidied, cells))
    numeric = [text for text in texts if re.search(r"\d", text) and not is_missing(text)]
    if all(text.endswith("%") for text in numeric):
        texts = [text.removesuffix("%").strip() for text in texts]
    decimal = _decimal_mark([t for t in texts if re.fullmatch(r"[-+\d.,eE]+", t)], subject)
    return [
        NoLabel.MISSING if is_missing(cell) or cell.casefold() == "none" else _number(text, decimal)
        for cell, text in zip(cells, texts, strict=True)
    ]


def _tidied(cell: str) -> str:
    """Without spaces between thousands, and with `-5` for an accountant's `(5)` or `5-`."""
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    text = re.sub(r"(?<=\d)[ '\u2019](?=\d{3}\b)", "", text)
    return re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", text)


def _number(text: str, decimal: str) -> float | NoLabel:
    thousands = "," if decimal == "." else "."
    whole, mark, fraction = text.partition(decimal)
    if _GROUPED[thousands].fullmatch(whole):
        whole = whole.replace(thousands, "")
    plain = whole + "." * bool(mark) + fraction
    if _PLAIN.fullmatch(plain) and math.isfinite(number := float(plain)):
        return number
    return NoLabel.NOT_A_NUMBER


def _decimal_mark(texts: list[str], subject: str) -> str:
    proof: dict[str, str] = {}  # for each mark, a cell in which it must be the decimal one
    doubtful: dict[str, list[str]] = {".": [], ",": []}
    for text in texts:
        if not (marks := re.findall(r"[.,]", text)) or not re.search(r"\d", text):
            continue
        if not _GROUPED[last := marks[-1]].fullmatch(text):
            if marks.count(last) == 1:
                proof.setdefault(last, text)
        elif len(marks) > 1:
            proof.setdefault("," if last == "." else ".", text)
        else:
            doubtful[last].append(text)
    if len(proof) > 1:
        raise InputError(
            f"{subject} mixes decimal points and commas: '{proof['.']}' and '{proof[',']}'. "
            "Write all its numbers in one way."
        )
    if proof:
        return next(iter(proof))
    # 1.234 is a fraction, unless it stands among whole numbers that stop just short of 1000.
    digits = {len(text.lstrip("+-")) for text in texts if text.lstrip("+-").isdecimal()}
    hundreds = max(digits, default=0) == 3 and all(abs(float(t)) < 100 for t in doubtful["."])
    if unclear := doubtful[","] or (hundreds and doubtful["."]):
        raise InputError(
            f"{subject} holds '{unclear[0]}', where the mark could separate thousands or decimals. "
            "Write its numbers with no mark for thousands, and with a decimal point."
        )
    return "."
