"""Convolution, ReLU and 2 x 2 max pooling as one layer.

Of each four outputs at most one gets a gradient, and none does if all are negative. A library
multiplies by all those zeros. On a CPU, it is three times as fast to visit the winners alone.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

_NO_WINNER = 4
"""The corners of a pooled cell are 0 to 3, in reading order."""

_CACHE_LINE = 16
"""In floats. Filters are padded to whole lines, since a vector that straddles two loads slowly."""

_compiled = numba.njit(fastmath={"contract"}, error_model="numpy")


class ConvPool(nn.Conv2d):
    """(images, in_channels, height, width) -> (images, out_channels, rows, columns)."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int):
        super().__init__(in_channels, out_channels, kernel)

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and not torch.is_autocast_enabled("cpu"):
            pooled: Tensor = _Sparse.apply(input, self.weight, self.bias)
            return pooled
        # ReLU commutes with the maximum, and after it has a quarter of the work.
        return F.max_pool2d(super().forward(input), 2).relu_()


class _Sparse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        maps = F.conv2d(images, weight, bias)
        count, filters, height, width = maps.shape
        pooled = maps.new_empty(count, height // 2, width // 2, filters)
        winners = torch.empty_like(pooled, dtype=torch.uint8)
        _pooling(filters)(_channels_last(maps), pooled.numpy(), winners.numpy())
        ctx.save_for_backward(images, weight, winners)
        return pooled.permute(0, 3, 1, 2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        images, weight, winners = ctx.saved_tensors
        filters, channels, kernel, _ = weight.shape
        wanted = ctx.needs_input_grad[0]
        to_images = torch.zeros_like(images, memory_format=torch.channels_last)
        size = weight[0].numel()
        flat = F.pad(weight.permute(0, 2, 3, 1).flatten(1), (0, -size % _CACHE_LINE))
        to_flat, to_bias = torch.zeros_like(flat), weight.new_zeros(filters)
        _backpropagation(channels, kernel, flat.shape[1], wanted)(
            *(_channels_last(each).reshape(*each.shape[::2], -1) for each in (images, to_images)),
            *(each.numpy() for each in (flat, to_flat, to_bias)),
            *flat.new_zeros(2, 4, flat.shape[1]).numpy(),
            _channels_last(gradient),
            winners.numpy(),
        )
        to_weight = to_flat[:, :size].reshape(filters, kernel, kernel, channels).permute(0, 3, 1, 2)
        return to_images if wanted else None, to_weight.contiguous(), to_bias


def _channels_last(maps: Tensor) -> ndarray:
    return maps.detach().permute(0, 2, 3, 1).contiguous().numpy()


# Each shape is compiled apart, since loops of a known length vectorise far better.


@cache
def _pooling(filters: int) -> Callable[..., None]:
    def pool(maps: ndarray, pooled: ndarray, winners: ndarray) -> None:
        for image in range(len(pooled)):
            for y in range(pooled.shape[1]):
                for x in range(pooled.shape[2]):
                    for f in range(filters):
                        best = np.float32(0)
                        winner = np.uint8(_NO_WINNER)
                        for corner in range(4):
                            value = maps[image, 2 * y + corner // 2, 2 * x + corner % 2, f]
                            if not value <= best:  # Unlike `>`, this keeps a diverged filter's NaN.
                                best, winner = value, np.uint8(corner)
                        pooled[image, y, x, f], winners[image, y, x, f] = best, winner

    return _compiled(pool)


@cache
def _backpropagation(
    channels: int, kernel: int, size: int, reach_images: bool
) -> Callable[..., None]:
    """Images are (images, height, width * channels), and filters and windows are `size` long.

    An unsigned index spares numba its check for a negative one, which stops vectorisation.
    """
    line = kernel * channels

    def backpropagate(
        images: ndarray,
        to_images: ndarray,
        weight: ndarray,
        to_weight: ndarray,
        to_bias: ndarray,
        windows: ndarray,
        to_windows: ndarray,
        gradient: ndarray,
        winners: ndarray,
    ) -> None:
        live = np.empty(len(weight), np.uint32)
        for image, y, x in np.ndindex(gradient.shape[:3]):
            for corner in range(4):
                top, left = 2 * y + corner // 2, (2 * x + corner % 2) * channels
                for row in range(kernel):
                    for i in range(line):
                        pixel = image, uint64(top + row), uint64(left + i)
                        windows[corner, uint64(row * line + i)] = images[pixel]

            count = uint64(0)
            for f in range(len(weight)):  # An `if` here would be mispredicted half the time.
                live[count] = f
                count += uint64(winners[image, y, x, f] != _NO_WINNER)
            for f in live[:count]:
                winner, slope = winners[image, y, x, f], gradient[image, y, x, f]
                to_bias[f] += slope
                for i in range(size):
                    to_weight[f, i] += slope * windows[winner, i]
                for i in range(size if reach_images else 0):
                    to_windows[winner, i] += slope * weight[f, i]

            for corner in range(4 if reach_images else 0):
                top, left = 2 * y + corner // 2, (2 * x + corner % 2) * channels
                for row in range(kernel):
                    for i in range(line):
                        pixel = image, uint64(top + row), uint64(left + i)
                        to_images[pixel] += to_windows[corner, uint64(row * line + i)]
                to_windows[corner] = 0

    return _compiled(backpropagate)
