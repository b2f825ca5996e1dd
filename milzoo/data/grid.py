"""Coordinates in any unit, brought to one scale by the step between neighbouring tiles.

The step is measured on each slide, because files often state none, and because one cohort mixes
scanners. CLAM starts a new grid for each piece of tissue, so the measure uses only the gaps
within a row or column and never assumes one lattice.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

WORKING_PITCH = 256.0
"""The step in a store. It is the same for every cohort, so the files' unit leaves no trace."""

_SLACK = 0.02  # of a step: tools round coordinates to whole pixels or to float32


class Step(NamedTuple):
    """A slide's step in its own units, and whether the slide alone is enough to trust it."""

    size: float | None
    sure: bool


def measure_step(coords: NDArray[Any], stated: float | None) -> Step:
    """The step that explains the gaps between tiles. `stated` decides where they say little."""
    gaps = _gaps(coords.astype(np.float64))
    if not len(gaps):
        return Step(stated, stated is not None)
    values, counts = np.unique(gaps.astype(np.float32), return_counts=True)
    # Rare gaps are chance alignments between two pieces of tissue.
    candidates = values[counts >= counts.max() / 4][:8].tolist()[::-1]
    if stated:
        candidates.insert(0 if len(gaps) < 8 else len(candidates), stated)
    step = max(candidates, key=lambda size: _is_multiple(gaps / size).sum())
    fits = _is_multiple(gaps / step)
    multiples = np.rint(gaps[fits] / step)
    if fits.mean() < 0.75 or (step != stated and np.median(multiples) > 32):
        return Step(stated, stated is not None)
    sure = step == stated or np.count_nonzero(multiples == 1) >= 3
    # The mean over all gaps cancels the rounding, which would add up across a slide.
    return Step(float(gaps[fits].sum() / multiples.sum()), bool(sure))


def resolve_steps(steps: Sequence[Step], tiles: Sequence[int]) -> list[float] | None:
    """Every slide's step, or `None` if the cohort lies on no grid.

    Two tiles three steps apart look like neighbours, so a slide that is too small to tell takes
    the step of the slides that can.
    """
    large = [step.sure for step, count in zip(steps, tiles, strict=True) if count >= 10]
    sizes = [step.size for step in steps if step.size and step.sure]
    sizes = sizes or sorted(step.size for step in steps if step.size)[:1]
    if not sizes or sum(large) < len(large) / 2:
        return None
    usual = np.array([size for size, _ in Counter(sizes).most_common()])

    def resolve(step: Step) -> float:
        if step.size is None:
            return float(usual[0])
        if step.sure:
            return step.size
        multiples = np.rint(step.size / usual)[_is_multiple(step.size / usual)]
        return step.size / float(multiples.min()) if len(multiples) else step.size

    return [resolve(step) for step in steps]


def to_working_scale(
    coords: NDArray[Any], step: float, pitch: float, on_grid: bool
) -> NDArray[np.float64]:
    """Start at zero, so that corners and centres agree, and put neighbours `pitch` apart."""
    shifted: NDArray[np.float64] = coords.astype(np.float64) - coords.min(0)
    if not on_grid:
        return shifted * (pitch / step)
    # Rounding matters: a tile at 255.99 would fall into its neighbour's cell of a sparse map.
    steps = shifted / step
    if np.abs(steps - np.rint(steps)).max() <= _SLACK:
        return np.rint(steps) * pitch
    return np.rint(steps * WORKING_PITCH) * (pitch / WORKING_PITCH)


def _gaps(coords: NDArray[np.float64]) -> NDArray[np.float64]:
    """The distance from each tile to the next in its row, and to the next in its column."""
    found = []
    for along, across in (coords.T, coords.T[::-1]):
        order = np.lexsort((along, across))
        gaps = np.diff(along[order])
        found.append(gaps[(np.diff(across[order]) == 0) & (gaps > 0)])
    return np.concatenate(found)


def _is_multiple(ratios: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (np.abs(ratios - np.rint(ratios)) <= _SLACK) & (ratios > 0.5)
