"""What is wrong with a cohort, gathered so that one error can tell all of it."""

from collections import defaultdict
from enum import Enum

from milzoo.errors import InputError, counted, some


class Flaw(Enum):
    """Why a slide cannot be used, and what mends it."""

    NO_FILE = "no feature file", "Extract the features, or correct the ids"
    MANY_FILES = "more than one feature file", "Point --features at the folder of one encoder"
    UNREADABLE = "a file that cannot be read", "Extract or copy the features again"
    UNFINISHED = "an unfinished feature file", "Delete it and extract the features again"
    EMPTY = "no tiles", "Check the tissue detection"
    SHAPE = "features that are not a (tiles, width) array", "Use tile features, not slide vectors"
    NOT_FINITE = "NaN or infinite features", "Extract them again, in float32"
    OVERFLOW = "features too large for float32", "Scale them down"
    WIDTH = "another feature width than the rest", "Use one encoder for all slides"
    ENCODER = "another encoder than the rest", "If it is the same one, name it with --encoder"
    COORDS = "coordinates that do not fit the tiles", "Give one finite x and y per tile"
    TILE_LABELS = "tile labels that do not fit the tiles", "Give one class number per tile"
    COPY = (
        "the same features as a slide of another patient",
        "That would leak between training and test: remove the copies, or give them one patient",
    )
    NO_LABEL = "no label", "Fill it in or, if that word is a class, list it in --classes"
    OTHER_CLASS = "a label that is not in --classes", "Correct the label or the list"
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
        errors: Problems that leaving slides out would not solve.
    """

    def __init__(self, drop: bool | None):
        self.drop = drop
        self.errors: list[str] = []
        self.notes: list[str] = []
        self.flawed: dict[str, Flaw] = {}
        self._details: dict[Flaw, dict[str, str]] = defaultdict(dict)

    def flag(self, slide: str, flaw: Flaw, detail: str = "") -> None:
        """Record a flaw. `detail` may hold paths: it goes into the error, never into a note."""
        self.flawed.setdefault(slide, flaw)
        self._details[flaw][slide] = detail

    def keeps(self, slide: str) -> bool:
        """Without `drop`, a flawed slide stays for the other checks, so that all are reported."""
        return not (self.drop and slide in self.flawed)

    def settle(self) -> None:
        """Raise every problem as one error, or else note what was left out."""
        flaws = {flaw: sorted(self._details[flaw].items()) for flaw in Flaw if self._details[flaw]}
        if self.errors or (flaws and not self.drop):
            lines = self.errors + [
                f"{counted(len(slides), 'slide')} with {flaw.what}: "
                f"{some(f'{slide} ({detail})' if detail else slide for slide, detail in slides)}. "
                f"{flaw.advice}."
                for flaw, slides in flaws.items()
            ]
            if len(lines) > 1:
                heading = f"The cohort has {len(lines)} problems."
                lines = [heading, *(f"- {line}" for line in lines)]
            if flaws and self.drop is False:
                lines.append(f"To go on without {counted(len(self.flawed), 'slide')}, add --drop.")
            raise InputError("\n".join(lines))
        self.notes += [
            f"Left out {counted(len(slides), 'slide')} with {flaw.what}: "
            f"{some((slide for slide, _ in slides), 20)}."
            for flaw, slides in flaws.items()
        ]
