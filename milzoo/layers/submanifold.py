"""Submanifold sparse convolution (Graham and van der Maaten, 2017)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo.layers.linear import linear
from milzoo.layers.sparse_map import SparseMap, Windows

# Below this share of occupied window cells, gathering wide rows costs less than unused products.
_CROWDED = 0.35


class SubmanifoldConv(nn.Module):
    """A convolution that reads and writes occupied cells only: (sites, in) -> (sites, out).

    It equals a zero-padded `conv2d` with the weight `weight.permute(2, 3, 0, 1)`, read at the
    sites.
    """

    __call__: Callable[..., Tensor]

    def __init__(self, in_channels: int, out_channels: int, kernel: int):
        super().__init__()
        spread = (2 / (kernel**2 * in_channels)) ** 0.5
        self.weight = nn.Parameter(spread * torch.randn(kernel, kernel, out_channels, in_channels))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Tensor, grid: Windows) -> Tensor:
        # Going by pair reads the counts, which a GPU would wait for and a replayed step cannot do.
        if (
            x.is_cpu
            and isinstance(grid, SparseMap)
            and sum(grid.pair_counts) <= _CROWDED * grid.neighbours.numel()
        ):
            return self.by_pair(x, grid)
        return self.by_window(x, grid)

    def by_window(self, x: Tensor, grid: Windows) -> Tensor:
        """Multiply each site by the whole kernel at once, then gather the narrow products."""
        products = linear(x, self.weight.flatten(0, 2))
        sums: Tensor = _WindowSum.apply(products, grid)
        return sums + self.bias

    def by_pair(self, x: Tensor, grid: SparseMap) -> Tensor:
        """Multiply only the neighbours that exist."""
        weights, counts = list(self.weight.flatten(0, 1).unbind()), list(grid.pair_counts)
        centre = len(weights) // 2
        out = linear(x, weights.pop(centre), self.bias)
        del counts[centre]
        if not any(counts):
            return out
        site, neighbour = grid.pairs
        # A sparse gradient is added to the centre's in place, where a dense one is as large as x.
        products = map(F.linear, F.embedding(neighbour, x, sparse=True).split(counts), weights)
        return out.index_add_(0, site, torch.cat(list(products)))


class _WindowSum(torch.autograd.Function):
    """out[i] = sum_c products[neighbours[i, c], c], for products of shape (sites, cells * out).

    Whoever sees me in one cell of the window is seen by me in the opposite one, so the backward
    pass is a gather too, and not the scatter that autograd would make of it.
    """

    @staticmethod
    def forward(ctx: Any, products: Tensor, grid: Windows) -> Tensor:
        sites, cells = grid.neighbours.shape
        ctx.save_for_backward(grid.neighbours)
        rows = grid.neighbours.clamp_min(0) * cells + torch.arange(cells, device=products.device)
        table = products.detach().view(sites * cells, -1)
        return F.embedding_bag(rows, table, mode="sum", per_sample_weights=grid.occupied.to(table))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (neighbours,) = ctx.saved_tensors
        with_blank = F.pad(grad, (0, 0, 1, 0))
        return F.embedding(neighbours.flip(1) + 1, with_blank).flatten(1), None
