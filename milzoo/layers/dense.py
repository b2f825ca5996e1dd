"""Scaling and fully connected layers for embedders."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from milzoo.layers.linear import linear

_NEARLY_CONSTANT = 0.1
"""A feature is, if its standard deviation is below this share of a typical feature's."""


def feature_scale(std: Tensor) -> Tensor:
    """What to divide each feature by: its standard deviation, unless it is nearly constant.

    Such a feature would be blown up in a new bag where it does move, so it gets a typical scale.
    That is the upper quartile, since most features of a sparse encoder can be nearly constant.
    """
    moving = std[std > 1e-6 * std.max()]
    if not len(moving):
        return torch.ones_like(std)
    typical = moving.quantile(0.75, interpolation="lower")
    return torch.where(std >= _NEARLY_CONSTANT * typical, std, typical)


class Standardise(nn.Module):
    """(x - mean) / std along the last dimension."""

    __call__: Callable[..., Tensor]

    scale: Tensor
    shift: Tensor

    def __init__(self, width: int):
        super().__init__()
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("shift", torch.zeros(width))

    def fit(self, mean: Tensor, std: Tensor) -> None:
        std = feature_scale(std)
        self.scale.copy_(1 / std)
        self.shift.copy_(-mean / std)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x.to(self.scale.dtype), self.scale)


class Dense(nn.Linear):
    """Linear, ReLU and dropout, at a fraction of the cost of the three modules on a CPU."""

    def __init__(self, in_features: int, out_features: int, dropout: float):
        super().__init__(in_features, out_features)
        self.dropout = dropout

    def forward(self, input: Tensor, generator: torch.Generator | None = None) -> Tensor:
        if not (self.training and self.dropout):
            return linear(input, self.weight, self.bias).relu_()
        x = linear(input, self.weight, self.bias, gain=1 / (1 - self.dropout))
        # One 64-bit draw decides four units. The mask stays out of the graph, because ReLU
        # passes no gradient through the zeros that it leaves.
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64, device=x.device)
        draws = draws.random_(-(2**63), None, generator=generator).view(torch.int16)
        keep = draws[: x.numel()].ge_(int((self.dropout - 0.5) * 2**16))
        x.detach().mul_(keep.view_as(x))
        return x.relu_()
