"""What a feature file says about how it was made, and whether other settings would remake it."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from milzoo.errors import InputError
from milzoo.layers.recipe import FULL_RESNET50
from milzoo.slides.settings import MIN_COLOUR, Preparation

FORMAT = 2
"""Raise this when the same slide and settings would give other tiles or features."""

_ADVICE = "Use the same settings, or name another folder with --to (for a suite, with --features)."


class UnreadableFeatures(InputError):
    """A feature file is damaged."""


class Provenance(NamedTuple):
    """Kept as JSON in the file's attribute `milzoo`.

    Attributes:
        settings: `Preparation.identity`.
        mpp, mpp_from: See `Tiling`.
        slide_bytes: The size of the slide's file, to notice another slide of the same name.
        encoder: The network and its `Recipe`, as they were used. Format 1 did not record them.
    """

    settings: dict[str, Any]
    precision: str
    mpp: float
    mpp_from: str
    slide_bytes: int
    format: int = FORMAT
    encoder: dict[str, Any] | None = None

    @classmethod
    def read(cls, path: Path) -> "Provenance | None":
        """`None` if another tool made the file."""
        try:
            with h5py.File(path, "r") as file:
                stated = json.loads(file.attrs.get("milzoo", "null"))
        except OSError as error:
            message = f"{path} cannot be read ({error}). Delete it to remake it."
            raise UnreadableFeatures(message) from error
        if stated is not None and stated["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer milzoo. Upgrade to use it.")
        return None if stated is None else cls(**stated)

    def dump(self) -> str:
        return json.dumps(self._asdict())


def check_provenance(path: Path, settings: Preparation) -> Provenance:
    """The provenance of the file at `path`, or an error unless `settings` would make the same."""
    made = Provenance.read(path)
    if made is None:
        raise InputError(f"{path} holds features from another tool. Name another folder.")
    then, now = made.settings, settings.identity()
    if made.format == 1:
        # It had no presets, no choice of normalisation and a fixed threshold for tissue.
        then = then | {"min_colour": MIN_COLOUR, "normalisation": now["normalisation"]}
        then["encoder"] = FULL_RESNET50 if then["encoder"] == "resnet50" else then["encoder"]
    pairs = {key: (then.get(key), value) for key, value in now.items()}
    if made.format > 1:
        pairs["format"] = made.format, FORMAT
    if settings.precision != "auto":
        pairs["precision"] = made.precision, settings.precision
    if changes := [f"{key} {old}, not {new}" for key, (old, new) in pairs.items() if old != new]:
        raise InputError(f"{path} was made with {'; '.join(changes)}. {_ADVICE}")
    if made.format == 1 and (fault := _fault_of_format_1(settings.model_dump_json())):
        raise InputError(
            f"{path} was made by an earlier milzoo with {fault}, so it is not what these settings "
            "give. Make the features again in another folder."
        )
    return made


@lru_cache
def _fault_of_format_1(settings_json: str) -> str | None:
    from milzoo.layers.timm_models import changed_since_format_1  # timm is slow to import

    given = Preparation.model_validate_json(settings_json)
    return changed_since_format_1(
        given.encoder, given.encoder_options, given.normalisation, given.tile
    )
