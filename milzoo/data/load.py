"""The ways into a cohort: files with labels, or arrays in memory."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from milzoo.data.cohort import Cohort, GivenSplit
from milzoo.data.source import CohortSource
from milzoo.data.store import FeatureStore, Tiles


def load_cohort(source: CohortSource, cache: Path) -> Cohort:
    with source.labels.open(encoding="utf-8-sig") as table:
        rows = {row["slide_id"]: row["label"] for row in csv.DictReader(table)}
    files = {path.stem: path for path in source.features.iterdir()}
    ids = sorted(name for name in rows if not source.tumour_only or name[13] == "0")

    def read(path: Path) -> Any:
        import h5py
        import torch

        if path.suffix == ".pt":
            return torch.load(path, weights_only=True)
        with h5py.File(path) as file:
            return file["features"][()]

    return cohort_from_arrays(
        [read(files[name]) for name in ids],
        [rows[name] for name in ids],
        cache,
        ids=ids,
        patients=[name[:12] for name in ids],
        sites=[name[5:7] for name in ids],
    )


def cohort_from_arrays(
    bags: Sequence[Any],
    labels: Iterable[object],
    cache: Path,
    *,
    ids: Iterable[object] | None = None,
    patients: Iterable[object] | None = None,
    sites: Iterable[object] | None = None,
    coords: Sequence[Any] | None = None,
    pitch: float | None = None,
    tile_labels: Sequence[Any] | None = None,
    parts: Iterable[str] | None = None,
    classes: Iterable[object] | None = None,
    ordered: bool = False,
    positive_class: object = None,
    negative_class: object = None,
) -> Cohort:
    """A cohort from one (tiles, width) array or tensor per bag."""
    tiles = (
        Tiles(
            np.asarray(bag),
            None if coords is None else np.asarray(coords[number]),
            labels=None if tile_labels is None else np.asarray(tile_labels[number]),
        )
        for number, bag in enumerate(bags)
    )
    store = FeatureStore.write(cache / uuid4().hex, tiles, pitch)
    names = [str(label) for label in labels]
    order = tuple(map(str, classes or sorted(set(names))))
    part = None if parts is None else np.array(list(parts))
    return Cohort(
        store,
        tuple(map(str, range(len(bags)) if ids is None else ids)),
        np.array([order.index(name) for name in names]),
        order,
        None if patients is None else tuple(map(str, patients)),
        None if sites is None else tuple(map(str, sites)),
        len(bags),
        None if negative_class is None else order.index(str(negative_class)),
        ordered,
        splits=()
        if part is None
        else (GivenSplit(*(np.flatnonzero(part == name) for name in ("train", "val", "test"))),),
    )
