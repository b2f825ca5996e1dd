"""A cohort: labelled bags, who they came from, and where their tiles are stored."""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from milzoo.data.store import FeatureStore

Indices: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class GivenSplit:
    """A split that came with the cohort, as sorted bag indices. `val` may be empty."""

    train: Indices
    val: Indices
    test: Indices


class TileMetrics(Protocol):
    """Metrics of tile scores that one data set defines, such as a lesion FROC."""

    @property
    def digest(self) -> str:
        """A hash of the annotations behind them."""

    def __call__(
        self, bags: Indices, rows: Indices, scores: NDArray[np.float64]
    ) -> dict[str, float]:
        """Judge the test part `bags` by the `scores` of its tiles, the store's `rows`."""


@dataclass(frozen=True, eq=False)
class Cohort:
    """Labelled bags, in the order in which `store` holds them.

    Attributes:
        bags: Each bag's id: its slide's, or its patient's if a patient's slides are pooled.
        labels: (bags,) indices into `classes`.
        classes: The class names. Of two, the second is the positive one.
        patients: Each bag's patient. `None` if unknown: the cohort is then split by slide.
        sites: Each bag's hospital or tissue source site, if known.
        slides: The number of slides in all the bags.
        negative_class: The class that means "nothing present", if there is one.
        ordered: Whether `classes` are grades, in rising order.
        encoder: What made the features, if known.
        splits: The splits that came with the cohort, if any.
        notes: Sentences for the leaderboard, such as which slides were left out and why.
        dropped: Every slide that was left out on request, with the reason.
    """

    store: FeatureStore
    bags: tuple[str, ...]
    labels: Indices
    classes: tuple[str, ...]
    patients: tuple[str, ...] | None
    sites: tuple[str, ...] | None
    slides: int
    negative_class: int | None = None
    ordered: bool = False
    encoder: str | None = None
    splits: tuple[GivenSplit, ...] = ()
    notes: tuple[str, ...] = ()
    dropped: tuple[tuple[str, str], ...] = ()
    tile_metrics: TileMetrics | None = None
