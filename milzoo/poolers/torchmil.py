"""The models of torchmil (Castro-Macías et al., 2025), with their own losses."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from milzoo.extras import build_extra, extra_class
from milzoo.pooler import CohortShape, Targets, slides_apart
from milzoo.ported.wrapper import PortedModel
from milzoo.registry import register_pooler

_ONE_LOSS = (
    *("ABMIL", "TransformerABMIL", "SmABMIL", "SmTransformerABMIL", "PatchGCN", "DeepGraphSurv"),
    *("TransMIL", "CAMIL", "SETMIL"),
)
"""Models whose only loss is the bag's. The others have losses that need class labels."""

_NO_TILE_SCORES = ("TransMIL", "SETMIL", "GTP")
"""Theirs take a tiles x tiles matrix, or a backward pass."""


@register_pooler("torchmil")
class TorchMIL(PortedModel):
    """A model of the torchmil library, on the raw features.

    Args:
        model: A class of `torchmil.models`. Further options are its arguments.
    """

    paper = "Castro-Macías et al., 2025"
    library = "torchmil"

    def __init__(self, in_features: int, num_classes: int, model: str = "ABMIL", **options: Any):
        cls = extra_class("torchmil.models", model)
        supplied: dict[str, Any] = {"in_shape": (in_features,)}
        if model == "CAMIL":  # Its default, None, fails. This is what torchmil's TransMIL takes.
            supplied["n_landmarks"] = 256
        self.is_spatial = bool({"adj", "coords"} & _arguments(cls.forward))
        super().__init__(
            in_features,
            num_classes,
            f"torchmil:model={model}",
            partial(build_extra, cls, supplied, options),
            _forward
            if self.is_spatial
            else lambda model, tiles: _forward(model, tiles, None, None),
            None if model in _ONE_LOSS else _own_losses,
        )

    def obstacle(self, shape: CohortShape) -> str | None:
        if self.is_spatial and shape.has_coords and not shape.pitch:
            return "needs tiles on a grid, and these lie on none"
        return super().obstacle(shape)


def _forward(model: Any, tiles: Tensor, coords: Tensor | None, pitch: float | None) -> Any:
    if model.training:
        return _call(model, model.forward, tiles, coords, pitch)
    scores = type(model).__name__ not in _NO_TILE_SCORES
    return _call(model, model.predict, tiles, coords, pitch, return_inst_pred=scores)


def _own_losses(model: Any, output: Tensor, targets: Targets) -> Tensor:
    """Its losses after the first, which is the bag's. They take a second forward pass."""
    bag, labels = targets.bags, targets.labels
    inputs = bag.features[None], None if bag.coords is None else slides_apart(bag)[None], bag.pitch
    _, losses = _call(model, model.compute_loss, *inputs, Y=labels)
    if hasattr(model, "update_prototypes"):
        with torch.no_grad():
            model.update_prototypes(inputs[0])
    return sum(list(losses.values())[1:], output.new_zeros(()))


def _call(
    model: Any,
    method: Callable[..., Any],
    tiles: Tensor,
    coords: Tensor | None,
    pitch: float | None,
    **arguments: Any,
) -> Any:
    """Call a method of the model with those of the bag's tensors that it takes."""
    names = _arguments(method)
    if type(model).__name__ == "DTFDMIL":  # It alone cannot do without a mask.
        arguments["mask"] = torch.ones(tiles.shape[:2], device=tiles.device)
    if coords is not None and {"adj", "coords"} & names:
        cells = (coords[0] - coords[0].amin(0)) / (pitch or 1)
        arguments |= (
            {"adj": _adjacency(cells)} if "adj" in names else {"coords": cells.round()[None]}
        )
    # Sparse products have no kernels in half precision.
    with torch.autocast(tiles.device.type, enabled=False) if "adj" in names else nullcontext():
        return method(X=tiles, **arguments)


def _adjacency(cells: Tensor) -> Tensor:
    """(1, tiles, tiles), sparse: each tile's up to 8 neighbours, normalised as torchmil does."""
    from scipy.spatial import KDTree

    pairs = KDTree(cells.numpy(force=True)).query_pairs(1.5, output_type="ndarray")
    ends = torch.as_tensor(pairs.T, device=cells.device)
    ends = torch.cat([ends, ends.flip(0)], dim=1)
    if not len(pairs):  # GTP's loss divides by the number of edges.
        ends = torch.arange(len(cells), device=cells.device).expand(2, -1)
    degrees = ends[0].bincount(minlength=len(cells)).to(cells.dtype)
    index, shape = torch.cat([0 * ends[:1], ends]), (1, len(cells), len(cells))
    weights = degrees[ends].prod(0).rsqrt()
    return torch.sparse_coo_tensor(index, weights, shape, check_invariants=False).coalesce()


def _arguments(method: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(method).parameters)
