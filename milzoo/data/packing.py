"""From surveyed slides to a store: one float type, one scale, and a bag's slides together."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from milzoo.data.cache import cached_store
from milzoo.data.draft import Draft
from milzoo.data.findings import Flaw, Unusable
from milzoo.data.grid import WORKING_PITCH, Step, resolve_steps, to_working_scale
from milzoo.data.slide_arrays import SlideArrays
from milzoo.data.store import FeatureStore, StoreView, Tiles
from milzoo.data.survey import Survey, shaped
from milzoo.data.threads import map_slides
from milzoo.data.values import mean_and_variance
from milzoo.errors import InputError, counted, some


@dataclass(frozen=True)
class Packer:
    """Slides that are ready to be stored.

    Attributes:
        read: Reads a slide again. Holding them all would take as much memory as the cohort.
        owner: See `cached_store`.
        own_pitch: The step in the slides' own units, if the user gave it.
        pitch: The step in the store. By default `own_pitch`, or else `WORKING_PITCH`.
        draft: Takes the place of `read`, if it holds the slides as the store needs them.
        changed: Whether a slide's files have changed since its survey began.
    """

    surveys: Mapping[str, Survey]
    read: Callable[[str], SlideArrays]
    cache: Path
    owner: object = None
    own_pitch: float | None = None
    pitch: float | None = None
    draft: Draft | None = None
    changed: Callable[[str], bool] = lambda slide: False

    def steps(self, slides: Sequence[str]) -> tuple[dict[str, float], str]:
        """Each slide's step in its own units; or none, and why not if there are coordinates."""
        facts = [self.surveys[slide] for slide in slides]
        if misfits := [f"{s} ({self.surveys[s].misfit})" for s in slides if self.surveys[s].misfit]:
            return {}, (
                f"the patches files do not fit the features of {counted(len(misfits), 'slide')}, "
                f"such as {misfits[0]}; name the right folder with --patches"
            )
        if bare := [slide for slide in slides if not self.surveys[slide].has_coords]:
            reason = f"they are missing for {counted(len(bare), 'slide')}: {some(bare)}"
            return {}, reason if len(bare) < len(slides) else ""
        if self.own_pitch:
            return dict.fromkeys(slides, self.own_pitch), ""
        steps = resolve_steps([Step(f.step, f.sure) for f in facts], [f.tiles for f in facts])
        if steps is None:
            return {}, "they lie on no grid; give the distance between neighbours with --pitch"
        return dict(zip(slides, steps, strict=True)), ""

    def store(self, bags: Sequence[Sequence[str]], steps: Mapping[str, float]) -> FeatureStore:
        """The store of `bags`, each a list of slides."""
        names = [slide for bag in bags for slide in bag]
        facts = [self.surveys[slide] for slide in names]
        dtype = np.float16 if all(f.half for f in facts) else np.float32
        labelled, pooled = any(f.has_labels for f in facts), len(facts) > len(bags)
        pitch = float(self.pitch or self.own_pitch or WORKING_PITCH)
        draft = self.draft if self.draft and self.draft.fit(names, dtype) else None

        def pack(bag: Sequence[str]) -> Tiles:
            slides = [self._arrays(slide, draft) for slide in bag]
            sizes = [len(slide.features) for slide in slides]
            coords = [
                to_working_scale(slide.coords, steps[name], pitch, on_grid=not self.own_pitch)
                for name, slide in zip(bag, slides, strict=True)
                if steps and slide.coords is not None
            ]
            features = _joined([slide.features.astype(dtype, copy=False) for slide in slides])
            return Tiles(
                features,
                _joined(coords) if coords else None,
                np.repeat(np.arange(len(bag)), sizes) if pooled else None,
                _joined([_tile_labels(slide) for slide in slides]) if labelled else None,
                mean_and_variance(features),
            )

        content = [
            [(f.digest, f.extras, f.half) for f in facts],
            list(map(len, bags)),
            [steps.get(slide) for slide in names],
            bool(self.own_pitch),
        ]
        size = sum(f.tiles * f.width for f in facts) * np.dtype(dtype).itemsize
        written = draft.features if draft else None
        with closing(map_slides(pack, bags, size, "Packing", "bags")) as packed:
            return cached_store(
                self.cache, self.owner, content, packed, pitch if steps else None, written
            )

    def view(
        self,
        bags: Sequence[tuple[str, ...]],
        steps: Mapping[str, float],
        every: Sequence[tuple[str, ...]],
        user: object,
    ) -> FeatureStore:
        """What `store` would give, but lying in the store of `every` bag, which others share.

        If that one groups or scales some slide in another way, the `user` gets a store of its own.
        """
        if bags == every:
            return self.store(bags, steps)
        slides = [slide for bag in bags for slide in bag]
        numbers = {bag: number for number, bag in enumerate(every)}
        all_steps = self.steps([slide for bag in every for slide in bag])[0]
        if numbers.keys() < {*every, *bags} or any(
            steps.get(s) != all_steps.get(s) for s in slides
        ):
            return replace(self, owner=[self.owner, user]).store(bags, steps)
        hidden = ["slides"] * (len(slides) == len(bags))
        hidden += ["labels"] * (not any(self.surveys[slide].has_labels for slide in slides))
        chosen = np.array([numbers[bag] for bag in bags], dtype=np.int32)
        return StoreView(self.store(every, all_steps).folder, chosen, hidden)

    def _arrays(self, slide: str, draft: Draft | None) -> SlideArrays:
        try:
            arrays = draft.read(slide) if draft else shaped(self.read(slide))
            if self.changed(slide):  # a store must not hold tiles that were never checked
                raise Unusable(Flaw.UNFINISHED)
            return arrays
        except Unusable as unusable:
            raise InputError(
                f"Slide {slide} changed while it was being read. Run again when it is complete."
            ) from unusable


def _joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _tile_labels(slide: SlideArrays) -> NDArray[Any]:
    return np.full(len(slide.features), -1) if slide.labels is None else slide.labels
