"""Checking slides one at a time, and keeping the few facts that planning a store needs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash
from numpy.typing import NDArray

from milzoo.data.findings import Findings, Flaw, Unusable
from milzoo.data.grid import measure_step
from milzoo.data.made_with import encoder_key
from milzoo.data.slide_arrays import SlideArrays
from milzoo.data.values import float32_blocks
from milzoo.errors import counted

_Value = TypeVar("_Value")


class Survey(NamedTuple):
    """The facts about one slide, in types that JSON keeps.

    Attributes:
        flaw: The name of the `Flaw` that makes it unusable, with `detail`; else empty.
        half: Whether the features are float16.
        digest: A hash of the features' values. `extras` is one of coordinates and tile labels.
        step, sure: See `grid.Step`.
        encoder, stated, misfit: See `SlideArrays`.
    """

    flaw: str = ""
    detail: str = ""
    tiles: int = 0
    width: int = 0
    half: bool = False
    digest: str = ""
    extras: str = ""
    has_coords: bool = False
    has_labels: bool = False
    step: float | None = None
    sure: bool = False
    encoder: str | None = None
    stated: Mapping[str, str] = {}
    misfit: str = ""


class CommonFeatures(NamedTuple):
    """What the features of a cohort's slides have in common. See `Cohort`."""

    width: int
    encoder: str | None
    made_with: dict[str, str]


def survey(read: Callable[[], SlideArrays]) -> tuple[Survey, SlideArrays | None]:
    """The facts about a slide and, if it is sound, its arrays with float16 or float32 features."""
    try:
        slide = shaped(read())
        half = slide.features.dtype.char == "e"
        with np.errstate(over="ignore"):
            values = slide.features.astype(np.float16 if half else np.float32, copy=False)
        digest = xxhash.xxh3_128(f"float32{values.shape}".encode())
        for block in float32_blocks(values):
            if not np.isfinite(block).all():
                raise _not_finite(slide.features, values)
            digest.update(block.data)
    except Unusable as unusable:
        return Survey(unusable.flaw.name, unusable.detail), None
    stated = slide.tile * (1 - slide.overlap) if slide.tile and slide.overlap < 1 else None
    step, sure = (None, False) if slide.coords is None else measure_step(slide.coords, stated)
    facts = Survey(
        tiles=values.shape[0],
        width=values.shape[1],
        half=half,
        digest=digest.hexdigest(),
        extras=_digest(slide.coords) + _digest(slide.labels),
        has_coords=slide.coords is not None,
        has_labels=slide.labels is not None,
        step=step,
        sure=sure,
        encoder=slide.encoder,
        stated=slide.stated,
        misfit=slide.misfit,
    )
    return facts, replace(slide, features=values)


def shaped(slide: SlideArrays) -> SlideArrays:
    """`slide` with (tiles, width) features, (tiles, 2) coordinates and (tiles,) labels."""
    features, coords, labels = slide.features, slide.coords, slide.labels
    if features.ndim == 3 and len(features) == 1:  # saved as a batch of one
        features = features[0]
        coords = coords[0] if coords is not None and coords.ndim == 3 else coords
    if features.shape[:1] == (0,):
        raise Unusable(Flaw.EMPTY)
    if features.ndim != 2 or not features.size or features.dtype.kind not in "fiub":
        raise Unusable(Flaw.SHAPE, f"{features.dtype} of shape {features.shape}")
    tiles = counted(len(features), "tile")
    if coords is not None:
        if coords.shape != (len(features), 2):
            raise Unusable(Flaw.COORDS, f"{tiles}, coordinates of shape {coords.shape}")
        if coords.dtype.kind not in "fiu" or not np.isfinite(coords).all():
            raise Unusable(Flaw.COORDS, "not all are finite numbers")
    if labels is not None:
        if labels.shape not in ((len(features),), (len(features), 1)):
            raise Unusable(Flaw.TILE_LABELS, f"{tiles}, labels of shape {labels.shape}")
        labels = labels.reshape(-1)
        if labels.dtype.kind not in "fiub" or not all(
            -1 <= label < 2**15 and label == int(label) for label in np.unique(labels).tolist()
        ):
            raise Unusable(Flaw.TILE_LABELS, "not all are whole numbers from -1 up")
    return replace(slide, features=features, coords=coords, labels=labels)


def compare_slides(
    surveys: Mapping[str, Survey], names: Mapping[str, str], encoder: str | None, findings: Findings
) -> CommonFeatures:
    """Flag each slide that is flawed or unlike the rest.

    Args:
        names: Each slide's file, for messages.
        encoder: The encoder according to the user, which overrules the files.
    """

    def flag(slide: str, flaw: Flaw, detail: str) -> None:
        findings.flag(slide, flaw, ": ".join(filter(None, [names.get(slide), detail])))

    sound = [facts for _, facts in sorted(surveys.items()) if not facts.flaw]
    width = _commonest(facts.width for facts in sound) or 0
    sound = [facts for facts in sound if facts.width == width]
    key = _commonest(encoder_key(facts.encoder) for facts in sound if facts.encoder)
    usual = _commonest(f.encoder for f in sound if f.encoder and encoder_key(f.encoder) == key)
    power = _commonest(f.stated["magnification"] for f in sound if "magnification" in f.stated)
    weights = _commonest(f.stated["weights"] for f in sound if "weights" in f.stated)
    stated = defaultdict(set)
    for slide, facts in surveys.items():
        if facts.flaw:
            flag(slide, Flaw[facts.flaw], facts.detail)
        elif facts.width != width:
            flag(slide, Flaw.WIDTH, f"{facts.width}, not {width}")
        elif not encoder and facts.encoder and encoder_key(facts.encoder) != key:
            flag(slide, Flaw.ENCODER, f"{facts.encoder}, not {usual}")
        elif not encoder and facts.stated.get("weights", weights) != weights:
            flag(slide, Flaw.ENCODER, "other weights")
        elif facts.stated.get("magnification", power) != power:
            flag(slide, Flaw.MAGNIFICATION, f"{facts.stated['magnification']}, not {power}")
        else:
            for what, value in facts.stated.items():
                stated[what].add(value)
    made_with = {what: " and ".join(sorted(values)) for what, values in sorted(stated.items())}
    findings.notes += [
        f"The feature files differ in their {what}: {text}."
        for what, text in made_with.items()
        if len(stated[what]) > 1
    ]
    return CommonFeatures(width, encoder or usual, ({"encoder": key} if key else {}) | made_with)


def _commonest(values: Iterable[_Value]) -> _Value | None:
    counts = Counter(values)
    return max(counts, key=counts.__getitem__, default=None)


def _not_finite(features: NDArray[Any], values: NDArray[Any]) -> Unusable:
    """`values` are the `features` as they would be stored."""
    flaw, culprit = Flaw.NOT_FINITE, features
    if np.isfinite(features).all():
        flaw, culprit = Flaw.OVERFLOW, values
    rows = np.count_nonzero(~np.isfinite(culprit).all(1))
    return Unusable(flaw, f"{rows:,} of {counted(len(values), 'row')}")


def _digest(array: NDArray[Any] | None) -> str:
    if array is None:
        return "-"
    digest = xxhash.xxh3_128(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
