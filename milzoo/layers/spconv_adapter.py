"""The submanifold convolution computed by spconv, on the same weights."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from milzoo.errors import InputError
from milzoo.layers.sparse_map import SparseMap, Windows
from milzoo.layers.submanifold import SubmanifoldConv


class SpconvConv(SubmanifoldConv):
    """`SubmanifoldConv` with spconv's neighbour search and products, always in float32."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int):
        _ops()
        super().__init__(in_channels, out_channels, kernel)

    def forward(self, x: Tensor, grid: Windows) -> Tensor:
        assert isinstance(grid, SparseMap)
        weight = self.weight.permute(2, 0, 1, 3).float().contiguous()
        out: Tensor = _Convolve.apply(x.float().contiguous(), weight, *_find_pairs(grid))
        return out + self.bias


@cache
def _ops() -> ModuleType:
    try:
        with warnings.catch_warnings(action="ignore"):
            return import_module("spconv.pytorch.ops")
    except ImportError as error:
        raise InputError(
            f"backend=spconv needs spconv, which failed to load ({error}). "
            'Install it with `pip install ".[spconv]"`, or use backend=torch.'
        ) from error


def _find_pairs(grid: SparseMap) -> tuple[Tensor, Tensor]:
    slides, *shape = (grid.positions.amax(0) + 1).tolist()
    if slides * math.prod(shape) >= 2**31:  # spconv's cell numbers would wrap around in silence.
        raise InputError(
            f"A map of {slides} x {shape[0]:,} x {shape[1]:,} cells is too large for "
            "backend=spconv. Raise the downsampling, or use backend=torch."
        )
    _, pairs, counts = _ops().get_indice_pairs(
        grid.positions.int(),
        slides,
        shape,
        _ops().ConvAlgo.Native,
        ksize=[grid.kernel] * 2,
        stride=[1, 1],
        padding=[grid.kernel // 2] * 2,
        dilation=[1, 1],
        out_padding=[0, 0],
        subm=True,
    )
    return pairs, counts


@contextmanager
def _safely(device: torch.device) -> Iterator[Any]:
    """spconv's operations, shielded from autocast and from their two faults on a CPU.

    There they give wrong sums on more than one thread, and the backward pass asks for a CUDA
    stream.
    """
    ops: Any = _ops()
    threads, get_stream = torch.get_num_threads(), ops.get_current_stream
    try:
        if device.type == "cpu":
            torch.set_num_threads(1)
            ops.get_current_stream = lambda: 0
        with torch.autocast(device.type, enabled=False):
            yield ops
    finally:
        torch.set_num_threads(threads)
        ops.get_current_stream = get_stream


class _Convolve(torch.autograd.Function):
    """spconv's own autograd function would run its backward pass outside `_safely`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, pairs: Tensor, counts: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, pairs, counts)
        with _safely(x.device) as ops:
            out: Tensor = ops.indice_conv(x, weight, pairs, counts, len(x), subm=True)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight, pairs, counts = ctx.saved_tensors
        with _safely(x.device) as ops:
            for_x, for_weight = ops.indice_conv_backward(x, weight, grad, pairs, counts, subm=True)
        return for_x, for_weight, None, None
