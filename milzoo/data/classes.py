"""From the labels as they were typed to classes in a definite order."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from milzoo.errors import counted, some

_MISSING = re.compile(r"|n/?a|<na>|nan|null|\?|-|#[a-z/0]+[!?]?", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_NEGATIVE = re.compile(
    r"normal|negative|neg|benign|no|false|0|none|absent|healthy|control|wild.?type|wt"
    r"|(no|not)[\W_].+|non.+|(normal|benign)[\W_].+|.+([\W_](negative|neg)|-)",
    re.IGNORECASE,
)


def class_name(label: str) -> str:
    """`1.0` is the class `1`: pandas writes it so as soon as a column has a blank."""
    if re.fullmatch(r"-?\d+(\.\d+|(\.\d+)?[eE]\+\d\d)", label) and float(label).is_integer():
        return str(int(float(label)))
    return label


@dataclass(frozen=True)
class ClassOptions:
    """What the user said about the classes, and the name of the column that holds them."""

    classes: tuple[str, ...] | None = None
    ordered: bool = False
    positive: str | None = None
    negative: str | None = None
    column: str = ""

    def is_missing(self, label: str) -> bool:
        return bool(_MISSING.fullmatch(label)) and label not in (self.classes or ())

    def is_ordered(self, classes: Iterable[str]) -> bool:
        graded = re.search("grade|isup", self.column, re.IGNORECASE)
        return self.ordered or (bool(graded) and all(name.isdecimal() for name in classes))

    def order(self, labels: list[str], errors: list[str]) -> tuple[str, ...]:
        """The classes, with the positive one of two last. Adds what is wrong to `errors`."""
        present = sorted(set(labels), key=_natural)
        classes = list(dict.fromkeys(self.classes or present))
        where = f"Column '{self.column}'" if self.column else "The list of labels"
        if not self.classes:
            errors += [
                f"{where} spells a class in several ways: {some(map(repr, names))}. "
                "Spell it one way or, if they do differ, list the classes in --classes."
                for names in spellings(present)
            ]
            words = [name for name in present if not _NUMBER.fullmatch(name)]
            if words and len(present) - len(words) > max(1, len(words)):
                errors.append(
                    f"{where} holds numbers, but also {some(map(repr, words))}. "
                    "Correct that, or list the classes in order in --classes."
                )
            elif self.ordered and len(classes) > 2 and not all(map(_NUMBER.search, classes)):
                errors.append(f"Give the order of the grades {some(classes)} with --classes.")
        if len(present) < 2:
            errors.append(f"{where} holds only the class {some(present)}. Two or more are needed.")
        elif not self.classes and len(present) > max(10, len(labels) / 2):
            errors.append(
                f"{where} holds {len(present):,} values for {counted(len(labels), 'slide')} "
                f"({some(present)}), so they are not classes. Choose another with --label-column."
            )
        for role, name in (("positive", self.positive), ("negative", self.negative)):
            if name is not None and name not in classes:
                errors.append(f"The {role} class '{name}' is not one of {some(classes, 20)}.")
        if self.positive is not None and self.positive == self.negative:
            errors.append(f"'{self.positive}' cannot be both the positive and the negative class.")
        if self.positive is not None and len(classes) > 2:
            errors.append(f"--positive-class needs two classes, and there are {len(classes)}.")
        if len(classes) == 2:
            if self.positive is not None:
                classes.sort(key=lambda name: name == self.positive)
            elif self.negative is not None:
                classes.sort(key=lambda name: name != self.negative)
            elif not self.classes and not all(map(_NUMBER.fullmatch, classes)):
                classes.sort(key=lambda name: not _NEGATIVE.fullmatch(name))
        return tuple(classes)


def spellings(names: Iterable[str]) -> list[list[str]]:
    """The groups of `names` that differ only in case, spaces, or a trailing `.` or `.0`."""
    groups = defaultdict(list)
    for name in sorted(set(names)):
        groups[re.sub(r"\s|\.0*$", "", unicodedata.normalize("NFKC", name).casefold())].append(name)
    return [group for group in groups.values() if len(group) > 1]


def _natural(name: str) -> tuple[float, list[str | int], str]:
    """Numbers by value, then text with `G2` before `G10`."""
    value = float(name) if _NUMBER.fullmatch(name) else float("inf")
    pieces = re.split(r"(\d+)", name.casefold())
    return value, [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], name
