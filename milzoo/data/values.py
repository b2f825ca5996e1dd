"""Arithmetic on a bag's features, in blocks of rows that fit in the processor's cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

_BLOCK_VALUES = 2**18
_FEW_VALUES = 2**13  # up to here, plain numpy is done before torch has started


def float32_blocks(features: NDArray[Any]) -> Iterator[NDArray[np.float32]]:
    """(tiles, width) `features` as contiguous float32. Each block may overwrite the one before."""
    if features.size <= _FEW_VALUES:
        yield np.ascontiguousarray(features, np.float32)
        return
    room = _room_for_a_block(features, np.float32)
    for start in range(0, len(features), len(room)):
        block = features[start : start + len(room)]
        if block.dtype == np.float16:  # torch converts it nine times as fast as numpy does
            halves = torch.from_numpy(np.require(block, requirements=["C", "A", "W"]))
            yield torch.from_numpy(room[: len(block)]).copy_(halves).numpy()
        else:
            yield np.ascontiguousarray(block, np.float32)


def mean_and_variance(features: NDArray[Any]) -> NDArray[np.float64]:
    """(2, width): numpy's `mean` and `var` over the tiles in float64, to the last bit."""
    if features.size <= _FEW_VALUES or features.shape[1] == 1:
        values = np.ascontiguousarray(features, np.float32)
        return np.array([values.mean(0, dtype=np.float64), values.var(0, dtype=np.float64)])
    mean = _column_sums(features) / len(features)
    return np.array([mean, _column_sums(features, squared_from=mean) / len(features)])


def _column_sums(
    features: NDArray[Any], squared_from: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Of the values, or of their squared distances from `squared_from`.

    Rounding depends on the order. numpy adds row after row if there are several columns, so the
    sum so far goes into the first row of each block.
    """
    total, room = np.zeros(features.shape[1]), _room_for_a_block(features, np.float64)
    for block in float32_blocks(features):
        terms = room[: len(block)]
        terms[:] = block
        if squared_from is not None:
            torch.from_numpy(terms).sub_(torch.from_numpy(squared_from)).square_()
        terms[0] += total
        total = terms.sum(0)
    return total


def _room_for_a_block(features: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    tiles, width = features.shape
    return np.empty((max(1, min(tiles, _BLOCK_VALUES // width)), width), dtype)
