"""How a ported model is called, going by the names of its arguments."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from milzoo.bags import Bags
from milzoo.errors import InputError
from milzoo.pooler import slides_apart

_ROLES = {
    "coords": r".*coord.*|pos|positions?|xy|locs?|locations?",
    "pitch": r"pitch",
    "mask": r".*masks?",
    "attention": r"(return|need|output|with)_att.*",
}


@dataclass(frozen=True)
class Inputs:
    """
    Attributes:
        arguments: The name of the argument for each of `_ROLES` that the model is given.
        needs_coords: Whether its coordinates have no default.
        batched: Whether its inputs have a first axis of size 1.
        real_tile: The value in its mask of a tile that is not padding.
        attention: Whether to ask it for its attention.
    """

    arguments: dict[str, str]
    needs_coords: bool
    batched: bool = True
    real_tile: bool = True
    attention: bool = False

    @classmethod
    def of(cls, forward: Callable[..., Any], needs_coords: bool) -> "Inputs":
        every = list(inspect.signature(forward).parameters.values())
        if not every or every[0].kind in (every[0].VAR_KEYWORD, every[0].KEYWORD_ONLY):
            raise InputError(
                "Its forward takes the tiles by keyword only. Say how to call it, as in "
                "forward=lambda model, tiles: model(data=tiles)."
            )
        rest = [p for p in every[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        arguments: dict[str, str] = {}
        for parameter in rest:
            name, required = parameter.name, parameter.default is parameter.empty
            role = next((r for r, names in _ROLES.items() if re.fullmatch(names, name, re.I)), None)
            if not role and needs_coords and parameter is rest[0]:
                role = "coords"
            if required and (not role or role in arguments):
                raise InputError(
                    f"Its forward needs '{name}', and only tiles, coords, pitch and mask can be "
                    "given. Supply it with forward=lambda model, tiles: model(tiles, ...)."
                )
            # A bag on its own has no padding, so an optional mask is left out.
            if role and (required or role != "mask"):
                arguments.setdefault(role, name)
            needs_coords |= required and role == "coords"
        return cls(arguments, needs_coords)

    def call(self, forward: Callable[..., Any], bag: Bags, **replaced: Any) -> Any:
        """Run a model on one bag. It gets a copy of the tiles, which it may change."""
        values: dict[str, Any] = {"pitch": bag.pitch, "attention": self.attention}
        tensors = {"tiles": bag.features.clone()}
        if "coords" in self.arguments and (self.needs_coords or bag.coords is not None):
            tensors["coords"] = slides_apart(bag).to(torch.get_default_dtype(), copy=True)
        if "mask" in self.arguments:
            tensors["mask"] = torch.full(bag.sizes, self.real_tile, device=bag.features.device)
        values |= {k: v[None] if self.batched else v for k, v in (tensors | replaced).items()}
        named = {name: values[role] for role, name in self.arguments.items() if role in values}
        return forward(values["tiles"], **named)
