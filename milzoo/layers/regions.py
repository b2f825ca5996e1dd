"""Bags folded into squares, and the squares cut into regions."""

import math
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from milzoo import segment
from milzoo.bags import Bags


class Regions:
    """Each bag fills, row by row, the smallest square of `count` x `count` equal regions.

    The rest of the square is zeros.
    """

    def __init__(self, bags: Bags, count: int):
        sides = [math.isqrt(size - 1) // count + 1 for size in bags.sizes]
        self._shapes = [(n, count**2, side**2) for side, n in sorted(Counter(sides).items())]
        # The squares lie end to end from the smallest to the largest, each region by region.
        side = (bags.counts - 1).double().sqrt().long() // count + 1
        areas, order = ((count * side) ** 2).sort(stable=True)
        start = torch.empty_like(areas).scatter_(0, order, areas.cumsum(0) - areas)
        side, position = segment.spread(side, bags), segment.positions(bags)
        row, column = position // (count * side), position % (count * side)
        region = row // side * count + column // side
        within = row % side * side + column % side
        self._slots = segment.spread(start, bags) + region * side**2 + within

    def apply(self, layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Put `x`, (tiles, width), through a layer that takes (bags, regions, area, width)."""
        sizes = [math.prod(shape) for shape in self._shapes]
        squares = x.new_zeros(sum(sizes), x.shape[1]).index_copy_(0, self._slots, x)
        groups = zip(squares.split(sizes), self._shapes, strict=True)
        outputs = [layer(group.unflatten(0, shape)).flatten(0, 2) for group, shape in groups]
        return torch.cat(outputs).index_select(0, self._slots)
