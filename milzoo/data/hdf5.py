"""The .h5 files of TRIDENT, CLAM, STAMP, PathForge and milzoo."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from milzoo.data.made_with import tiling
from milzoo.data.slide_arrays import SlideArrays, from_arrays, loaded
from milzoo.data.stamp import is_from_stamp


def read_h5(path: Path) -> SlideArrays:
    import h5py

    with h5py.File(path, "r") as file:
        if "bags" in file:
            return _read_pathforge(file["bags"])
        slide = from_arrays(file)
        encoder = _text(file.attrs.get("extractor"))  # STAMP
        if "features" in file:
            encoder = encoder or _text(file["features"].attrs.get("encoder"))  # TRIDENT
        slide = with_tiling(
            replace(slide, encoder=encoder, in_pixels=not is_from_stamp(file)), file
        )
        # milzoo's own files also tell apart two sets of local weights with one name.
        weights = json.loads(file.attrs.get("milzoo", "{}")).get("settings", {}).get("weights")
        local = {} if weights in (None, "published") else {"weights": weights}
        return replace(slide, stated=slide.stated | local)


def _read_pathforge(bags: Any) -> SlideArrays:
    found = [(bag, name) for bag in bags.values() for name in bag.get("features", ())]
    if len(found) != 1:
        raise ValueError(f"it holds {len(found)} sets of features and must hold one")
    bag, encoder = found[0]
    named = re.search(r"(\d+)px_(\d+\.?\d*)mpp", bag.name)
    stated = tiling(int(named[1]), mpp=float(named[2])) if named else {}
    features, coords = loaded(bag["features"][encoder]), loaded(bag["coords"])[:, :2]
    return SlideArrays(features, coords, encoder=encoder, stated=stated)


def with_tiling(slide: SlideArrays, file: Any) -> SlideArrays:
    """Add the tile size, which each tool states in its own way."""
    if "coords" not in file:
        return slide
    stated = {**file.attrs, **file["coords"].attrs}

    def number(name: str) -> float:
        with suppress(KeyError, ValueError, TypeError, IndexError):  # TRIDENT writes "None"
            if 0 < (value := float(np.ravel(stated[name])[0])) < np.inf:
                return value
        return 0.0

    if tile := number("patch_size_level0"):  # TRIDENT
        overlap = number("overlap") / (number("patch_size") or tile)
        made = tiling(number("patch_size"), number("target_magnification"))
        return replace(slide, tile=tile, overlap=overlap, stated=slide.stated | made)
    # CLAM's patch size is no statement of what the encoder saw: it is doubled for scans at 40x.
    clam = number("patch_size") * number("downsample")
    microns, pixels = number("tile_size_um") or number("tile_size"), number("tile_size_px")  # STAMP
    made = tiling(pixels, number("target_magnification"), microns / pixels if pixels else 0)
    return replace(slide, tile=clam or microns or None, stated=slide.stated | made)


def _text(value: Any) -> str | None:
    text = value.decode() if isinstance(value, bytes) else str(value)
    # Notes are published, and an encoder may be named by the path of its weights.
    return None if text in ("", "None") else Path(text).name if Path(text).is_absolute() else text
