"""Cutting many regions from a level, so that each tile stored in the file is decoded only once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock

import numpy as np
from PIL import Image

from milzoo.slides.tiff import Pixels
from milzoo.tasks.base import Indices


@dataclass
class _StoredTile:
    pixels: Pixels | None = None
    decoding: Lock = field(default_factory=Lock)


class RegionReader:
    """Any thread may read any region, each once. What lies beyond the level is white.

    A stored tile is kept from its first use to its last. Regions that are read row by row thus
    follow the file's order, and need about one row of stored tiles in memory.

    Args:
        boxes: (regions, 4): left, top, right and bottom, in the level's pixels.
        size, tile_size: The width and height of the level, and of its stored tiles.
        decode: Gives the stored tile in a column and row.
    """

    def __init__(
        self,
        boxes: Indices,
        size: tuple[int, int],
        tile_size: tuple[int, int],
        decode: Callable[[int, int], Pixels],
    ):
        self._boxes, self._size, self._tile_size, self._decode = boxes, size, tile_size, decode
        inside = boxes.clip(0, size * 2)
        first, stop = inside[:, :2] // tile_size, -(-inside[:, 2:] // tile_size)
        self._spans = np.hstack([first, stop])
        # Each region marks its four corners, and running sums then count the regions on each tile.
        marks = np.zeros(stop.max(0, initial=0) + 1, np.int32)
        for columns, rows, sign in [
            (first, first, 1),
            (stop, first, -1),
            (first, stop, -1),
            (stop, stop, 1),
        ]:
            np.add.at(marks, (columns[:, 0], rows[:, 1]), sign)
        self._uses_left: list[list[int]] = marks.cumsum(0).cumsum(1).tolist()
        self._kept: dict[tuple[int, int], _StoredTile] = {}
        self._counting = Lock()

    def __call__(self, number: int) -> Pixels:
        left, top, right, bottom = self._boxes[number].tolist()
        first_column, first_row, column_stop, row_stop = self._spans[number].tolist()
        region = np.empty((bottom - top, right - left, 3), np.uint8)
        if min(left, top) < 0 or right > self._size[0] or bottom > self._size[1]:
            region.fill(255)
            right, bottom = min(right, self._size[0]), min(bottom, self._size[1])
        width, height = self._tile_size
        for row in range(first_row, row_stop):
            rows, stored_rows = _shared(top, bottom, row * height, height)
            for column in range(first_column, column_stop):
                columns, stored_columns = _shared(left, right, column * width, width)
                region[rows, columns] = self._take(column, row)[stored_rows, stored_columns]
        return region

    def _take(self, column: int, row: int) -> Pixels:
        with self._counting:
            tile = self._kept.pop((column, row), None) or _StoredTile()
            self._uses_left[column][row] -= 1
            if self._uses_left[column][row] > 0:
                self._kept[column, row] = tile
        with tile.decoding:
            if tile.pixels is None:
                tile.pixels = self._decode(column, row)
            return tile.pixels


def shrink(region: Pixels, size: tuple[int, int]) -> Pixels:
    """To a width and height. By a whole factor, each block gives its mean, as in a pyramid."""
    width, height = size
    factor = len(region) // height
    if region.shape[:2] != (factor * height, factor * width):
        return np.asarray(Image.fromarray(region).resize(size, Image.Resampling.BICUBIC))
    if factor != 2:
        return region if factor == 1 else np.asarray(Image.fromarray(region).reduce(factor))
    # The usual case, since pyramids go in steps of 4. It gives Pillow's bytes in half of its time.
    row_pairs = np.add(region[::2], region[1::2], dtype=np.uint16).ravel()
    blocks = row_pairs[:-3] + row_pairs[3:]
    blocks += 2
    blocks >>= 2
    means = blocks.astype(np.uint8)
    return np.stack([means[channel::6] for channel in range(3)], 1).reshape(height, width, 3)


def _shared(start: int, stop: int, tile_start: int, tile_length: int) -> tuple[slice, slice]:
    """What a region and a stored tile share along one axis, as a slice of each."""
    low = max(start, tile_start)
    high = max(low, min(stop, tile_start + tile_length))
    return slice(low - start, high - start), slice(low - tile_start, high - tile_start)
