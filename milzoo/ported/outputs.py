"""Finding the logits, the tile scores and the losses in what a ported model returns."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from milzoo.bags import at_least_float32

Activation: TypeAlias = Literal["softmax", "log_softmax", "sigmoid"]


@dataclass(frozen=True)
class Outputs:
    """Where each part is, as a key of `tensors_in`.

    Attributes:
        count: The number of logits.
        are_weights: Whether the tile scores sum to 1 over a bag.
        tile_axis: Their axis of tiles.
        activation: What the model applies to its logits before it returns them.
    """

    logits: str
    count: int
    losses: tuple[str, ...]
    scores: str | None = None
    are_weights: bool = False
    tile_axis: int = 0
    activation: Activation | None = None

    @classmethod
    def find(cls, output: object, tiles: int, num_classes: int) -> "Outputs | None":
        """From a model's output on a bag of `tiles`. `None` if nothing in it can be logits."""
        found = tensors_in(output)
        if not (logits := _find_logits(found, tiles, num_classes)):
            return None
        losses = tuple(key for key in found if _is_loss(key, found[key], found[logits]))
        for key in sorted(found, key=lambda key: not re.search("att|score", key, re.I)):
            scores = found[key]
            if tiles in scores.shape and scores.squeeze().ndim <= 2:
                axis, columns = scores.shape.index(tiles), scores.numel() // tiles
                are_weights = bool(scores.min() >= 0) and _is_one(scores.sum(axis))
                if scores.shape.count(tiles) == 1 and (are_weights or columns in (1, num_classes)):
                    return cls(logits, found[logits].numel(), losses, key, are_weights, axis)
        return cls(logits, found[logits].numel(), losses)

    def read_logits(self, found: Mapping[str, Tensor]) -> Tensor:
        """(count,), with a last softmax or sigmoid undone."""
        values = at_least_float32(found[self.logits]).flatten()
        if self.activation == "sigmoid":
            limits = torch.finfo(values.dtype)
            return values.clamp(limits.tiny, 1 - limits.eps / 2).logit()
        return _log(values) if self.activation == "softmax" else values

    def read_scores(self, found: Mapping[str, Tensor], tiles: int) -> Tensor | None:
        """(tiles,) or (tiles, classes). Weights become the log of their ratio to the average."""
        if self.scores is None:
            return None
        scores = at_least_float32(found[self.scores])
        # A model that squeezes its output loses the axis of a single tile.
        scores = (scores.movedim(self.tile_axis, 0) if tiles > 1 else scores).reshape(tiles, -1)
        return _log(tiles * scores.mean(1)) if self.are_weights else scores.squeeze(1)


def tensors_in(output: object, path: str = "output") -> dict[str, Tensor]:
    """The floating-point tensors in nested containers, under keys such as `output[4]['loss']`."""
    if isinstance(output, Tensor):
        return {path: output} if output.is_floating_point() else {}
    items: Iterable[tuple[object, object]] = ()
    if isinstance(output, Mapping):
        items = output.items()
    elif isinstance(output, tuple | list):
        items = zip(getattr(output, "_fields", range(len(output))), output, strict=True)
    elif is_dataclass(output):
        items = ((name, getattr(output, name)) for name in output.__dataclass_fields__)
    return {k: v for key, item in items for k, v in tensors_in(item, f"{path}[{key!r}]").items()}


def activation_of(samples: Iterable[Tensor]) -> Activation | None:
    """The last function of a model, if all these outputs of it lie within its range."""
    possible: list[Activation] = ["softmax", "log_softmax", "sigmoid"]
    for values in samples:
        within = bool(((values >= 0) & (values <= 1 + 1e-4)).all())
        fits = {
            "softmax": within and _is_one(values.sum()),
            "log_softmax": _is_one(values.exp().sum()),
            "sigmoid": within,
        }
        if not (possible := [name for name in possible if fits[name]]):
            return None
    return possible[0]


def _find_logits(found: Mapping[str, Tensor], tiles: int, num_classes: int) -> str | None:
    """The first vector of the right size, or failing that of any. A key like `logits` wins."""
    first = next(iter(found), None)
    vectors = [
        key
        for key, tensor in found.items()
        if tensor.squeeze().ndim <= 1
        and tensor.numel() != tiles
        and "loss" not in key.lower()
        and (tensor.ndim or key == first or "logit" in key.lower())
    ]

    def rank(key: str) -> tuple[bool, ...]:
        tensor = found[key]
        return (
            key.lower().endswith(("['logits']", "['logit']")),
            tensor.requires_grad,
            tensor.numel() in (1, num_classes),
            "logit" in key.lower() and not re.search("aux|inst", key, re.I),
            tensor.ndim > 0,
        )

    return max(vectors, key=rank, default=None)


def _is_loss(key: str, tensor: Tensor, logits: Tensor) -> bool:
    """A number that is called a loss, or a scalar in a tuple that is not made from the logits."""
    if tensor.numel() != 1 or not tensor.requires_grad or tensor is logits:
        return False
    if "'" in key:
        return bool(re.search(r"loss|penalty|regulari|\b(aux|reg|kl)\b", key, re.I))
    if tensor.ndim or not logits.requires_grad:
        return False
    return torch.autograd.grad(tensor, logits, retain_graph=True, allow_unused=True)[0] is None


def _is_one(sums: Tensor) -> bool:
    return bool(((sums - 1).abs() < 1e-3).all())


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(1e-30).log()
