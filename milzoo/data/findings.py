"""What is wrong with a cohort, gathered so that one error can tell all of it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

import xxhash

from milzoo.errors import InputError, counted, some
from milzoo.files import write_file

_SHOWN = 5  # slides that a message names for each cause


class Flaw(Enum):
    """Why a slide cannot be used, and what mends it."""

    NO_FILE = "no feature file", "Extract the features, or correct the ids"
    MANY_FILES = "more than one feature file", "Point --features at the folder of one encoder"
    UNREADABLE = "a file that cannot be read", "Extract or copy the features again"
    UNFINISHED = "an unfinished feature file", "Delete it and extract the features again"
    TOO_LARGE = "an array beyond the size limit", "The file is probably damaged: extract it again"
    EMPTY = "no tiles", "Check the tissue detection"
    SHAPE = "features that are not a (tiles, width) array", "Use tile features, not slide vectors"
    NOT_FINITE = "NaN or infinite features", "Extract them again, in float32"
    OVERFLOW = "features too large for float32", "Scale them down"
    WIDTH = "another feature width than the rest", "Use one encoder for all slides"
    ENCODER = "another encoder than the rest", "If it is the same one, name it with --encoder"
    MAGNIFICATION = "another magnification than the rest", "Extract all features at one"
    COORDS = "coordinates that do not fit the tiles", "Give one finite x and y per tile"
    TILE_LABELS = "tile labels that do not fit the tiles", "Give one class number per tile"
    COPY = (
        "the same features as a slide of another patient",
        "That would leak between training and test: remove the copies, or give them one patient",
    )
    NO_LABEL = (
        "no label",
        "Fill in what is missing, or add --skip-unlabelled. If such a word is a class, list it in "
        "--classes",
    )
    NOT_A_NUMBER = "a label or time that is not a number", "Write it as a plain number"
    NEGATIVE_TIME = "a negative time", "Times count from diagnosis or another start: correct it"
    NO_PATIENT = "no patient", "Fill it in"
    NO_SITE = "no site", "Fill it in"
    ROWS_DISAGREE = "rows that disagree", "Keep one row per slide"
    PATIENT_LABELS = (
        "another label than a slide of the same patient",
        "A patient's bag needs one label: correct them, or use --bag slide",
    )

    def __init__(self, what: str, advice: str):
        self.what = what
        self.advice = advice


class Unusable(Exception):
    """Raised while reading a slide, to be recorded in the findings."""

    def __init__(self, flaw: Flaw, detail: str = ""):
        super().__init__(flaw, detail)
        self.flaw = flaw
        self.detail = detail


class Findings:
    """The problems of a cohort, and the notes for its leaderboard.

    Attributes:
        drop: Whether flawed slides are left out. `None` where there is no such option to offer.
        cache: Where to write a list of slides that is too long for the error.
        errors: Problems that leaving slides out would not solve.
        skipped: The slides that are left out through no fault of theirs, with the reason.
    """

    def __init__(self, drop: bool | None, cache: Path):
        self.drop = drop
        self.cache = cache
        self.errors: list[str] = []
        self.notes: list[str] = []
        self.flawed: dict[str, Flaw] = {}
        self.skipped: dict[str, str] = {}
        self._details: dict[Flaw, dict[str, str]] = defaultdict(dict)

    def flag(self, slide: str, flaw: Flaw, detail: str = "") -> None:
        """Record a flaw. `detail` may hold paths: it goes into the error, never into a note."""
        if slide not in self.skipped:
            self.flawed.setdefault(slide, flaw)
            self._details[flaw][slide] = detail

    def skip(self, slides: Iterable[str], reason: str, note: bool = True) -> None:
        """Leave out and count slides, whatever their flaws. `reason` follows "3 slides"."""
        new = set(slides).difference(self.skipped)
        for slide in new:
            self.skipped[slide] = re.sub(r"^(with|of) ", "", reason)
            if self.flawed.pop(slide, None):
                for details in self._details.values():
                    details.pop(slide, None)
        if new and note:
            self.notes.append(f"Left out {counted(len(new), 'slide')} {reason}.")

    def keeps(self, slide: str) -> bool:
        """Without `drop`, a flawed slide stays for the other checks, so that all are reported."""
        return slide not in self.skipped and not (self.drop and slide in self.flawed)

    @property
    def left_out(self) -> tuple[tuple[str, str], ...]:
        flawed = {slide: flaw.what for slide, flaw in self.flawed.items()}
        return tuple(sorted((self.skipped | flawed).items()))

    def settle(self) -> None:
        """Raise every problem as one error, or else note the flawed slides that were left out."""
        flaws = {flaw: sorted(self._details[flaw].items()) for flaw in Flaw if self._details[flaw]}
        if self.errors or (flaws and not self.drop):
            raise InputError(self._report(flaws))
        self.notes += [
            f"Left out {counted(len(slides), 'slide')} with {flaw.what}: "
            f"{some((slide for slide, _ in slides), _SHOWN)}."
            for flaw, slides in flaws.items()
        ]

    def _report(self, flaws: dict[Flaw, list[tuple[str, str]]]) -> str:
        named = {
            flaw: [f"{slide} ({detail})" if detail else slide for slide, detail in slides]
            for flaw, slides in flaws.items()
        }
        lines = self.errors + [
            f"{counted(len(slides), 'slide')} with {flaw.what}: {some(slides, _SHOWN)}. "
            f"{flaw.advice}."
            for flaw, slides in named.items()
        ]
        if len(lines) > 1:
            lines = [f"The cohort has {len(lines)} problems.", *(f"- {line}" for line in lines)]
        if any(len(slides) > _SHOWN for slides in named.values()):
            lines.append(self._full_list(named))
        if flaws and self.drop is False:
            lines.append(f"To go on without {counted(len(self.flawed), 'slide')}, add --drop.")
        return "\n".join(lines)

    def _full_list(self, named: dict[Flaw, list[str]]) -> str:
        text = "".join(f"{flaw.what}: {slide}\n" for flaw in named for slide in named[flaw])
        name = xxhash.xxh32_hexdigest(text.encode(errors="replace"))
        path = self.cache / "problems" / f"{name}.txt"
        try:
            write_file(path, text.encode(errors="replace"))
        except OSError as error:
            return f"The full list cannot be written to {path}: {error.strerror}."
        return f"Every one of these slides is listed in {path}"
