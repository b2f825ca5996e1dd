"""TIFF files through tifffile and imagecodecs, which decode faster than OpenSlide and read more."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, TypeAlias
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from milzoo.errors import InputError

Pixels: TypeAlias = NDArray[np.uint8]

_MICRONS = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "mm": 1e3, "cm": 1e4}
_MICRONS |= {"m": 1e6, "in": 25_400.0, "\\u00B5m": 1.0}
_TIFF_UNITS = {2: "in", 3: "cm"}
_LARGEST_UNTILED = 200_000_000  # pixels: all of such an image may have to be in memory
_CONVERT = "Convert it to a tiled, pyramidal TIFF in 8-bit RGB, for example with `vips tiffsave`."
_LOSSLESS = (COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE)


# It reports every oddity of a file that it reads well. What it cannot read, it raises.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class TiffSlide:
    """An open TIFF, whose stored tiles any thread may decode. Close it with `close`."""

    def __init__(self, path: Path):
        self.path = path
        self._open = ExitStack()
        self._file = self._open.enter_context(tifffile.TiffFile(path))
        self._thread = threading.local()
        self.is_ome = self._file.is_ome
        self.close = self._open.close

    def own_levels(self) -> list[TiffPage]:
        """The pyramid of a file that OpenSlide does not understand, from the largest level down."""
        if not self._file.pages:
            raise ValueError("it holds no image, as after an unfinished download")
        series = max(self._file.series, key=lambda each: each.size)
        pages = [level.keyframe for level in series.levels]
        if not all(map(_is_rgb, pages)):
            raise InputError(f"{self.path} is not an 8-bit RGB image. {_CONVERT}")
        if not pages[0].is_tiled and pages[0].size > 3 * _LARGEST_UNTILED:
            raise InputError(f"{self.path} is too large for a TIFF in strips. {_CONVERT}")
        return pages

    def matching_levels(self, sizes: Sequence[tuple[int, int]]) -> dict[int, TiffPage]:
        """The pages behind OpenSlide's levels, where they give the same pixels as OpenSlide."""
        tiled = [p for p in self._file.pages if isinstance(p, TiffPage) and p.is_tiled]
        tiled.sort(key=lambda page: -page.imagewidth)
        return {
            level: page
            for level, (page, (width, height)) in enumerate(zip(tiled, sizes, strict=False))
            # Philips pads its pages to whole tiles.
            if 0 <= page.imagewidth - width <= page.tilewidth * self._file.is_philips
            and 0 <= page.imagelength - height <= page.tilelength * self._file.is_philips
            and (page.samplesperpixel, page.planarconfig) == (3, 1)
            and _is_rgb(page)
            and page.compression in (COMPRESSION.JPEG, *_LOSSLESS)
        }

    def pixel_size(self, page: TiffPage) -> tuple[float, float]:
        """Microns along x and y, from OME's XML or else the page's tags. 0 if it is not stated."""
        if self.is_ome:
            images = ElementTree.fromstring(self._file.pages.first.description)
            for each in images.iterfind("{*}Image/{*}Pixels[@PhysicalSizeX]"):
                if each.get("SizeX") == str(page.imagewidth):
                    x, y = (
                        float(each.get(f"PhysicalSize{axis}", 0))
                        * _MICRONS.get(each.get(f"PhysicalSize{axis}Unit", "µm"), 0)
                        for axis in "XY"
                    )
                    return x, y
        if "XResolution" not in page.tags or not all(page.resolution):
            return 0, 0
        unit = (self._file.imagej_metadata or {}).get("unit", _TIFF_UNITS.get(page.resolutionunit))
        x, y = (_MICRONS.get(str(unit), 0) / pixels for pixels in page.resolution)
        return x, y

    def decode(self, page: TiffPage, index: int) -> Pixels | None:
        """(rows, columns, RGB) of a stored tile or strip. `None` if the file leaves it out.

        Damage is a `ValueError` or a `RuntimeError`.
        """
        planes = page.samplesperpixel if page.planarconfig == 2 else 1
        parts = []
        for number in range(index, len(page.dataoffsets), len(page.dataoffsets) // planes):
            if not (size := page.databytecounts[number]):
                return None
            file = self._handle()
            file.seek(page.dataoffsets[number])
            if len(data := file.read(size)) < size:
                raise ValueError("the file ends too soon")
            parts.append(_decode(page, data, number))
        pixels = parts[0] if planes == 1 else np.concatenate(parts, axis=2)
        if pixels.shape[2] == 4:  # what is transparent was not scanned
            pixels = np.where(pixels[..., 3:] == 0, np.uint8(255), pixels[..., :3])
        return pixels

    def _handle(self) -> BinaryIO:
        """Each thread has its own, so that none waits for another's disk."""
        if not hasattr(self._thread, "file"):
            self._thread.file = self._open.enter_context(self.path.open("rb"))
        file: BinaryIO = self._thread.file
        return file


def stored_tile_size(page: TiffPage) -> tuple[int, int]:
    """Width and height. A strip counts as a tile that is as wide as the image."""
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    return page.imagewidth, page.rowsperstrip


def _is_rgb(page: TiffPage) -> bool:
    is_jpeg = page.compression == COMPRESSION.JPEG
    colours = page.photometric == PHOTOMETRIC.RGB or (
        page.photometric == PHOTOMETRIC.YCBCR and is_jpeg
    )
    return colours and page.dtype == np.uint8 and page.samplesperpixel in (3, 4)


def _decode(page: TiffPage, data: bytes, index: int) -> Pixels:
    if page.compression == COMPRESSION.JPEG:
        # Without this, the decoder would fill the rest of a truncated tile with grey.
        if not data.rstrip(b"\0").endswith(b"\xff\xd9"):
            raise ValueError("a JPEG tile is incomplete")
        if (page.samplesperpixel, page.planarconfig) == (3, 1):
            # The page says what the colours are. Aperio's JPEG headers would mislead the decoder.
            stored = "RGB" if page.photometric == PHOTOMETRIC.RGB else "YCbCr"
            return imagecodecs.jpeg8_decode(
                data, tables=page.jpegtables, colorspace=stored, outcolorspace="RGB"
            )
    pixels = page.decode(data, index, jpegtables=page.jpegtables)[0]
    assert pixels is not None
    return np.asarray(pixels[0])
