"""A slide's arrays, as every reader gives them."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from milzoo.data.findings import Flaw, Unusable
from milzoo.data.row_chunks import read_row_chunks

MAX_TILES = 10_000_000
MAX_VALUES = 2**32

_FEATURE_KEYS = ("features", "feats", "patch_embeddings", "embeddings", "arr_0")


@dataclass(frozen=True, eq=False)
class SlideArrays:
    """A slide as its files have it, not yet checked.

    Attributes:
        labels: Each tile's class.
        tile: The side of a tile in the units of `coords`, if the files state it.
        overlap: The share of that side which a tile has in common with the next.
        centred: Whether `coords` are the tiles' centres and not their top-left corners.
        stated: What the files say of their making besides the encoder: see `made_with.tiling`.
        misfit: How the slide's patches file disagrees with its features, if it does.
        in_pixels: False if the files show that `coords` are not level-0 pixels.
    """

    features: NDArray[Any]
    coords: NDArray[Any] | None = None
    labels: NDArray[Any] | None = None
    tile: float | None = None
    overlap: float = 0.0
    centred: bool = False
    encoder: str | None = None
    stated: dict[str, str] = field(default_factory=dict)
    misfit: str = ""
    in_pixels: bool = True


def as_array(values: Any) -> NDArray[Any]:
    """An array of `values`, which may be a tensor of any type on any device."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(values, torch.Tensor):
        return np.asarray(values)
    tensor = values.detach().cpu()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        tensor = tensor.float()  # numpy has no bfloat16 or float8, and float32 holds them exactly
    return np.asarray(tensor.numpy())


def from_arrays(arrays: Mapping[str, Any]) -> SlideArrays:
    key = next((key for key in _FEATURE_KEYS if key in arrays), None)
    if key is None:
        raise ValueError(f"it holds {', '.join(map(str, arrays)) or 'nothing'} but no 'features'")
    coords, labels = (
        loaded(arrays[name]) if name in arrays else None for name in ("coords", "inst_labels")
    )
    return SlideArrays(loaded(arrays[key]), coords, labels)


def loaded(stored: Any) -> NDArray[Any]:
    """A small HDF5 file can declare an array of any size, so that is checked before it is read."""
    if hasattr(stored, "maxshape") and stored.shape:
        hollow = stored.nbytes > max(2**26, 1000 * stored.id.get_storage_size())
        if hollow or max(stored.shape) > MAX_TILES or math.prod(stored.shape) > MAX_VALUES:
            cause = (
                "far more than the file holds" if hollow else f"the limit is {MAX_TILES:,} tiles"
            )
            raise Unusable(Flaw.TOO_LARGE, f"shape {stored.shape}, {cause}")
        if (values := read_row_chunks(stored)) is not None:
            return values
    return as_array(stored)
