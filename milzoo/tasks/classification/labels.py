"""From the labels as they were typed to classes in a definite order."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from milzoo.errors import InputError, counted, some
from milzoo.tasks.base import Labels, Task
from milzoo.tasks.classification import Classification
from milzoo.tasks.missing import is_missing
from milzoo.tasks.reading import LabelReader, NoLabel

_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]\d+)?")
_NEGATIVE = re.compile(
    r"normal|negative|neg|benign|no|false|0|none|absent|healthy|control|wild.?type|wt|-"
    r"|(no|not)[\W_].+|non.+|(normal|benign)[\W_].+|.+([\W_](negative|neg)|-)",
    re.IGNORECASE,
)
# Usual classes that are one letter apart.
_DISTINCT = re.compile(r"kir[cp]|p[ar]ad|b[lr]ca|[im][dl]c|ms[si]|msi.[hl]|.*lum(inal)?.?[ab]")


def class_name(label: str) -> str:
    """`1.0` is the class `1`: pandas writes it so as soon as a column has a blank."""
    if re.fullmatch(r"-?\d+(\.\d+|,0{1,2}|(\.\d+)?[eE]\+\d\d)", label) and _value(label) % 1 == 0:
        return str(int(_value(label)))
    return label


@dataclass(frozen=True)
class ClassReader(LabelReader):
    """What the user said about the classes.

    Attributes:
        asked_for: Whether the user said that the task is classification, so that numbers are
            classes however many there are.
    """

    classes: tuple[str, ...] | None = None
    ordered: bool = False
    positive: str | None = None
    negative: str | None = None
    asked_for: bool = False

    def read(self, *columns: Sequence[str]) -> list[Any]:
        names = {cell: class_name(cell) for cell in set(columns[0])}

        def label(name: str) -> str | NoLabel:
            if name in (self.classes or ()):
                return name
            if is_missing(name) and not (name == "-" and "+" in names):
                return NoLabel.MISSING
            return NoLabel.OTHER_CLASS if self.classes else name

        labels = {cell: label(name) for cell, name in names.items()}
        # Leaving out `luad` as another class than `LUAD` would lose slides that were asked for.
        others = [names[cell] for cell in labels if labels[cell] is NoLabel.OTHER_CLASS]
        for group in _spellings([*others, *(self.classes or ())]):
            if set(group) & set(others) and set(group) - set(others):
                raise InputError(
                    f"{self.subject('label')} and --classes spell a class in several ways: "
                    f"{some(map(repr, group))}. Spell it one way."
                )
        for absent, other in product(set(self.classes or ()) - set(labels.values()), others):
            if _is_typo(absent, other):
                raise InputError(
                    f"--classes has '{absent}', which no slide has. Did you mean '{other}'?"
                )
        return [labels[cell] for cell in columns[0]]

    def build(self, labels: Sequence[Any], notes: list[str]) -> tuple[Task, Labels]:
        counts = Counter(labels)
        classes = list(dict.fromkeys(self.classes or sorted(counts, key=_natural)))
        doubts = () if self.classes else self._doubts(classes, counts)
        if problems := [*doubts, *self._problems(classes, counts)]:
            raise InputError("\n".join(problems))
        if len(classes) == 2:
            if self.positive is not None:
                classes.sort(key=lambda name: name == self.positive)
            elif self.negative is not None:
                classes.sort(key=lambda name: name != self.negative)
            elif not self.classes and not all(map(_NUMBER.fullmatch, classes)):
                classes.sort(key=lambda name: not _NEGATIVE.fullmatch(name))
        if lone := [name for name in classes if counts[name] == 1]:
            notes.append(f"Classes with only one bag: {some(lone)}.")
        if absent := [name for name in classes if not counts[name]]:
            notes.append(f"Classes with no bag: {some(absent)}.")
        graded = re.search("grade|isup", self.columns["label"], re.IGNORECASE)
        task = Classification(
            target=self.columns["label"],
            classes=tuple(classes),
            negative_class=None if self.negative is None else classes.index(self.negative),
            ordered=self.ordered or (bool(graded) and all(name.isdecimal() for name in classes)),
        )
        numbers = {name: number for number, name in enumerate(classes)}
        return task, np.array([numbers[label] for label in labels], dtype=np.int64)

    def unseen(self, trained: Sequence[Any], tested: Sequence[Any]) -> list[str]:
        return sorted(set(tested) - set(trained))

    def _doubts(self, classes: list[str], counts: Counter[str]) -> Iterator[str]:
        """Signs that some value is no class. Listing the classes overrules them."""
        subject, bags = self.subject("label"), counted(counts.total(), "bag")
        words = [name for name in classes if not _NUMBER.fullmatch(name)]
        too_many = len(classes) > max(10, counts.total() / 2)
        if not words and (too_many or (not self.asked_for and _is_measurement(counts))):
            yield (
                f"{subject} holds {len(classes):,} different numbers for {bags} ({some(classes)}), "
                "so they are probably not classes. To predict the number, add --task regression. "
                "If they are classes, list them in --classes."
            )
        elif too_many:
            yield (
                f"{subject} holds {len(classes):,} values for {bags} ({some(classes)}), so they "
                "are not classes. Choose another with --label-column."
            )
        elif groups := _spellings(classes):
            for names in groups:
                yield (
                    f"{subject} spells a class in several ways: {some(map(repr, names))}. "
                    "Spell it one way or, if they do differ, list the classes in --classes."
                )
        elif words and len(classes) - len(words) > max(1, len(words)):
            yield (
                f"{subject} holds numbers, but also {some(map(repr, words))}. "
                "Correct that, or list the classes in order in --classes."
            )
        elif self.ordered and len(classes) > 2 and not all(map(_NUMBER.search, classes)):
            yield f"Give the order of the grades {some(classes)} with --classes."
        else:
            for (usual, many), (rare, few) in combinations(counts.most_common(), 2):
                close = few <= max(3, many / 10) and _is_typo(rare, usual)
                if few <= many / 2 and (close or (few <= 3 and _has_a_remark(rare, usual))):
                    yield (
                        f"{subject} has '{rare}' for {counted(few, 'bag')}, which looks like a "
                        f"typing error for '{usual}' ({many:,}). Correct it or, if it is a class, "
                        "list the classes in --classes."
                    )

    def _problems(self, classes: list[str], counts: Counter[str]) -> Iterator[str]:
        if len(counts) < 2:
            subject = self.subject("label")
            yield f"{subject} holds only the class {some(counts)}. Two or more are needed."
        for role, name in (("positive", self.positive), ("negative", self.negative)):
            if name is not None and name not in classes:
                yield f"The {role} class '{name}' is not one of {some(classes, 20)}."
        if self.positive is not None and self.positive == self.negative:
            yield f"'{self.positive}' cannot be both the positive and the negative class."
        if self.positive is not None and len(classes) > 2:
            yield f"--positive-class needs two classes, and there are {len(classes)}."


def _is_measurement(counts: Counter[str]) -> bool:
    """Classes that are numbers are few, or else they are counted off from 0 or 1."""
    values, rare = sorted(map(_value, counts)), min(counts.values()) < 3
    if values[0] in (0, 1) and all(value == values[0] + n for n, value in enumerate(values)):
        # Counts, such as of positive nodes, thin out towards the top.
        return len(values) > 10 and sum(count < 3 for count in counts.values()) > len(values) / 4
    return len(values) > 10 or (len(values) > 5 and (rare or any(value % 1 for value in values)))


def _is_typo(one: str, other: str) -> bool:
    """Whether one letter was added, lost or changed, or two were swapped."""
    one, other = sorted((one.casefold(), other.casefold()), key=len)
    if len(other) < 3 or (_DISTINCT.fullmatch(one) and _DISTINCT.fullmatch(other)):
        return False
    # Grades, stages and statuses differ in a number or a sign.
    level = r"\d+[a-d+]?|\b([ivx]+[a-d]?|[a-d])$|[-+<>]$|^[<>]"
    if re.sub(level, "", one) == re.sub(level, "", other) and re.search(level, one):
        return False
    at = next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))
    swapped = other[at : at + 2][::-1] + other[at + 2 :]
    return other[at + 1 :] in (one[at:], one[at + 1 :]) or one[at:] == swapped


def _has_a_remark(rare: str, usual: str) -> bool:
    """As in `LUAD (revised)`. But `non-tumour` is a class, and so is `HER2+`."""
    if len(usual) < 3 or (_NEGATIVE.fullmatch(rare) and not _NEGATIVE.fullmatch(usual)):
        return False
    return bool(re.search(rf"(?<!\w){re.escape(usual)}(?![\w+-])", rare, re.IGNORECASE))


def _spellings(names: Iterable[str]) -> list[list[str]]:
    """The groups of `names` that differ only in case, spacing, a last `.`, or `our` for `or`."""
    groups = defaultdict(list)
    for name in sorted(set(names)):
        plain = unicodedata.normalize("NFKC", name).casefold().replace("our", "or")
        groups[re.sub(r"[\s_]|(?<=[a-z])-(?=\w)|\.0*$", "", plain)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def _value(number: str) -> float:
    return float(number.replace(",", "."))


def _natural(name: str) -> tuple[float, list[str | int], str]:
    """Numbers by value, then text with `G2` before `G10`."""
    value = _value(name) if _NUMBER.fullmatch(name) else float("inf")
    pieces = re.split(r"(\d+)", name.casefold())
    return value, [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], name
