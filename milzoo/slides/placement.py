"""Finding the tiles of feature files on their slides again, to label them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from milzoo.data.cache import survey_files
from milzoo.data.cohort import Cohort
from milzoo.data.folder import FeatureFolder
from milzoo.data.load import Placement
from milzoo.data.packing import Packer
from milzoo.data.readers import read_slide
from milzoo.data.source import CohortSource
from milzoo.data.store import FeatureStore
from milzoo.data.survey import shaped
from milzoo.files import replacing
from milzoo.tasks.base import Indices

VERSION = 2
"""Raise this when the same tiles and annotations would give other marks."""

UNPLACED = "The features have no coordinates in level-0 pixels"
MISPLACED = "The tiles mostly miss what is annotated, so their coordinates are not level-0 x and y"

Marks: TypeAlias = dict[str, NDArray[Any]]


class Squares(NamedTuple):
    """Tiles in level-0 pixels: (tiles, 2) top-left corners, their side, and the grid's step."""

    corners: Indices
    side: float
    step: float


def squares(placement: Placement | None) -> Squares | None:
    """`None` for another unit: the file says so, or it has fractions (microns) or tiny steps."""
    if placement is None or not placement.in_pixels or placement.coords.dtype.kind == "f":
        return None
    if (side := placement.tile or placement.step or 0) < 16:
        return None
    corners = placement.coords.astype(np.int64) - int(side // 2) * placement.centred
    return Squares(corners, side, placement.step or side)


def mark_tiles(
    cohort: Cohort,
    source: CohortSource,
    cache: Path,
    annotations: object,
    mark: Callable[[str, Squares], Marks],
) -> Marks | None:
    """The arrays that `mark` gives for each slide, joined. `None` if the tiles cannot be placed.

    Args:
        annotations: JSON values that change when the answers of `mark` do. They key the cache.
    """
    folder = FeatureFolder(source.features, source.patches, source.encoder)
    found = {files.id: files for files in folder.slides}
    surveys = survey_files(cache, source.features, (found[bag] for bag in cohort.bags))
    steps, _ = Packer(surveys, lambda bag: read_slide(found[bag]), cache).steps(cohort.bags)
    if not steps:
        return None
    content = [VERSION, annotations, [(bag, found[bag].signature) for bag in cohort.bags]]
    path = cache / "marks" / f"{xxhash.xxh3_128_hexdigest(json.dumps(content).encode())}.npz"
    if not path.exists():
        marks = []
        for bag in cohort.bags:
            read = shaped(read_slide(found[bag]))
            assert read.coords is not None
            placement = Placement(read.coords, read.tile, steps[bag], read.centred, read.in_pixels)
            if not (tiles := squares(placement)):
                return None
            marks.append(mark(bag, tiles))
        joined: Any = {name: np.concatenate([each[name] for each in marks]) for name in marks[0]}
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **joined)
    with np.load(path, allow_pickle=False) as stored:
        return dict(stored)


class LabelledStore(FeatureStore):
    """Tile labels laid over a store, so that several tasks share one copy of the features."""

    def __init__(self, folder: Path, labels: NDArray[np.int16]):
        super().__init__(folder)
        self.tile_labels = labels
        self.digest = xxhash.xxh3_128_hexdigest(self.digest.encode() + labels.tobytes())

    def __reduce__(self) -> Any:
        return LabelledStore, (self.folder, self.tile_labels)


def tile_labels(shares: NDArray[Any], min_share: float) -> NDArray[np.int16]:
    """1 where more than `min_share` of a tile is positive, 0 where none is, and else -1."""
    return np.select([shares > min_share, shares == 0], [1, 0], -1).astype(np.int16)
