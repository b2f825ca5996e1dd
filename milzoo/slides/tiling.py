"""Where a slide's tiles lie."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from milzoo.data.ids import slide_id
from milzoo.errors import InputError
from milzoo.files import replacing
from milzoo.slides import tissue
from milzoo.slides.image import SlideImage
from milzoo.slides.settings import Preparation
from milzoo.tasks.base import Indices

_THUMBNAIL = 2048  # its longest side, at most


@dataclass(frozen=True, eq=False)
class Tiling:
    """Lengths are in level-0 pixels.

    Attributes:
        coords: (tiles, 2): the top-left corners, x then y, row by row.
        mpp_from: `slide`, or the setting that stood in: `mpp` or `mpp_table`.
        magnification: That of level 0.
        thumbnail: The slide, `thumbnail_scale` times smaller.
    """

    coords: Indices
    side: int
    step: int
    mpp: float
    mpp_from: str
    magnification: float
    thumbnail: Image.Image
    thumbnail_scale: int

    def picture(self) -> Image.Image:
        """The thumbnail with each tile outlined."""
        picture = self.thumbnail.copy()
        draw = ImageDraw.Draw(picture)
        for box in np.hstack([self.coords, self.coords + self.side]) / self.thumbnail_scale:
            draw.rectangle(box.tolist(), outline=(0, 110, 60))
        return picture


def find_tiles(image: SlideImage, settings: Preparation, threads: int = 1) -> Tiling:
    """The tiles that hold tissue, on one grid from the slide's top-left corner."""
    mpp, mpp_from = _resolution(image, settings)
    magnification = nominal_magnification(mpp)
    scale = magnification / settings.magnification
    if scale < 1:
        raise InputError(
            f"{image.path} is too coarse: it was scanned at {magnification:.3g}x, so it has no "
            f"{settings.magnification:g}x. Lower --magnification for all slides, or leave it out."
        )
    side, step = round(settings.tile * scale), round((settings.tile - settings.overlap) * scale)
    xs, ys = (np.arange(0, max(1, length - side + step), step) for length in image.size)
    coords = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)

    coarse, small = 2 ** round(math.log2(tissue.MICRONS / mpp)), thumbnail_scale(image)
    overview = image.overview(finer := min(coarse, small), threads)
    thumbnail = Image.fromarray(overview).reduce(small // finer)
    if coarse > finer:
        overview = np.asarray(Image.fromarray(overview).reduce(coarse // finer))
    mask = tissue.find_tissue(overview, settings.min_colour)
    kept = coords[coverage(mask, coarse, coords, side) >= settings.min_tissue]
    return Tiling(kept, side, step, mpp, mpp_from, magnification, thumbnail, small)


def tile_slide(
    image: SlideImage, thumbnails: Path, settings: Preparation, threads: int = 1
) -> Tiling:
    """Find a slide's tiles and save a picture of them. A slide with none is an error."""
    tiling = find_tiles(image, settings, threads)
    picture = thumbnails / f"{slide_id(image.path.name)}.jpg"
    with replacing(picture) as scratch:
        tiling.picture().save(scratch, "JPEG", quality=85)
    if not len(tiling.coords):
        raise InputError(
            f"{image.path} has no tile with enough tissue. Look at {picture}. If the stain has "
            f"faded, try --min-colour {max(1, settings.min_colour // 2)} (in a suite, "
            "data.prepare.min_colour)."
        )
    return tiling


def nominal_magnification(mpp: float) -> float:
    """Scanners call both 0.226 and 0.25 microns 40x. So do we, and need not resample a level."""
    exact = 10 / mpp
    nominal = 10 * 2.0 ** round(math.log2(exact / 10))
    return nominal if abs(exact / nominal - 1) < 0.15 else exact


def thumbnail_scale(image: SlideImage) -> int:
    return 1 << max(0, math.ceil(math.log2(max(image.size) / _THUMBNAIL)))


def coverage(
    mask: NDArray[np.bool_], scale: float, coords: Indices, side: float
) -> NDArray[np.float64]:
    """The share of each tile that `mask` covers, given its level-0 pixels per pixel."""
    totals = np.zeros((len(mask) + 1, mask.shape[1] + 1), np.int32)
    for row, line in enumerate(mask):  # by rows, so that no second array of this size is needed
        totals[row + 1, 1:] = totals[row, 1:] + line.cumsum(dtype=np.int32)
    start = np.rint(coords / scale).astype(np.int64)
    stop = np.maximum(np.rint((coords + side) / scale).astype(np.int64), start + 1)
    (left, top), (right, bottom) = (corner.clip(0, mask.shape[::-1]).T for corner in (start, stop))
    inside = totals[bottom, right] - totals[bottom, left] - totals[top, right] + totals[top, left]
    return np.asarray(inside / (stop - start).prod(1))


def _resolution(image: SlideImage, settings: Preparation) -> tuple[float, str]:
    if listed := settings.listed_mpp(slide_id(image.path.name)):
        return listed, "mpp_table"
    try:
        return image.stated_mpp(), "slide"
    except InputError:
        if settings.mpp is None:
            raise
        return settings.mpp, "mpp"
