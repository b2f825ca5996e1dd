"""The nearest-neighbour graph of a batch, and sums over its edges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags, at_least_float32
from milzoo.errors import InputError
from milzoo.layers.linear import linear
from milzoo.layers.precision import without_autocast

MOST_FEATURE_TILES = 50_000
"""The largest bag that gets a feature graph, whose search takes time quadratic in the bag."""

_DISTANCES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Graph:
    """An undirected graph of tiles.

    Attributes:
        neighbours: (edges,): the neighbours of tile 0, then those of tile 1, and so on.
        degrees: (tiles,): how many each tile has.
    """

    neighbours: Tensor
    degrees: Tensor

    @classmethod
    def of(cls, bags: Bags, k: int, by_features: bool, self_loops: bool = True) -> "Graph":
        """Join each tile to its k nearest: in space, or without coordinates in features."""
        if by_features or bags.coords is None:
            nearest = nearest_in_features(bags, k)
        else:
            nearest = nearest_in_space(bags.coords, bags.slide_index, k)
        return cls.from_nearest(nearest, bags, self_loops)

    @classmethod
    def from_nearest(cls, nearest: Tensor, bags: Bags, self_loops: bool = True) -> "Graph":
        """Join each tile to its row of `nearest`, (tiles, k), both ways but within its slide."""
        count = len(nearest)
        tiles = torch.arange(count, device=nearest.device)[:, None]
        nearest = nearest.where(bags.slide_index.take(nearest) == bags.slide_index[:, None], tiles)
        ends = torch.cat([tiles, nearest], dim=1)
        # As one number each, edges sort by their first tile, and a mutual pair's twin drops out.
        edges = torch.cat([tiles * count + ends, ends * count + tiles]).unique()
        if not self_loops:
            edges = edges[edges % (count + 1) != 0]
        return cls(edges % count, torch.bincount(edges // count, minlength=count))

    @classmethod
    def joined(cls, graphs: Sequence["Graph"]) -> "Graph":
        """The graph of a batch, from that of each of its bags."""
        if len(graphs) == 1:
            return graphs[0]
        starts = accumulate((len(graph.degrees) for graph in graphs), initial=0)
        neighbours = [
            graph.neighbours + start for graph, start in zip(graphs, starts, strict=False)
        ]
        return cls(torch.cat(neighbours), torch.cat([graph.degrees for graph in graphs]))

    def sum(self, values: Tensor) -> Tensor:
        """The adjacency matrix times `values`, (tiles, width)."""
        sums: Tensor = _NeighbourSum.apply(values, self)
        return sums

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.degrees[:, None]


def feature_graph_obstacle(most_tiles: int) -> str | None:
    """For the `obstacle` of a pooler that builds its graph from features."""
    if most_tiles <= MOST_FEATURE_TILES:
        return None
    return (
        f"builds a graph from features for bags of up to {MOST_FEATURE_TILES:,} tiles, "
        f"and one has {most_tiles:,}"
    )


def nearest_in_space(coords: Tensor, slide: Tensor, k: int) -> Tensor:
    """(tiles, up to k + 1): each tile and the k nearest to it, those of its own slide first.

    On a grid many tiles are equally near. Of those, the least x wins and then the least y, so
    that the order of the tiles does not matter.
    """
    from scipy.spatial import KDTree

    xy = coords.double().numpy(force=True)
    apart = slide.numpy(force=True) * (2 * np.ptp(xy) + 1)
    rank = np.lexsort((xy[:, 1], xy[:, 0])).argsort()
    # One tree holds the batch. Its third axis parts the slides. Its fourth, on which the queries
    # are 0, adds to each squared distance a trifle that grows with the rank.
    points = np.column_stack([xy, apart, np.sqrt(1e-4 * rank / len(rank))])
    tree = KDTree(points, balanced_tree=False)
    _, nearest = tree.query(points * [1, 1, 1, 0], k=min(k + 1, len(points)))
    return torch.as_tensor(nearest, device=coords.device).reshape(len(points), -1)


def nearest_in_features(bags: Bags, k: int) -> Tensor:
    """(tiles, k + 1): each tile and the k most like it in its bag, those of its own slide first.

    The rows of a smaller bag are filled up with the tile itself.
    """
    if max(bags.sizes) > MOST_FEATURE_TILES:
        raise InputError(
            f"A bag has {max(bags.sizes):,} tiles, and a graph built from features is limited to "
            f"{MOST_FEATURE_TILES:,}. Give the tiles coordinates, or sample fewer of them."
        )
    x = at_least_float32(bags.features.detach())
    norms = x.square().sum(1)

    def distances(rows: slice, bag: slice) -> Tensor:
        # The squared distance, less a term that is the same along each row.
        far = torch.addmm(norms[bag], x[rows], x[bag].T, alpha=-2)
        if bags.slides is not None:
            far.masked_fill_(bags.slides[rows, None] != bags.slides[bag], torch.inf)
        return far

    return _search(distances, bags, k + 1, largest=False)


def largest_products(queries: Tensor, keys: Tensor, bags: Bags, k: int) -> Tensor:
    """(tiles, k): the tiles of its bag whose keys have the largest products with a tile's query.

    The rows of a smaller bag are filled up with the tile itself.
    """
    queries, keys = at_least_float32(queries.detach()), at_least_float32(keys.detach())
    return _search(lambda rows, bag: linear(queries[rows], keys[bag]), bags, k, largest=True)


def _search(compare: Callable[[slice, slice], Tensor], bags: Bags, k: int, largest: bool) -> Tensor:
    """The top k of each row of `compare(rows, bag)`, which never holds a whole large bag."""
    best, start = segment.positions(bags)[:, None].repeat(1, k), 0
    with without_autocast(best):
        for size in bags.sizes:
            bag = slice(start, start + size)
            start, step, found = bag.stop, max(_DISTANCES_AT_ONCE // size, 1), min(k, size)
            for first in range(bag.start, bag.stop, step):
                rows = slice(first, min(first + step, bag.stop))
                top = compare(rows, bag).topk(found, largest=largest, sorted=False)
                best[rows, :found] = top.indices
    return best + bags.offsets[bags.index, None]


class _NeighbourSum(torch.autograd.Function):
    """Sums without a row per edge. The matrix is symmetric, so the gradient is the same sum."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, graph: Graph) -> Tensor:
        ctx.graph = graph
        starts = graph.degrees.cumsum(0) - graph.degrees
        return F.embedding_bag(graph.neighbours, values.detach().contiguous(), starts, mode="sum")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.graph.sum(grad), None
