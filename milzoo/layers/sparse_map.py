"""Tiles placed on a sparse grid, and which of its occupied cells touch."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from milzoo.bags import Bags

FLIPS = ((1, 1), (-1, 1), (1, -1), (-1, -1))
"""The signs of x and y."""


def lattice_cells(coords: Tensor, pitch: float, slide: Tensor) -> Tensor:
    """One cell per tile of a regular tiling: (tiles, 2) pixels -> (tiles, 2) int64.

    Rounding from each slide's own corner, where flooring would put every tile on the edge of a
    cell, tolerates any origin and inexact coordinates. A piece of tissue with a lattice of its own
    moves as a whole, by at most half a cell.
    """
    by_slide = slide[:, None].expand_as(coords)
    corners = coords.new_zeros(int(slide.max()) + 1, 2)
    corners.scatter_reduce_(0, by_slide, coords, "amin", include_self=False)
    return ((coords - corners.gather(0, by_slide)).double() / pitch + 0.5).floor().long()


def flip_and_turn(coords: Tensor, bags: Bags) -> Tensor:
    """Move each bag by one of the eight symmetries of a square, drawn at random."""
    coins = _coins(bags)
    coords = torch.where(coins[:, :2], -coords, coords)
    return torch.where(coins[:, 2:], coords.flip(1), coords)


def _coins(bags: Bags) -> Tensor:
    """(tiles, 3): whether each tile's bag has x flipped, y flipped, and then the two swapped."""
    return (torch.rand(len(bags), 3, device=bags.offsets.device) < 0.5)[bags.index]


def warp(coords: Tensor, bags: Bags, cell: float) -> Tensor:
    """Flip each bag, rotate it, scale each axis by 0.7 to 1.3 and shift it by up to a `cell`."""
    draws = torch.rand(len(bags), 5, device=coords.device)[bags.index]
    angle, scale, shift = 2 * torch.pi * draws[:, 0], draws[:, 1:3], draws[:, 3:]
    # No matrix product here: autocast would round the coordinates to three digits.
    x, y = flip_and_turn(coords, bags).unbind(1)
    cos, sin = angle.cos(), angle.sin()
    turned = torch.stack([cos * x - sin * y, sin * x + cos * y], dim=1)
    return turned * (0.7 + 0.6 * scale) + cell * shift


class Windows:
    """The occupied cells, or sites, of a batch, and which of them see each other.

    Attributes:
        sites: A bag of sites for each bag of tiles.
        kernel: The width of the window in which sites are neighbours.
        neighbours: (sites, kernel ** 2): the site in each cell of the window, row by row, or -1.
    """

    def __init__(self, sites: Bags, kernel: int, neighbours: Tensor):
        self.sites, self.kernel, self.neighbours = sites, kernel, neighbours

    @classmethod
    def from_tables(
        cls, bags: Bags, kernel: int, tables: Sequence[Tensor], flip: bool
    ) -> "Windows":
        """Join each bag's (flips, tiles, kernel ** 2) neighbours, flipped as in `FLIPS`.

        With `flip` this makes the same random moves as `flip_and_turn`.
        """
        flips = tables[0] if len(bags) == 1 else torch.cat(list(tables), dim=1)
        table = flips[0]
        if flip:
            x, y, turn = _coins(bags)[:, :, None].unbind(1)
            table = torch.where(y, flips[3].where(x, flips[2]), flips[1].where(x, flips[0]))
            table = table.unflatten(1, (kernel, kernel)).mT.flatten(1).where(turn, table)
        starts = bags.offsets[bags.index, None]
        return cls(bags, kernel, torch.where(table < 0, -1, table.long() + starts))

    @cached_property
    def occupied(self) -> Tensor:
        """(sites, kernel ** 2): which cells of each site's window hold a site."""
        return self.neighbours >= 0


class SparseMap(Windows):
    """The windows of tiles that lie in `cells`. Each slide has a grid to itself.

    A site has the mean features of its tiles.
    """

    def __init__(self, bags: Bags, cells: Tensor, kernel: int):
        self.kernel = kernel
        # Cells are numbered row by row, with a margin that keeps a window from wrapping around.
        cells = cells - cells.amin(0)
        self._width, self._height = cells.amax(0) + 1 + kernel // 2
        keys = (bags.slide_index * self._height + cells[:, 1]) * self._width + cells[:, 0]
        self._sorted, site, tiles = keys.unique(return_inverse=True, return_counts=True)
        numbers = torch.arange(len(self._sorted), device=keys.device)
        if len(self._sorted) == len(keys):
            # Nothing to merge, so the wide features stay where they are.
            self.sites, self._keys = bags, keys
            self._site_at = torch.empty_like(numbers).scatter_(0, site, numbers)
        else:
            features = bags.features.to(torch.promote_types(bags.features.dtype, torch.float32))
            sums = features.new_zeros(len(numbers), features.shape[1]).index_add_(0, site, features)
            # Sorted sites run bag by bag, so a bag ends where its tiles have all been counted.
            offsets = torch.searchsorted(tiles.cumsum(0), bags.offsets, right=True)
            self.sites = Bags(sums / tiles[:, None], offsets)
            self._keys, self._site_at = self._sorted, numbers

    def __len__(self) -> int:
        return len(self._keys)

    @cached_property
    def positions(self) -> Tensor:
        """(sites, 3): the slide, row and column of each site, none of them negative."""
        rows = self._keys // self._width
        return torch.stack([rows // self._height, rows % self._height, self._keys % self._width], 1)

    @cached_property
    def neighbours(self) -> Tensor:  # type: ignore[override]
        steps = torch.arange(self.kernel, device=self._keys.device) - self.kernel // 2
        wanted = self._keys[:, None] + (steps[:, None] * self._width + steps).flatten()
        found = torch.searchsorted(self._sorted, wanted).clamp_max_(len(self) - 1)
        return torch.where(self._sorted.take(found) == wanted, self._site_at.take(found), -1)

    @cached_property
    def pair_counts(self) -> list[int]:
        """For each cell of the window, how many sites have a neighbour there."""
        return self.occupied.sum(0).tolist()

    @cached_property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """Each site with each neighbour other than itself, in the order of the window's cells."""
        others = self.occupied.clone()
        others[:, self.kernel**2 // 2] = False
        cell, site = others.T.nonzero(as_tuple=True)
        return site, self.neighbours[site, cell]
