"""How slides are cut and embedded: the options of `bench prepare` and of `[data.prepare]`."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from milzoo.data import columns
from milzoo.data.ids import RESPELT, near_misses, slide_id
from milzoo.data.table import read_table
from milzoo.errors import InputError, some
from milzoo.files import content_hash, stamp

FINEST, COARSEST = 0.1, 2.2
"""The microns per pixel that a scanner can have. A tenfold slip falls outside."""


class Preparation(BaseModel):
    """
    Attributes:
        encoder: A timm model: `resnet18.a1_in1k`, `hf-hub:OWNER/NAME` or `local-dir:FOLDER`.
        weights: A file of weights for that architecture, in place of the published ones.
        encoder_options: Keywords for `timm.create_model`, which some model cards prescribe.
        tile: The side of a tile, in pixels at `magnification`.
        overlap: The pixels that a tile shares with the next.
        min_tissue: The share of a tile that must be tissue.
        mpp: The microns per pixel of every slide that states none, or none that can be true.
        mpp_table: A table of slides and their `mpp`, which overrules what those slides state.
        precision: `auto` is bf16 where the device has it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    encoder: str = "resnet18.a1_in1k"
    weights: Path | None = None
    encoder_options: dict[str, Any] = {}
    tile: Annotated[int, Field(ge=16, le=4096)] = 224
    magnification: Annotated[float, Field(ge=1, le=100)] = 10.0
    overlap: Annotated[int, Field(ge=0)] = 0
    min_tissue: Annotated[float, Field(gt=0, le=1)] = 0.2
    mpp: Annotated[float, Field(ge=FINEST, le=COARSEST)] | None = None
    mpp_table: Path | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"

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
        """A row that just misses its slide would leave the wrong resolution in force."""
        listed = self._listed().keys()
        if misses := near_misses(sorted(listed - set(slides)), set(slides) - listed):
            raise InputError(f"In {self.mpp_table} and the slides, {some(misses)}. {RESPELT}.")

    def tiling(self) -> dict[str, Any]:
        """The settings that decide where the tiles lie on a slide of known resolution."""
        return self.model_dump(include={"tile", "magnification", "overlap", "min_tissue"})

    def identity(self) -> dict[str, Any]:
        """What all feature files of one folder share. Local weights count by their content."""
        name, files = self.encoder, [self.weights] if self.weights else []
        if name.startswith("local-dir:"):
            folder = Path(name.removeprefix("local-dir:")).resolve()
            name, files = folder.name, [*files, folder]
        weights = "".join(map(content_hash, files)) or "published"
        options = self.model_dump(mode="json", include={"encoder_options"})
        return {"encoder": name, "weights": weights} | options | self.tiling()

    def _listed(self) -> dict[str, float]:
        return _mpp_table(self.mpp_table, stamp(self.mpp_table)) if self.mpp_table else {}


@lru_cache
def _mpp_table(path: Path, _stamp: object) -> dict[str, float]:
    table = read_table(path, [*columns.SLIDE, "mpp"])
    slides = table[table.find(None, columns.SLIDE) or "slide_id"]
    listed: dict[str, float] = {}
    for line, slide, text in zip(table.lines, slides, table["mpp"], strict=True):
        if not text:
            continue
        if not (text.replace(".", "", 1).isdecimal() and FINEST <= float(text) <= COARSEST):
            raise InputError(
                f"{path}, row {line}: the mpp '{text}' is not a number from {FINEST} to {COARSEST}."
            )
        if listed.setdefault(slide_id(slide), float(text)) != float(text):
            raise InputError(f"{path} gives {slide} two values of mpp. Keep one.")
    return listed
