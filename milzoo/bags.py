"""A batch of bags, packed end to end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from milzoo.errors import InputError
from milzoo.extras import import_extra


@dataclass(frozen=True, eq=False)
class Bags:
    """Bags of tiles without padding: bag `i` owns rows `offsets[i]` to `offsets[i + 1]`.

    Attributes:
        features: (tiles, width).
        offsets: (bags + 1,) int64, rising from 0. No bag is empty.
        coords: (tiles, 2) float32: x and y in pixels at the cohort's working scale.
        pitch: The distance between neighbouring tiles, in the same pixels.
        slides: (tiles,) int64: which of its bag's slides a tile is from, counted from 0.
            `None` if each bag is one slide. Tiles of different slides are never neighbours.
        known_sizes: The sizes of the bags, if the host knows them, so that `sizes` need not wait
            for a GPU.
        layouts: Each bag's `Pooler.layout`, if the harness has made them.
    """

    features: Tensor
    offsets: Tensor
    coords: Tensor | None = None
    pitch: float | None = None
    slides: Tensor | None = None
    known_sizes: tuple[int, ...] | None = None
    layouts: Sequence[dict[str, Tensor]] | None = None

    @classmethod
    def from_list(
        cls,
        features: Sequence[Tensor | ArrayLike],
        coords: Sequence[Tensor | ArrayLike] | None = None,
        pitch: float | None = None,
        slides: Sequence[Tensor | ArrayLike] | None = None,
    ) -> Bags:
        """Pack one (tiles, width) array per bag, and optionally one of coordinates."""
        bags = [torch.as_tensor(bag) for bag in features]
        if not bags:
            raise InputError("There are no bags to pack.")
        for number, bag in enumerate(bags):
            if bag.ndim != 2 or not len(bag) or bag.shape[1] != bags[0].shape[1]:
                raise InputError(
                    f"Bag {number} has shape {tuple(bag.shape)}. Each bag must be (tiles, width), "
                    "with at least one tile and the same width as the others."
                )
        if pitch is not None and not pitch > 0:
            raise InputError(f"The pitch must be positive, not {pitch}.")
        packed = torch.cat(bags)

        def pack(name: str, arrays: Sequence[Tensor | ArrayLike], *tail: int) -> Tensor:
            rows = [torch.as_tensor(array, device=packed.device) for array in arrays]
            if len(rows) != len(bags):
                raise InputError(f"There are {len(bags)} bags but {name} for {len(rows)}.")
            for number, (bag, row) in enumerate(zip(bags, rows, strict=True)):
                if row.shape != (len(bag), *tail):
                    raise InputError(
                        f"Bag {number} needs {name} of shape {(len(bag), *tail)}, "
                        f"not {tuple(row.shape)}."
                    )
            return torch.cat(rows)

        return cls(
            packed,
            torch.tensor([0, *accumulate(map(len, bags))], device=packed.device),
            None if coords is None else pack("coords", coords, 2).float(),
            pitch,
            None if slides is None else pack("slides", slides).long(),
            tuple(map(len, bags)),
        )

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __iter__(self) -> Iterator[Bags]:
        """Each bag as a batch of one."""
        if len(self) == 1:
            yield self
            return
        # One split, not a slice per bag: a slice's gradient is as large as the whole batch.
        features = self.features.split(self.sizes)
        for number, (start, stop) in enumerate(pairwise(accumulate(self.sizes, initial=0))):
            yield Bags(
                features[number],
                self.offsets[number : number + 2] - start,
                None if self.coords is None else self.coords[start:stop],
                self.pitch,
                None if self.slides is None else self.slides[start:stop],
                layouts=None if self.layouts is None else self.layouts[number : number + 1],
            )

    @cached_property
    def sizes(self) -> list[int]:
        """The number of tiles in each bag."""
        if len(self) == 1:
            return [self.features.shape[0]]
        if self.known_sizes is not None:
            return list(self.known_sizes)
        return [stop - start for start, stop in pairwise(self.offsets.tolist())]

    @cached_property
    def counts(self) -> Tensor:
        """(bags,): `sizes` as a tensor."""
        return self.offsets.diff()

    @cached_property
    def index(self) -> Tensor:
        """(tiles,): the bag of each tile."""
        if len(self) == 1:
            return self.offsets.new_zeros(self.features.shape[0])
        return torch.repeat_interleave(self.counts, output_size=self.features.shape[0])

    @cached_property
    def slide_index(self) -> Tensor:
        """(tiles,): a number that two tiles share only if they lie on one slide of one bag."""
        if self.slides is None:
            return self.index
        return self.index * (self.slides.max() + 1) + self.slides

    def with_features(self, features: Tensor) -> Bags:
        """The same tiles with other features."""
        return replace(self, features=features)

    def to_dense(self) -> tuple[Tensor, Tensor]:
        """(bags, most tiles, width) features padded with zeros, and a mask true for real tiles."""
        mask = torch.arange(max(self.sizes), device=self.offsets.device) < self.counts[:, None]
        return pad_sequence(list(self.features.split(self.sizes)), batch_first=True), mask

    def to_pyg(self, edge_index: Tensor | None = None) -> Any:
        """A `torch_geometric.data.Batch` with `x`, and `pos` and `slide` if the bags have them.

        `edge_index`, (2, edges), joins rows of `features` that belong to one bag.
        """
        pyg = import_extra("torch_geometric.data")
        graphs = [pyg.Data(x=bag.features, pos=bag.coords, slide=bag.slides) for bag in self]
        if edge_index is not None:
            owners = self.index[edge_index]
            if not torch.equal(owners[0], owners[1]):
                raise InputError("An edge joins tiles of two bags.")
            for number, graph in enumerate(graphs):
                graph.edge_index = edge_index[:, owners[0] == number] - self.offsets[number]
        return pyg.Batch.from_data_list(graphs)

    def to(self, device: torch.device | str) -> Bags:
        return Bags(
            self.features.to(device),
            self.offsets.to(device),
            None if self.coords is None else self.coords.to(device),
            self.pitch,
            None if self.slides is None else self.slides.to(device),
            self.known_sizes,
            self.layouts and [{k: v.to(device) for k, v in one.items()} for one in self.layouts],
        )


def at_least_float32(values: Tensor) -> Tensor:
    """Sums over thousands of tiles overflow or stall in half precision."""
    return values if values.dtype in (torch.float32, torch.float64) else values.float()
