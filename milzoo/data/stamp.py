"""Recognising STAMP's feature files, whose coordinates are never level-0 pixels.

Version 2 writes microns. Version 1 writes whole numbers that look like pixels, but 224 of them are
256 microns, and they are (y, x) if the slide came from its cache and (x, y) if not. The file does
not say which, so its tiles cannot be placed on the slide.
"""

from typing import Any

from milzoo.data.grid import measure_step


def is_from_stamp(file: Any) -> bool:
    """`file` is an open .h5."""
    if "feats" not in file or "coords" not in file:
        return False
    if "augmented" in file or {"stamp_version", "unit", "tile_size_um"} & set(file.attrs):
        return True
    # STAMP itself takes a file that states nothing for version 1 if its tiles are 224 apart.
    coords = file["coords"]
    unlabelled = not coords.attrs and coords.shape[1:] == (2,)
    return unlabelled and measure_step(coords[()], None).size == 224
