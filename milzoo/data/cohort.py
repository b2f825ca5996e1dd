"""A cohort: labelled bags, who they came from, and where their tiles are stored."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from milzoo.data.store import FeatureStore
from milzoo.tasks import Task
from milzoo.tasks.base import Indices, Labels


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
        """Judge the test set `bags` by the `scores` of its tiles, the store's `rows`."""


@dataclass(frozen=True, eq=False)
class Cohort:
    """Labelled bags, in the order in which `store` holds them.

    Attributes:
        bags: Each bag's id: its slide's, or its patient's if a patient's slides are pooled.
        task: What is predicted. It says what the `labels` are.
        patients: Each bag's patient. `None` if unknown: the cohort is then split by slide.
        sites: Each bag's hospital or tissue source site, if known. Sites that share a bag have one
            name, so that a split by site keeps them together.
        slides: The ids of each bag's slides.
        encoder: What made the features, if known.
        made_with: What the feature files themselves state: `encoder`, `magnification` and
            `tile size`, as text that compares equal across tools.
        columns: The table's columns that were used, by their role, such as `patient`.
        splits: The splits that came with the cohort, if any.
        notes: Sentences for the leaderboard, such as which slides were left out and why.
        dropped: Every slide that was left out, with the reason.
        why_no_coords: If the store has none, the end of "it needs tile coordinates, and ...".
    """

    store: FeatureStore
    bags: tuple[str, ...]
    task: Task
    labels: Labels
    patients: tuple[str, ...] | None
    sites: tuple[str, ...] | None
    slides: tuple[tuple[str, ...], ...]
    encoder: str | None = None
    made_with: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    splits: tuple[GivenSplit, ...] = ()
    notes: tuple[str, ...] = ()
    dropped: tuple[tuple[str, str], ...] = ()
    tile_metrics: TileMetrics | None = None
    why_no_coords: str = "these features have none"
