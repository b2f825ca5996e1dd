"""Telling tissue from glass, padding and pen by colour.

The thresholds do not adapt to the slide. One that does, as Otsu's, finds tissue on an empty slide
and glass on a full one.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from milzoo.slides.settings import MIN_COLOUR
from milzoo.slides.tiff import Pixels

MICRONS = 8
"""The pixel size that the rules expect: nuclei and their surroundings have blended by then."""

_BAND = 256
_REACH = 8  # how far the filters of `_tissue_in` look, all together


def find_tissue(pixels: Pixels, min_colour: int) -> NDArray[np.bool_]:
    """(height, width, RGB) -> (height, width). It works in bands, to bound its memory."""
    glass = _glass(pixels, faded=min_colour < MIN_COLOUR)
    mask = np.empty(pixels.shape[:2], bool)
    for top in range(0, len(pixels), _BAND):
        start = max(0, top - _REACH)
        band = _tissue_in(pixels[start : top + _BAND + _REACH], glass, min_colour)
        mask[top : top + _BAND] = band[top - start :][:_BAND]
    return mask


def _tissue_in(pixels: Pixels, glass: NDArray[np.int64], min_colour: int) -> NDArray[np.bool_]:
    red, green, blue = (
        np.minimum(np.arange(256) * 255 // int(white), 255).astype(np.int16)[pixels[..., channel]]
        for channel, white in enumerate(glass)
    )
    brightest = np.maximum(np.maximum(red, green), blue)
    chroma = brightest - np.minimum(np.minimum(red, green), blue)
    # Glass, shadow, black padding and black pen are all grey. The darker, the more tint they carry.
    coloured = chroma >= min_colour + (255 - brightest) // 12
    pen = coloured & (
        ((green > red + 12) & (green > blue - 12))
        | ((blue > red + 60) & ((green > red) | (blue > 3 * red)))
        | ((red > blue + 110) & (blue < green + 25))
    )
    # A stroke fades into colours that a stain could have. Specks of ink or blood have no such rim.
    strokes = ndimage.maximum_filter(ndimage.minimum_filter(pen, 3), 7)
    closed = ndimage.minimum_filter(ndimage.maximum_filter(coloured & ~pen & ~strokes, 5), 5)
    return np.asarray(closed & ~strokes)


def _glass(pixels: Pixels, faded: bool) -> NDArray[np.int64]:
    """The colour of the glass, which some scanners tint: a pale one that covers much of a slide."""
    sample = pixels[::4, ::4].reshape(-1, 3)
    darkest = sample.min(1)
    pale = sample[(darkest > 180) & (darkest < 252) & (sample.max(1) - darkest < 30)]
    bins = (pale // 8) @ np.array([1024, 32, 1], np.int32)
    counts = np.bincount(bins, minlength=1)
    common = np.flatnonzero(counts >= max(1, len(sample) / 20))
    if not len(common):
        return np.full(3, 255)
    # Faded tissue is pale too, and may cover more of the slide. It is darker in green than glass.
    chosen = common[(common // 32 % 32).argmax()] if faded else counts.argmax()
    return np.asarray(np.median(pale[bins == chosen], axis=0), np.int64)
