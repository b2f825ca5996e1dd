"""The tiles of a cohort, packed into files that every worker maps into memory."""

from __future__ import annotations

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from milzoo.data.values import float32_blocks, mean_and_variance
from milzoo.files import write_file

_INDEX = "index.json"
_TYPES = {"coords": np.float32, "slides": np.int64, "labels": np.int16}


@dataclass(frozen=True, eq=False)
class Tiles:
    """One bag on its way into a store. Each optional array is given for every bag or for none.

    Attributes:
        features: (tiles, width), float16 or float32, the same for every bag.
        coords: (tiles, 2), at the cohort's working scale.
        slides: (tiles,): which of the bag's slides each tile is from.
        labels: (tiles,): each tile's class, or -1 where it is not known.
        moments: `mean_and_variance(features)`, if a thread has worked it out ahead.
    """

    features: NDArray[Any]
    coords: NDArray[Any] | None = None
    slides: NDArray[Any] | None = None
    labels: NDArray[Any] | None = None
    moments: NDArray[np.float64] | None = None


class FeatureStore:
    """A folder of flat arrays. It is a cache: deleting it loses nothing.

    Attributes:
        digest: A hash of the values, whatever files and float type they came in.
        offsets: (bags + 1,): bag `i` owns `sizes[i]` rows of each array, from `offsets[i]` on.
    """

    def __init__(self, folder: Path):
        self.folder = folder
        index = json.loads((folder / _INDEX).read_bytes())
        self.digest: str = index["digest"]
        self.pitch: float | None = index["pitch"]
        self.sizes: NDArray[np.int64] = np.array(index["sizes"], dtype=np.int64)
        self.offsets: NDArray[np.int64] = np.concatenate([[0], self.sizes.cumsum()])
        self._layout: dict[str, tuple[str, list[int]]] = index["layout"]

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel to a worker as a path, not as a copy of the data."""
        return FeatureStore, (self.folder,)

    @classmethod
    def write(
        cls, folder: Path, bags: Iterable[Tiles], pitch: float | None, features: Path | None = None
    ) -> FeatureStore:
        """Pack `bags` into a new `folder`, holding one at a time. On an error, leave nothing.

        Args:
            features: A file that holds the bags' features already. It is moved into the store.
        """
        folder.mkdir(parents=True)
        try:
            index = _pack(folder, bags, pitch, with_features=features is None)
            if features:
                shutil.move(features, folder / "features")
            (folder / _INDEX).write_text(json.dumps(index))
        except BaseException:
            shutil.rmtree(folder)
            raise
        return cls(folder)

    @cached_property
    def features(self) -> NDArray[Any]:
        return self._map("features")

    @cached_property
    def coords(self) -> NDArray[np.float32] | None:
        return self._map("coords") if "coords" in self._layout else None

    @cached_property
    def slides(self) -> NDArray[np.int64] | None:
        return self._map("slides") if "slides" in self._layout else None

    @cached_property
    def tile_labels(self) -> NDArray[np.int16] | None:
        return self._map("labels") if "labels" in self._layout else None

    @property
    def width(self) -> int:
        return self._layout["features"][1][0]

    @property
    def means(self) -> NDArray[np.float64]:
        """(bags, width): each bag's mean tile."""
        return self._moments[:, 0]

    def moments(self, bags: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each feature's mean and standard deviation over the tiles of `bags`."""
        share = self.sizes[bags, None] / self.sizes[bags].sum()
        means, variances = self._moments[bags].transpose(1, 0, 2)
        mean = (share * means).sum(0)
        return mean, np.sqrt((share * (variances + (means - mean) ** 2)).sum(0))

    @property
    def _moments(self) -> NDArray[np.float64]:
        return self._map("moments")

    def _map(self, name: str) -> NDArray[Any]:
        dtype, row = self._layout[name]
        # Read-only: Linux refuses a copy-on-write map that is larger than the memory.
        return np.asarray(np.memmap(self.folder / name, dtype, mode="r")).reshape(-1, *row)


class StoreView(FeatureStore):
    """Some `bags` of a store, without its `hidden` arrays. The other bags' rows lie between theirs.

    Its digest is that of a store of these bags alone, so sharing changes no fingerprint.
    """

    def __init__(
        self, folder: Path, bags: NDArray[np.int32], hidden: Sequence[str], digest: str = ""
    ):
        super().__init__(folder)
        self._bags, self._hidden = bags, hidden
        self._layout = {name: row for name, row in self._layout.items() if name not in hidden}
        self.sizes = self.sizes[bags]
        self.offsets = self.offsets[np.append(bags, bags[-1] + 1)]
        self.digest = digest or self._kept_digest()

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreView, (self.folder, self._bags, self._hidden, self.digest)

    @cached_property
    def _moments(self) -> NDArray[np.float64]:
        return np.asarray(self._map("moments")[self._bags])

    def _kept_digest(self) -> str:
        key = xxhash.xxh3_128_hexdigest(self._bags.tobytes() + repr(self._hidden).encode())
        if not (path := self.folder / "views" / key).exists():
            digest = _new_digest(self.pitch)
            arrays = {name: self._map(name) for name in self._layout if name != "moments"}
            for start, size in zip(self.offsets, self.sizes, strict=False):
                _add(digest, {name: array[start : start + size] for name, array in arrays.items()})
            write_file(path, digest.hexdigest())
        return path.read_text()


class CropStore(FeatureStore, ABC):
    """A store whose rows are made on demand: `read` crops pixels, and `features` is not for use.

    Attributes:
        slack: How far a crop may lie from its tile's corner, in the pixels of `coords`.
    """

    slack: int

    @abstractmethod
    def read(self, rows: NDArray[np.int64], shifts: NDArray[np.int64]) -> NDArray[np.uint8]:
        """(rows, width): height x width x RGB, each at its (x, y) shift within its tile."""


def _new_digest(pitch: float | None) -> xxhash.xxh3_128:
    return xxhash.xxh3_128(repr(pitch and float(pitch)).encode())


def _add(digest: xxhash.xxh3_128, bag: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Hash a bag's arrays, and return them as they are stored. Features are hashed as float32."""
    features = bag["features"]
    digest.update(f"features{features.shape}".encode())
    for block in float32_blocks(features):
        digest.update(block.data)
    arrays = {"features": features}
    for name, dtype in _TYPES.items():
        if bag.get(name) is not None:
            arrays[name] = array = np.ascontiguousarray(bag[name], dtype)
            digest.update(f"{name}{array.shape}".encode())
            digest.update(array.data)
    return arrays


def _pack(
    folder: Path, bags: Iterable[Tiles], pitch: float | None, with_features: bool
) -> dict[str, Any]:
    digest = _new_digest(pitch)
    sizes: list[int] = []
    layout: dict[str, tuple[str, tuple[int, ...]]] = {}
    with ExitStack() as stack:
        files = {}
        for bag in bags:
            moments = mean_and_variance(bag.features) if bag.moments is None else bag.moments
            arrays = _add(digest, vars(bag)) | {"moments": moments[None]}
            rows = {name: (array.dtype.str, array.shape[1:]) for name, array in arrays.items()}
            if not sizes:
                layout = rows
                names = [name for name in rows if with_features or name != "features"]
                files = {name: stack.enter_context((folder / name).open("wb")) for name in names}
            if rows != layout:
                raise ValueError(f"Bag {len(sizes)} is laid out as {rows}, the first as {layout}.")
            for name, file in files.items():
                file.write(np.ascontiguousarray(arrays[name]).data)
            sizes.append(len(bag.features))
    return {"digest": digest.hexdigest(), "pitch": pitch, "sizes": sizes, "layout": layout}
