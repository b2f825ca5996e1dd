"""The pixels of a whole-slide image, through OpenSlide. Positions are (x, y) at level 0."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import TypeAlias

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from milzoo.errors import InputError
from milzoo.slides.settings import COARSEST, FINEST

Pixels: TypeAlias = NDArray[np.uint8]

_BLOCK = 2048  # the side of the largest region that an overview reads at once
_CACHE = 128 << 20  # holds a row of the file's own tiles, so that each is decoded once


class SlideImage:
    """An open slide, which threads may share. In a `with` block, damage is an `InputError`.

    Attributes:
        size: Width and height at level 0.
        scales: The level-0 pixels per pixel of each level.
    """

    def __init__(self, path: Path):
        self.path = path
        try:
            path.open("rb").close()
            self._slide = openslide.OpenSlide(path)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except openslide.OpenSlideError as error:
            raise InputError(f"{path} is damaged, or not a slide: {error}.") from error
        self._slide.set_cache(openslide.OpenSlideCache(_CACHE))
        self.properties = dict(self._slide.properties)
        self.size = self._slide.dimensions
        self._reported = self._slide.level_downsamples
        self.scales = [1.0]
        for level in range(1, self._slide.level_count):
            self.scales.append(self._true_scale(level))

    def __enter__(self) -> SlideImage:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._slide.close()
        if isinstance(error, openslide.OpenSlideError):
            raise InputError(f"{self.path} is damaged: {error}.") from error

    def stated_mpp(self) -> float:
        """Microns per pixel as the file has them, or else from its objective: 10x is 1 micron."""
        x, y = self._number("openslide.mpp-x"), self._number("openslide.mpp-y")
        power = self._number("openslide.objective-power") or self._number("aperio.AppMag")
        mpp = x or y or (power and 10 / power)
        if not mpp:
            fault = "states no resolution"
        elif not FINEST <= mpp <= COARSEST:
            fault = f"states {mpp:.4g} microns per pixel, which no scanner has"
        elif x and y and not math.isclose(x, y, rel_tol=0.05):
            fault = f"states pixels of {x:.4g} by {y:.4g} microns"
        else:
            return mpp
        raise InputError(
            f"{self.path} {fault}. Give its microns per pixel with --mpp or --mpp-table "
            "(in a suite, data.prepare.mpp or data.prepare.mpp_table)."
        )

    def square(self, x: int, y: int, side: int, pixels: int) -> Pixels:
        """(pixels, pixels, RGB): the square with that top-left corner and side."""
        level = self.level_for(side / pixels)
        span = round(side / self.scales[level])
        return np.asarray(_shrunk(self._region(x, y, level, (span, span)), (pixels, pixels)))

    def overview(self, scale: int) -> Image.Image:
        """The whole slide, `scale` times smaller. Read in blocks, as there may be no pyramid."""
        level = self.level_for(scale)
        whole = Image.new("RGB", (-(-self.size[0] // scale), -(-self.size[1] // scale)))
        ratio = scale / self.scales[level]
        step = max(1, int(_BLOCK / ratio))
        for top in range(0, whole.height, step):
            for left in range(0, whole.width, step):
                size = min(step, whole.width - left), min(step, whole.height - top)
                span = round(size[0] * ratio), round(size[1] * ratio)
                block = self._region(left * scale, top * scale, level, span)
                whole.paste(_shrunk(block, size), (left, top))
        return whole

    def level(self, level: int) -> Pixels:
        """(height, width, RGBA): all of a level as it is stored, for a mask of class numbers."""
        size = self._slide.level_dimensions[level]
        return np.asarray(self._slide.read_region((0, 0), level, size))

    def level_for(self, scale: float) -> int:
        """The coarsest level that has all the detail of `scale`."""
        return max((n for n, own in enumerate(self.scales) if own <= scale * 1.01), default=0)

    def _region(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        # OpenSlide divides the position by its own estimate of the level's scale.
        skew = self._reported[level] / self.scales[level]
        region = self._slide.read_region((round(x * skew), round(y * skew)), level, size)
        if region.getchannel("A").getextrema()[0] != 255:  # what was not scanned is glass
            region = Image.alpha_composite(Image.new("RGBA", size, "white"), region)
        return region.convert("RGB")

    def _true_scale(self, level: int) -> float:
        """A power of two, if rounding or padding to whole tiles explains the level's size."""
        actual = np.array(self._slide.level_dimensions[level])
        tile = self._number(f"openslide.level[{level}].tile-width") or 1
        fits = [
            float(2**power)
            for power in range(1, 16)
            for exact in [np.array(self.size) / 2**power]
            if (abs(actual - exact) <= 1).all() or (actual == np.ceil(exact / tile) * tile).all()
        ]
        # A level of one padded tile fits many scales. Pyramids keep their ratio.
        expected = self.scales[-1] ** 2 / self.scales[-2] if level > 1 else 2
        return min(fits, key=lambda scale: abs(scale - expected), default=self._reported[level])

    def _number(self, name: str) -> float:
        with suppress(KeyError, ValueError):
            if 0 < (value := float(self.properties[name])) < math.inf:
                return value
        return 0.0


def _shrunk(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    factor = image.width // size[0]
    if image.size == (factor * size[0], factor * size[1]):
        return image.reduce(factor)  # the mean of each block, as in a pyramid
    return image.resize(size, Image.Resampling.BICUBIC)
