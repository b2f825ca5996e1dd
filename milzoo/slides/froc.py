"""The lesion FROC of the CAMELYON16 challenge (Ehteshami Bejnordi et al., JAMA 2017)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from milzoo.data.store import FeatureStore
from milzoo.tasks.base import Indices

if TYPE_CHECKING:
    from shapely.geometry.base import BaseGeometry

FALSE_POSITIVES = (0.25, 0.5, 1, 2, 4, 8)
"""Per slide. The score is the mean sensitivity at these rates."""

ISOLATED = -1
"""Stands for a lesion too small to count, either as found or as a false positive."""

# The challenge judges every slide at level 5, and takes level 0 to be 0.243 microns per pixel.
_SCALE = 32
_GROWTH = 37.5 / (0.243 * _SCALE)
_SHORTEST = 275 / (0.243 * _SCALE)


def locate_lesions(tumour: BaseGeometry, points: NDArray[Any]) -> tuple[Indices, int]:
    """The lesion under each (x, y) point, and how many lesions count.

    They are numbered from 1. Elsewhere the number is 0, or `ISOLATED`.
    """
    import shapely
    from scipy import ndimage

    if tumour.is_empty:
        return np.zeros(len(points), np.int64), 0
    # The margin keeps the border clear of lesions, also once they have grown.
    origin = np.floor(np.array(tumour.bounds[:2]) / _SCALE).astype(np.int64) - 8
    size = np.ceil(np.array(tumour.bounds[2:]) / _SCALE).astype(np.int64) + 8 - origin
    mask = np.zeros(size[::-1], bool)
    for part in shapely.get_parts(tumour):
        left, top, right, bottom = (np.array(part.bounds) // _SCALE).astype(int) - [*origin] * 2
        y, x = np.ogrid[top : bottom + 1, left : right + 1]
        shapely.prepare(part)
        mask[y, x] |= shapely.contains_xy(
            part, (x + origin[0] + 0.5) * _SCALE, (y + origin[1] + 0.5) * _SCALE
        )
    disc = np.hypot(*np.mgrid[-5:6, -5:6]) < _GROWTH
    grown = ndimage.binary_fill_holes(ndimage.binary_dilation(mask, disc))
    regions, _ = ndimage.label(grown, np.ones((3, 3)))
    counts = np.array(
        [
            _major_axis(regions[box] == number) >= _SHORTEST
            for number, box in enumerate(ndimage.find_objects(regions), 1)
        ],
        bool,
    )
    numbers = np.concatenate([[0], np.where(counts, counts.cumsum(), ISOLATED)])
    x, y = ((points // _SCALE).astype(np.int64) - origin).clip(0, size - 1).T
    return numbers[regions[y, x]], int(counts.sum())


def _major_axis(region: NDArray[np.bool_]) -> float:
    """That of the ellipse with the region's second moments."""
    return 4 * math.sqrt(np.linalg.eigvalsh(np.cov(np.nonzero(region), bias=True))[-1])


def froc(found: NDArray[np.float64], false: NDArray[np.float64], slides: int) -> float:
    """From each lesion's best score (-inf if it was missed) and the false positives' scores."""
    if not len(found):
        return np.nan
    thresholds = np.unique(np.concatenate([found[found > -np.inf], false, [np.inf]]))[::-1]
    hits, alarms = (len(s) - np.searchsorted(np.sort(s), thresholds) for s in (found, false))
    return float(np.interp(FALSE_POSITIVES, alarms / slides, hits / len(found)).mean())


@dataclass(frozen=True, eq=False)
class LesionFroc:
    """A tile that no neighbour outscores is a detection, at its centre.

    Attributes:
        under: For each row of `store`, the lesion under the tile's centre: see `locate_lesions`.
        lesions: For each bag, how many lesions count. -1 leaves the slide out.
    """

    store: FeatureStore
    under: NDArray[np.int16]
    lesions: Indices

    @property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.under.tobytes() + self.lesions.tobytes())

    def __call__(
        self, bags: Indices, rows: Indices, scores: NDArray[np.float64]
    ) -> dict[str, float]:
        found, false = [np.empty(0)], [np.empty(0)]
        owners = np.searchsorted(self.store.offsets, rows, "right") - 1
        judged = bags[self.lesions[bags] >= 0]
        for bag in judged:
            own = np.flatnonzero(owners == bag)
            peaks = own[self._peaks(rows[own], scores[own])]
            under, score = self.under[rows[peaks]], scores[peaks]
            best = np.full(self.lesions[bag], -np.inf)
            np.maximum.at(best, under[under > 0] - 1, score[under > 0])
            found.append(best)
            false.append(score[under == 0])
        return {"froc": froc(np.concatenate(found), np.concatenate(false), len(judged))}

    def _peaks(self, rows: Indices, scores: NDArray[np.float64]) -> NDArray[np.bool_]:
        from scipy.spatial import KDTree

        assert self.store.coords is not None
        assert self.store.pitch is not None
        tree = KDTree(self.store.coords[rows])
        one, other = tree.query_pairs(1.5 * self.store.pitch, output_type="ndarray").T
        peak = np.ones(len(rows), bool)
        peak[one[scores[one] < scores[other]]] = peak[other[scores[other] < scores[one]]] = False
        return peak
