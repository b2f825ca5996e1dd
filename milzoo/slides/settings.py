"""How slides are cut and embedded: the options of `bench prepare` and of `[data.prepare]`."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from milzoo.data import columns
from milzoo.data.ids import RESPELT, near_misses, slide_id
from milzoo.data.table import read_table
from milzoo.errors import InputError, some
from milzoo.files import content_hash, stamp
from milzoo.layers.recipe import CLAM_RESNET50, NORMALISATIONS, PRESETS

FINEST, COARSEST = 0.1, 2.2
"""The microns per pixel that a scanner can have. A value that is ten times off falls outside."""

MIN_COLOUR = 14

_NORMALISATION_FORMS = "imagenet, half, or three means and three standard deviations from 0 to 1"


def resolution_fault(mpp: float) -> str | None:
    if mpp > COARSEST:
        return f"too coarse for a whole slide, which has at most {COARSEST}"
    return f"finer than any scanner, which has at least {FINEST}" if mpp < FINEST else None


def _from_preset(key: str, otherwise: float) -> Callable[[dict[str, Any]], Any]:
    return lambda given: getattr(PRESETS.get(given.get("encoder", "")), key, otherwise)


class Preparation(BaseModel):
    """
    Attributes:
        encoder: A preset such as `uni`, a timm name, `hf-hub:OWNER/NAME` or `local-dir:FOLDER`.
        weights: A file of weights for that architecture, in place of the published ones.
        encoder_options: Keywords for the network, which some model cards prescribe.
        normalisation: `imagenet`, `half`, or three means and three standard deviations.
        tile: The side of a tile, in pixels at `magnification`. A preset has defaults for both.
        overlap: The pixels that a tile shares with the next.
        min_tissue: The share of a tile that must be tissue.
        min_colour: How far the colour of tissue is from grey, at least, in levels of 255.
        mpp: The microns per pixel of every slide that states none, or none that can be true.
        mpp_table: A table of slides and their `mpp`, which overrules what those slides state.
        precision: `auto` is bf16 where the device has it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    encoder: str = "resnet18.a1_in1k"
    weights: Path | None = None
    encoder_options: dict[str, Any] = {}
    normalisation: tuple[float, ...] | None = None
    tile: int = Field(default_factory=_from_preset("tile", 224), ge=16, le=4096)
    magnification: float = Field(default_factory=_from_preset("magnification", 10.0), ge=1, le=100)
    overlap: Annotated[int, Field(ge=0)] = 0
    min_tissue: Annotated[float, Field(gt=0, le=1)] = 0.2
    min_colour: Annotated[int, Field(ge=1, le=100)] = MIN_COLOUR
    mpp: float | None = None
    mpp_table: Path | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @field_validator("encoder")
    @classmethod
    def _one_name(cls, encoder: str) -> str:
        return "resnet50" if encoder == CLAM_RESNET50 else encoder

    @field_validator("normalisation", mode="before")
    @classmethod
    def _as_numbers(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        return NORMALISATIONS.get(given.lower()) or re.findall(r"[^\s,()\[\]]+", given)

    @field_validator("normalisation")
    @classmethod
    def _six_numbers(cls, given: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if given is None or (
            len(given) == 6 and 0 <= min(given) <= max(given) <= 1 and all(given[3:])
        ):
            return given
        raise ValueError(f"write {_NORMALISATION_FORMS}")

    @field_validator("mpp")
    @classmethod
    def _of_a_scanner(cls, mpp: float | None) -> float | None:
        if mpp is not None and (fault := resolution_fault(mpp)):
            raise ValueError(f"{mpp:g} microns per pixel is {fault}")
        return mpp

    @field_validator("overlap")
    @classmethod
    def _leaves_a_step(cls, overlap: int, info: ValidationInfo) -> int:
        if overlap >= info.data.get("tile", overlap + 1):
            raise ValueError("the overlap must be less than the tile")
        return overlap

    def listed_mpp(self, slide: str) -> float | None:
        """What `mpp_table` says of a slide."""
        return self._listed().get(slide)

    def check_mpp_table(self, slides: Collection[str]) -> None:
        """Refuse an id that is spelt almost like a slide's, since its row would be ignored."""
        listed = self._listed().keys()
        if misses := near_misses(sorted(listed - set(slides)), set(slides) - listed):
            raise InputError(f"In {self.mpp_table} and the slides, {some(misses)}. {RESPELT}.")

    def tiling(self) -> dict[str, Any]:
        """The settings that decide where the tiles lie on a slide of known resolution."""
        keys = {"tile", "magnification", "overlap", "min_tissue", "min_colour"}
        return self.model_dump(include=keys)

    def identity(self) -> dict[str, Any]:
        """What all feature files of one folder share. Local weights count by their content."""
        if self.weights and not self.normalisation and not _settles_normalisation(self.encoder):
            raise InputError(
                f"The name {self.encoder} does not tell how {self.weights.name} was trained to see "
                "colours. Name a preset as the encoder, or give --normalisation (in a suite, "
                f"data.prepare.normalisation): {_NORMALISATION_FORMS}."
            )
        name, files = self.encoder, [self.weights] if self.weights else []
        if name.startswith("local-dir:"):
            folder = Path(name.removeprefix("local-dir:")).resolve()
            name, files = folder.name, [*files, folder]
        weights = "".join(map(content_hash, files)) or "published"
        options = self.model_dump(mode="json", include={"encoder_options", "normalisation"})
        return {"encoder": name, "weights": weights} | options | self.tiling()

    def _listed(self) -> dict[str, float]:
        return _mpp_table(self.mpp_table, stamp(self.mpp_table)) if self.mpp_table else {}


def _settles_normalisation(encoder: str) -> bool:
    """A timm name is only an architecture, which many encoders share. Its `test_` toys are not."""
    return encoder in PRESETS or ":" in encoder or encoder.startswith("test_")


@lru_cache
def _mpp_table(path: Path, _stamp: object) -> dict[str, float]:
    table = read_table(path, [*columns.SLIDE, "mpp"])
    slides = table[table.find(None, columns.SLIDE) or "slide_id"]
    listed: dict[str, float] = {}
    for line, slide, text in zip(table.lines, slides, table["mpp"], strict=True):
        if not text:
            continue
        is_number = text.replace(".", "", 1).isdecimal()
        if fault := resolution_fault(float(text)) if is_number else "not a number":
            raise InputError(f"{path}, row {line}: the mpp '{text}' is {fault}.")
        if listed.setdefault(slide_id(slide), float(text)) != float(text):
            raise InputError(f"{path} gives {slide} two values of mpp. Keep one.")
    return listed
