"""What a feature file says about how it was made, and whether other settings would remake it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from milzoo.errors import InputError
from milzoo.slides.settings import Preparation

FORMAT = 1
"""Raise this when the same slide and settings would give other tiles or features."""

_ADVICE = "Use the same settings, or name another folder with --to (for a suite, with --features)."


class Unreadable(InputError):
    """A feature file is damaged."""


class Provenance(NamedTuple):
    """Kept as JSON in the file's attribute `milzoo`.

    Attributes:
        settings: `Preparation.identity`.
        mpp, mpp_from: See `Tiling`.
        slide_bytes: The size of the slide's file, to notice another slide of the same name.
    """

    settings: dict[str, Any]
    precision: str
    mpp: float
    mpp_from: str
    slide_bytes: int
    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> "Provenance | None":
        """`None` if another tool made the file."""
        try:
            with h5py.File(path, "r") as file:
                stated = json.loads(file.attrs.get("milzoo", "null"))
        except OSError as error:
            raise Unreadable(f"{path} cannot be read ({error}). Delete it to remake it.") from error
        if stated is not None and stated["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer milzoo. Upgrade to use it.")
        return None if stated is None else cls(**stated)

    def dump(self) -> str:
        return json.dumps(self._asdict())


def checked(path: Path, settings: Preparation) -> Provenance:
    """The provenance of the file at `path`, or an error unless `settings` would make the same."""
    made = Provenance.read(path)
    if made is None:
        raise InputError(f"{path} holds features from another tool. Name another folder.")
    pairs = {key: (made.settings.get(key), value) for key, value in settings.identity().items()}
    pairs["format"] = made.format, FORMAT
    if settings.precision != "auto":
        pairs["precision"] = made.precision, settings.precision
    if changes := [f"{key} {was}, not {now}" for key, (was, now) in pairs.items() if was != now]:
        raise InputError(f"{path} was made with {'; '.join(changes)}. {_ADVICE}")
    return made
