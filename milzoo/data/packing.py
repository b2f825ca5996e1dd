"""From surveyed slides to a store: one float type, one scale, and a bag's slides together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from milzoo.data.cache import cached_store
from milzoo.data.findings import Unusable
from milzoo.data.grid import WORKING_PITCH, Step, resolve_steps, to_working_scale
from milzoo.data.readers import SlideArrays
from milzoo.data.store import FeatureStore, Tiles
from milzoo.data.survey import Survey, shaped
from milzoo.errors import InputError, counted, some


@dataclass(frozen=True)
class Packer:
    """Slides that are ready to be stored.

    Attributes:
        read: Reads a slide again. Holding them all would take as much memory as the cohort.
        owner: See `cached_store`.
        own_pitch: The step in the slides' own units, if the user gave it.
        pitch: The step in the store. By default `own_pitch`, or else `WORKING_PITCH`.
    """

    surveys: Mapping[str, Survey]
    read: Callable[[str], SlideArrays]
    cache: Path
    owner: object = None
    own_pitch: float | None = None
    pitch: float | None = None

    def steps(self, slides: Sequence[str]) -> tuple[dict[str, float], list[str]]:
        """Each slide's step in its own units; or none, with a note if there is a reason to give."""
        facts = [self.surveys[slide] for slide in slides]
        if bare := [slide for slide in slides if not self.surveys[slide].has_coords]:
            note = (
                f"Coordinates are not used, because they are missing for "
                f"{counted(len(bare), 'slide')}: {some(bare)}."
            )
            return {}, [note] if len(bare) < len(slides) else []
        if self.own_pitch:
            return dict.fromkeys(slides, self.own_pitch), []
        steps = resolve_steps([Step(f.step, f.sure) for f in facts], [f.tiles for f in facts])
        if steps is None:
            return {}, ["Coordinates are not used: they lie on no grid, and no --pitch was given."]
        return dict(zip(slides, steps, strict=True)), []

    def store(self, bags: Sequence[Sequence[str]], steps: Mapping[str, float]) -> FeatureStore:
        """The store of `bags`, each a list of slides."""
        facts = [self.surveys[slide] for bag in bags for slide in bag]
        dtype = np.float16 if all(f.half for f in facts) else np.float32
        labelled, pooled = any(f.has_labels for f in facts), len(facts) > len(bags)
        pitch = float(self.pitch or self.own_pitch or WORKING_PITCH)

        def pack(bag: Sequence[str]) -> Tiles:
            slides = [self._read_again(slide) for slide in bag]
            sizes = [len(slide.features) for slide in slides]
            coords = [
                to_working_scale(slide.coords, steps[name], pitch, on_grid=not self.own_pitch)
                for name, slide in zip(bag, slides, strict=True)
                if steps and slide.coords is not None
            ]
            return Tiles(
                _joined([slide.features.astype(dtype, copy=False) for slide in slides]),
                _joined(coords) if coords else None,
                np.repeat(np.arange(len(bag)), sizes) if pooled else None,
                _joined([_tile_labels(slide) for slide in slides]) if labelled else None,
            )

        content = [
            [(f.digest, f.extras, f.half) for f in facts],
            list(map(len, bags)),
            [steps.get(slide) for bag in bags for slide in bag],
            bool(self.own_pitch),
        ]
        return cached_store(
            self.cache, self.owner, content, map(pack, bags), pitch if steps else None
        )

    def _read_again(self, slide: str) -> SlideArrays:
        try:
            return shaped(self.read(slide))
        except Unusable as unusable:
            raise InputError(
                f"Slide {slide} changed while it was being read. Run again when it is complete."
            ) from unusable


def _joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _tile_labels(slide: SlideArrays) -> NDArray[Any]:
    return np.full(len(slide.features), -1) if slide.labels is None else slide.labels
