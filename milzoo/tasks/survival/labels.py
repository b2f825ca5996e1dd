"""A time and an outcome for each bag. Which value means that the event happened is never guessed.

The user says so, by naming an `event` column (1: it happened) or a `censoring` column (1: it did
not). The column's name and any words in it must agree with that.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from milzoo.errors import InputError, counted, some
from milzoo.tasks.base import Labels, Task
from milzoo.tasks.missing import is_missing
from milzoo.tasks.numbers import read_numbers
from milzoo.tasks.reading import LabelReader, NoLabel
from milzoo.tasks.survival import Survival

_FLAGS = {"event": "--event-column", "censoring": "--censored-column"}
_TRUE = re.compile(r"1([.,]0+)?|true|t|yes|y")
_FALSE = re.compile(r"0([.,]0+)?|false|f|no|n")
_EVENT = r"dead|deceased|died|death|event|progress(ion|ed)|recurr(ed|ence)|relapsed?"
_EVENT_WORD = re.compile(rf"({_EVENT})(/({_EVENT}))?|dead with tumou?r|uncensored")
_NO_EVENT_WORD = re.compile(
    rf"(alive|living)\b.*|censor(ed)?|lost to follow ?up|no ({_EVENT})|(disease|{_EVENT}) ?free"
)
_EVENT_NAME = re.compile(
    rf"\b({_EVENT}|events|uncensored|mortality)\b|^(os|dss|[dpr]f[is])( ?(status|ind))?$"
)
_CENSORING_NAME = re.compile(r"(?<!un)censor|\b(cens|cnsr|alive|living|survived)\b")


class SurvivalReader(LabelReader):
    """Its columns are `time`, and `event` or `censoring`."""

    about_patients = True

    def read(self, *columns: Sequence[str]) -> list[Any]:
        times = read_numbers(columns[0], self.subject("time"))
        events = self._events(columns[1])
        return [
            _label(time, events.get(cell)) for time, cell in zip(times, columns[1], strict=True)
        ]

    def build(self, labels: Sequence[Any], notes: list[str]) -> tuple[Task, Labels]:
        array = np.array(labels, dtype=np.float64)
        if not array[:, 1].any():
            raise InputError(
                f"{self.subject(self._role)} has no event in {counted(len(array), 'bag')}: all are "
                "censored, so there is nothing to learn. Check the column, and what its 1 means."
            )
        if len(set(array[:, 0])) < 2:
            raise InputError(f"{self.subject('time')} holds only the time {array[0, 0]:g}.")
        if set(array[:, 0]) == {0, 1}:
            raise InputError(f"{self.subject('time')} holds only 0 and 1, so these are not times.")
        if zeros := int(np.sum(array[:, 0] == 0)):
            notes.append(f"Kept {counted(zeros, 'bag')} with a time of 0.")
        return Survival(target=", ".join(filter(None, self.columns.values()))), array

    @property
    def _role(self) -> str:
        return "event" if "event" in self.columns else "censoring"

    def _events(self, cells: Sequence[str]) -> dict[str, bool]:
        """Whether each value that is not missing means that the event happened."""
        role, subject = self._role, self.subject(self._role)
        flag, other = _FLAGS[role], _FLAGS["censoring" if role == "event" else "event"]
        named = _role_by_name(self.columns[role])
        if named not in (None, role):
            meaning = "the event happened" if named == "event" else "the patient was censored"
            raise InputError(
                f"{subject} has a name which says that 1 means {meaning}, and {flag} says the "
                f"reverse. Give it as {other} or, if its name is misleading, rename it."
            )
        values = sorted(c for c in set(cells) if not is_missing(c) and c.casefold() != "none")
        events, unknown = {}, []
        for value in values:
            code, word = _code_and_word(value)
            if code is None and word is None:
                unknown.append(value)
                continue
            by_flag = None if code is None else code == (role == "event")
            # A bare word is believed, unless it shows that the column is no censoring column.
            misnamed = code is None and role == "censoring" and named is None
            if misnamed or (None not in (by_flag, word) and by_flag != word):
                raise InputError(
                    f"{subject} holds '{value}', which does not fit {flag}. Give it as {other}."
                )
            events[value] = bool(word if by_flag is None else by_flag)
        if unknown:
            raise InputError(
                f"{subject} holds {some(map(repr, dict.fromkeys(unknown + values)))}. It must hold "
                "0 and 1, False and True, or Alive and Dead. Other codes, such as 1 and 2, do not "
                "say which one is the event: recode them."
            )
        return events


def _label(time: float | NoLabel, event: bool | None) -> tuple[float, bool] | NoLabel:
    if isinstance(time, NoLabel):
        return time
    return (
        NoLabel.MISSING if event is None else NoLabel.NEGATIVE_TIME if time < 0 else (time, event)
    )


def _code_and_word(value: str) -> tuple[bool | None, bool | None]:
    """Of `1`, `Dead` or cBioPortal's `1:DECEASED`: whether the code is 1, and the word an event."""
    code, colon, word = value.casefold().partition(":")
    code, word = code.strip(), word if colon else code
    is_one = True if _TRUE.fullmatch(code) else False if _FALSE.fullmatch(code) else None
    return is_one, None if colon and is_one is None else _is_event(word)


def _is_event(word: str) -> bool | None:
    word = re.sub(r"[-_]", " ", word).strip()
    return (
        False if _NO_EVENT_WORD.fullmatch(word) else True if _EVENT_WORD.fullmatch(word) else None
    )


def _role_by_name(name: str) -> str | None:
    """A legend such as `(alive=0; dead=1)` has the last word."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    for pattern in (r"\b1 ?[=:] ?([a-z]+)", r"([a-z]+) ?= ?1\b"):
        if (legend := re.search(pattern, name)) and (event := _is_event(legend[1])) is not None:
            return "event" if event else "censoring"
    words = re.sub(r"[\W_]+", " ", name).strip()
    event, censoring = bool(_EVENT_NAME.search(words)), bool(_CENSORING_NAME.search(words))
    if censoring and re.search(r"(?<!un)censor|cens\b|cnsr", words):  # as in `death_censored`
        return "censoring"
    if event == censoring or re.search(r"\b(free|no|not)\b", words):
        return None
    return "event" if event else "censoring"
