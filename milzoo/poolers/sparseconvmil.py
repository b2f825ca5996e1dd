"""SparseConvMIL (Lerousseau, Vakalopoulou, Paragios and Deutsch, 2021)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from milzoo import segment
from milzoo.bags import Bags
from milzoo.errors import InputError
from milzoo.layers.sparse_map import FLIPS, SparseMap, Windows, flip_and_turn, lattice_cells, warp
from milzoo.layers.spconv_adapter import SpconvConv
from milzoo.layers.submanifold import SubmanifoldConv
from milzoo.pooler import CohortShape, Pooled, Pooler
from milzoo.registry import register_pooler


@register_pooler("sparseconvmil")
class SparseConvMIL(Pooler):
    """Sparse convolutions over a map of the tiles, then a mean.

        m_s = the mean of the x_i with floor(coords_i / downsampling) = s    (sites, in_features)
        m   = relu(conv(m)), once for each layer, at the sites only          (sites, channels)
        z   = the mean of m over the bag's sites                             (bags, channels)

    Args:
        channels: The width of every layer, or a list with the width of each.
        depth: The number of layers: two, or as many as `channels` lists.
        kernel: The odd width of the window. At 1 no site sees another.
        downsampling: Pixels per cell. By default each tile has a cell, at the bags' pitch.
        augment: What moves the coordinates in training: `flips` and quarter turns, the paper's
            `full` set, or `none`. `auto` is `full` if a downsampling is given, else `flips`.
        backend: Which library convolves. The weights are the same.
    """

    paper = "Lerousseau et al., COMPAY 2021"
    replayable = True
    needs_coords = True

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        channels: PositiveInt | list[PositiveInt] = 32,
        depth: PositiveInt | None = None,
        kernel: PositiveInt = 3,
        downsampling: PositiveFloat | None = None,
        augment: Literal["auto", "flips", "full", "none"] | None = "auto",
        backend: Literal["torch", "spconv"] = "torch",
    ):
        widths = [channels] * (depth or 2) if isinstance(channels, int) else channels
        if not widths or depth not in (None, len(widths)):
            raise InputError(
                f"sparseconvmil: channels={channels} does not fit depth={depth or 2}. "
                "Give one width for all layers, or a list with one for each."
            )
        if kernel % 2 == 0:
            raise InputError(f"sparseconvmil: the kernel must be odd, not {kernel}.")
        super().__init__(in_features, num_classes, out_features=widths[-1])
        self.kernel = kernel
        self.downsampling = downsampling
        self.augment = ("full" if downsampling else "flips") if augment == "auto" else augment
        self.replayable = backend == "torch" and not downsampling and self.augment != "full"
        conv = SpconvConv if backend == "spconv" else SubmanifoldConv
        self.convs = nn.ModuleList(conv(*pair, kernel) for pair in pairwise([in_features, *widths]))

    def forward(self, bags: Bags) -> Pooled:
        grid = self.sparse_map(bags)
        x = grid.sites.features
        for conv in self.convs:
            x = conv(x, grid).relu_()
        return Pooled(segment.mean(x, grid.sites))

    def layout(self, bag: Bags) -> dict[str, Tensor] | None:
        """Each tile's neighbours under each flip: tiles off the lattice round otherwise in each."""
        if bag.coords is None or bag.pitch is None or not self.replayable:
            return None
        tables = []
        for signs in FLIPS if self.augment == "flips" else FLIPS[:1]:
            flipped = bag.coords * bag.coords.new_tensor(signs)
            grid = SparseMap(bag, lattice_cells(flipped, bag.pitch, bag.slide_index), self.kernel)
            if len(grid) < len(flipped):
                return None
            tables.append(grid.neighbours.int())
        return {"neighbours": torch.stack(tables)}

    def sparse_map(self, bags: Bags) -> Windows:
        if bags.layouts:
            tables = [layout["neighbours"] for layout in bags.layouts]
            flip = self.training and self.augment == "flips"
            return Windows.from_tables(bags, self.kernel, tables, flip)
        coords, cell = bags.coords, self.downsampling or bags.pitch
        if coords is None or cell is None:
            shape = CohortShape(max(bags.sizes), coords is not None, bags.pitch)
            raise InputError(f"sparseconvmil {self.obstacle(shape)}.")
        if self.training and self.augment == "flips":
            coords = flip_and_turn(coords, bags)
        elif self.training and self.augment == "full":
            coords = warp(coords, bags, cell)
        if self.downsampling is None:
            return SparseMap(bags, lattice_cells(coords, cell, bags.slide_index), self.kernel)
        return SparseMap(bags, (coords.double() / cell).floor().long(), self.kernel)

    def obstacle(self, shape: CohortShape) -> str | None:
        if shape.has_coords and not (self.downsampling or shape.pitch):
            return (
                "needs the size of a cell in pixels, as in sparseconvmil:downsampling=10, "
                "since these tiles lie on no regular grid"
            )
        return super().obstacle(shape)

    def diagnostics(self, pooled: Pooled, bags: Bags) -> dict[str, Tensor]:
        """The share of sites that see another site, and of tiles lost by merging."""
        grid = self.sparse_map(bags)
        return {
            "neighbour_share": segment.mean(grid.occupied.sum(1) > 1, grid.sites),
            "merged_share": 1 - grid.sites.counts / bags.counts,
        }

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        if pitch is None:
            return {"downsampling": [2, 5, 10, 20]}
        # A cell smaller than the pitch would leave an empty one between any two tiles.
        return {"downsampling": [pitch * factor for factor in (1, 1.5, 2, 3, 4)]}
