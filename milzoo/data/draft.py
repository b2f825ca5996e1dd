"""Features that are written down as they are checked, so that no file has to be read twice.

Which slides a store holds, and at what scale, is known only when all have been checked. So their
features go into one file in the order that the store is expected to have, and that file then
becomes the store's. If the store turns out otherwise, it is packed from the slides' own files.
"""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from milzoo.data.slide_arrays import SlideArrays


class _Written(NamedTuple):
    """Where an array lies in a file."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def read(self) -> NDArray[Any]:
        values = np.fromfile(self.path, self.dtype, math.prod(self.shape), offset=self.offset)
        return values.reshape(self.shape)


class Draft:
    """Checked slides in a scratch `folder`. Only one process at a time may use that folder.

    Attributes:
        features: The file of all their features. Coordinates and tile labels are in another.
    """

    def __init__(self, folder: Path):
        self.features = folder / "features"
        self._others = folder / "others"
        self._folder = folder
        self._slides: dict[str, dict[str, _Written]] = {}
        self._failed = False

    def add(self, slide: str, arrays: SlideArrays) -> None:
        if self._failed:
            return
        try:
            if not self._slides:
                self._folder.mkdir()
            self._slides[slide] = {
                name: _append(self.features if name == "features" else self._others, array)
                for name in ("features", "coords", "labels")
                if (array := getattr(arrays, name)) is not None
            }
        except OSError:  # a full disk, which is no error if the store exists already
            self._failed = True
            self.discard()

    def fit(self, slides: Sequence[str], dtype: DTypeLike) -> bool:
        """Make `features` hold just `slides`, in that order. If it cannot, discard the draft."""
        wanted = set(slides)
        kept = {slide: arrays for slide, arrays in self._slides.items() if slide in wanted}
        if list(kept) != list(slides) or any(a["features"].dtype != dtype for a in kept.values()):
            self.discard()
            return False
        self._slides, end = kept, 0
        with self.features.open("r+b") as file:
            for arrays in kept.values():
                written = arrays["features"]
                if written.offset != end:  # close the gap that a dropped slide left
                    file.seek(end)
                    file.write(written.read().data)
                    arrays["features"] = written._replace(offset=end)
                end += math.prod(written.shape) * written.dtype.itemsize
            file.truncate(end)
        return True

    def read(self, slide: str) -> SlideArrays:
        arrays = {name: written.read() for name, written in self._slides[slide].items()}
        return SlideArrays(arrays["features"], arrays.get("coords"), arrays.get("labels"))

    def discard(self) -> None:
        self._slides = {}
        shutil.rmtree(self._folder, ignore_errors=True)


def _append(path: Path, array: NDArray[Any]) -> _Written:
    with path.open("ab") as file:
        offset = file.seek(0, os.SEEK_END)
        file.write(np.ascontiguousarray(array).data)
    return _Written(path, offset, array.dtype, array.shape)
