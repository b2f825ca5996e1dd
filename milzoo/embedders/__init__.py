"""Networks that turn each tile into the vector that a pooler sees.

Each module here is one, by that name, and its `EMBEDDER` is the class.
"""

import pkgutil
from collections.abc import Sequence
from importlib import import_module
from typing import ClassVar

import torch
from torch import Tensor, nn

from milzoo.errors import unknown
from milzoo.options import parse_spec, resolve_options


class Embedder(nn.Module):
    """(tiles, in_features) -> (tiles, out_features).

    The constructor takes `in_features`, `widths` and `dropout`, and then the embedder's options.

    Attributes:
        generator: The source of dropout and augmentation. With a stream of its own, the embedder
            adds the same noise whatever random numbers the pooler draws.
    """

    takes_pixels: ClassVar[bool] = False
    """Whether a tile is an image, and not stored features."""

    out_features: int
    generator: torch.Generator | None = None

    def fit_scale(self, mean: Tensor, std: Tensor) -> None:
        """Learn the input's scale from each column's moments over the training set."""


def embedder_class(spec: str) -> type[Embedder]:
    name = parse_spec(spec)[0]
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    if name not in names:
        raise unknown("model.embedder", name, names)
    cls: type[Embedder] = import_module(f"{__name__}.{name}").EMBEDDER
    return cls


def create_embedder(spec: str, in_features: int, widths: Sequence[int], dropout: float) -> Embedder:
    name, options = parse_spec(spec)
    cls = embedder_class(name)
    return cls(in_features, widths, dropout, **resolve_options(name, cls, options, given_first=3))
