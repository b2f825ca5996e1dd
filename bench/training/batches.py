"""Drawing bags and tiles from a store, and packing them for a device."""

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from milzoo.bags import Bags
from milzoo.data.store import CropStore, FeatureStore
from milzoo.tasks.base import Indices

MAX_TILES = 32_768
"""A batch with more tiles goes through the model in several passes. A bag is never divided."""

MAX_CROP_VALUES = 256 * 128 * 128 * 3
"""The same for crops of slides, in colour values, since each leaves megabytes of activations."""


@dataclass(frozen=True)
class Draw:
    """Some bags, and the rows of the store that stand for each.

    Attributes:
        shifts: (rows in all, 2): where each crop lies in its tile, if the rows are crops.
    """

    bags: Indices
    rows: list[Indices]
    shifts: Indices | None = None


def epoch_order(
    bags: Indices, groups: Indices, balance: bool, random: np.random.Generator
) -> Indices:
    """The bags of one epoch: each once, or with `balance` as many in all, equally many per group.

    A rare group repeats its bags evenly, and a common one gives a new sample each epoch.
    """
    if balance:
        kinds = random.permutation(np.unique(groups[bags]))
        quotas = map(len, np.array_split(bags, len(kinds)))
        members = (random.permutation(bags[groups[bags] == kind]) for kind in kinds)
        bags = np.concatenate([np.resize(m, q) for m, q in zip(members, quotas, strict=True)])
    return random.permutation(bags)


def draw(
    store: FeatureStore, bags: Indices, tiles: int, random: np.random.Generator, most: int = 0
) -> Iterator[Draw]:
    """Up to `tiles` different tiles of each bag (0 is all), in passes of `most` tiles.

    By default a pass is as large as memory safely allows.
    Crops are always `tiles` many: a small slide gives several from each tile.
    """
    crops = store if isinstance(store, CropStore) else None
    most = most or (MAX_CROP_VALUES // store.width if crops else MAX_TILES)

    def finished(bags: Indices, rows: list[Indices]) -> Draw:
        if crops is None:
            return Draw(bags, rows)
        return Draw(bags, rows, random.integers(crops.slack + 1, size=(sum(map(len, rows)), 2)))

    rows: list[Indices] = []
    first = total = 0
    for position, bag in enumerate(bags):
        start, size = store.offsets[bag], store.sizes[bag]
        if 0 < tiles < size:
            chosen = start + np.sort(random.choice(size, tiles, replace=False))
        elif tiles and crops:
            chosen = start + np.sort(np.resize(random.permutation(size), tiles))
        else:
            chosen = np.arange(start, start + size)
        if rows and total + len(chosen) > most:
            yield finished(bags[first:position], rows)
            rows, first, total = [], position, 0
        rows.append(chosen)
        total += len(chosen)
    yield finished(bags[first:], rows)


class Loader:
    """Packs draws into `Bags` on a device.

    With `shuffle`, each bag's tiles swap places once and for all: the control for a spatial pooler.
    """

    def __init__(
        self, store: FeatureStore, device: torch.device, shuffle: np.random.Generator | None = None
    ):
        self.store = store
        self.device = device
        self._features = _wrap(store.features)
        self._crops = store if isinstance(store, CropStore) else None
        if device.type == "cuda" and not self._crops:
            resident = _resident(store.folder, device)
            self._features = self._features if resident is None else resident
        self._shuffle = None if shuffle is None else int(shuffle.integers(2**63))

    def __call__(self, draws: Iterable[Draw]) -> Iterator[tuple[Draw, Bags]]:
        if self._features.device.type == self.device.type and not self._crops:
            yield from ((each, self._pack(each)) for each in draws)
            return
        # The next draw is read and copied while the device works on this one.
        with ThreadPoolExecutor(1) as reader:
            ahead = None
            for each in draws:
                ready, ahead = ahead, (each, reader.submit(self._pack, each))
                if ready:
                    yield ready[0], ready[1].result()
            if ahead:
                yield ahead[0], ahead[1].result()

    def send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def _pack(self, each: Draw) -> Bags:
        rows = np.concatenate(each.rows)
        first, last = int(rows[0]), int(rows[-1])
        if self._crops and each.shifts is not None:
            features = torch.from_numpy(self._crops.read(rows, each.shifts))
        elif len(each.rows) == 1 and last - first + 1 == len(rows):
            features = self._features[first : last + 1]
        else:
            index = torch.from_numpy(rows).to(self._features.device, non_blocking=True)
            features = self._features.index_select(0, index)
        if features.device.type != self.device.type:
            features = features.pin_memory().to(self.device, non_blocking=True)
        if self._shuffle is not None:
            rows = np.concatenate(list(map(self._shuffled, each.bags, each.rows)))
        slides = self.store.slides
        coords = None if self.store.coords is None else self.store.coords[rows]
        if coords is not None and each.shifts is not None:
            coords += each.shifts
        return Bags(
            features,
            self.send(np.cumsum([0, *map(len, each.rows)])),
            None if coords is None else self.send(coords),
            self.store.pitch,
            None if slides is None else self.send(slides[rows]),
        )

    def _shuffled(self, bag: int, rows: Indices) -> Indices:
        start = self.store.offsets[bag]
        order = np.random.default_rng([self._shuffle or 0, bag]).permutation(self.store.sizes[bag])
        return np.asarray(start + order[rows - start])


def _wrap(features: np.ndarray) -> Tensor:
    """Torch warns of a read-only array. This one is only ever read."""
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(features)


@lru_cache(maxsize=1)
def _resident(folder: Path, device: torch.device) -> Tensor | None:
    """The store's features on the GPU, for all of a worker's trials, if they leave room to work."""
    features = FeatureStore(folder).features
    free, total = torch.cuda.mem_get_info(device)
    fits = features.nbytes < min(total / 8, free / 2)
    return _wrap(features).to(device) if fits else None
