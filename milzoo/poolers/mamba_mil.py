"""MambaMIL (Yang, Wang and Chen, MICCAI 2024)."""

import math
import operator
from collections.abc import Sequence
from functools import partial

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from milzoo import segment
from milzoo.bags import Bags, at_least_float32
from milzoo.layers.attention import AttentionScores
from milzoo.layers.depthwise import depthwise
from milzoo.layers.linear import Linear, init_xavier
from milzoo.layers.precision import without_autocast
from milzoo.layers.scan import selective_scan
from milzoo.pooler import Pooled, Pooler
from milzoo.registry import register_pooler

_TAPS = 4
_MOST_STORED = 2**24
"""A branch whose input has more numbers than this is computed again in the backward pass."""

_recomputed = partial(checkpoint, use_reentrant=False, preserve_rng_state=False)


@register_pooler("mamba-mil")
class MambaMIL(Pooler):
    """State-space layers that read the tiles in two orders, before attention pooling.

        u, g = W norm(x)                                    both (tiles, 2 * in_features)
        x    = x + U (silu(g) * (mamba(u) + mamba(u reordered))), in each layer
        z    = sum_i softmax(a)_i norm(x)_i                 (bags, in_features)

    The first order is the bag's own, whatever the coordinates. The second takes every `rate`-th
    tile, starting from the first, then from the second, and so on. The tile scores are a.

    Args:
        layers: The number of layers.
        rate: The stride of the second order.
        states: The size of each feature's state.
        hidden: The width of the attention network.
    """

    paper = "Yang et al., MICCAI 2024"
    replayable = True
    order_dependent = True

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        layers: PositiveInt = 2,
        rate: PositiveInt = 5,
        states: PositiveInt = 16,
        hidden: PositiveInt = 128,
    ):
        super().__init__(in_features, num_classes)
        self.rate = rate
        self.layers = nn.ModuleList(_Layer(in_features, states) for _ in range(layers))
        self.norm = nn.LayerNorm(in_features)
        self.attention = AttentionScores(in_features, hidden)
        init_xavier(self)

    def forward(self, bags: Bags) -> Pooled:
        x, orders = bags.features, [_order(bags, 1), _order(bags, self.rate)]
        for layer in self.layers:
            x = layer(x, orders)
        x = self.norm(x)
        scores = self.attention(x).squeeze(1)
        return Pooled(segment.attend(x, scores, bags), scores)

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        return {"rate": [2, 5, 10, 20]}


def _order(bags: Bags, rate: int) -> tuple[Tensor, Tensor]:
    """One sequence for the batch: each tile's step in it, and whether each step starts a bag.

    Zeros fill each bag up to a multiple of `rate`, and keep the convolution from the bag before.
    """
    per_pass = (bags.counts + rate - 1) // rate
    lengths = per_pass * rate + _TAPS - 1
    starts, position = lengths.cumsum(0) - lengths, segment.positions(bags)
    steps = position % rate * segment.spread(per_pass, bags) + position // rate
    length = sum(math.ceil(size / rate) * rate + _TAPS - 1 for size in bags.sizes)
    first = starts.new_zeros(length, dtype=torch.bool).index_fill_(0, starts, True)
    return segment.spread(starts, bags) + steps, first


class _Layer(nn.Module):
    def __init__(self, width: int, states: int):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.widen, self.gate = (Linear(width, 2 * width, bias=False) for _ in range(2))
        rank = math.ceil(width / 16)
        self.branches = nn.ModuleList(_Mamba(2 * width, states, rank) for _ in range(2))
        self.narrow = Linear(2 * width, width, bias=False)

    def forward(self, x: Tensor, orders: list[tuple[Tensor, Tensor]]) -> Tensor:
        normed = self.norm(x)
        u = at_least_float32(self.widen(normed))
        run = _recomputed if u.requires_grad and u.numel() > _MOST_STORED else operator.call
        with without_autocast(x):
            plain = run(self.branches[0], u, *orders[0])
            reordered = run(self.branches[1], u, *orders[1])
        out: Tensor = x + self.narrow(F.silu(self.gate(normed)) * (plain + reordered))
        return out


class _Mamba(nn.Module):
    """A causal convolution, and a scan whose dt, b and c are linear in its input."""

    def __init__(self, width: int, states: int, rank: int):
        super().__init__()
        self.sizes = [rank, states, states]
        self.filters = nn.Parameter(torch.rand(width, _TAPS) - 0.5)
        self.bias = nn.Parameter(torch.rand(width) - 0.5)
        self.select = Linear(width, sum(self.sizes), bias=False)
        self.step_size = Linear(rank, width)
        self.log_rates = nn.Parameter(torch.arange(1.0, states + 1).log()[:, None].repeat(1, width))
        self.skip = nn.Parameter(torch.ones(width))

    def forward(self, u: Tensor, steps: Tensor, first: Tensor) -> Tensor:
        x = u.new_zeros(len(first) + _TAPS - 1, u.shape[1]).index_copy_(0, steps + _TAPS - 1, u)
        x = F.silu(depthwise(x[None], self.filters, self.bias).squeeze(0))
        low_rank, b, c = self.select(x).split(self.sizes, dim=1)
        dt = F.softplus(self.step_size(low_rank))
        y = selective_scan(x, dt, -self.log_rates.exp(), b, c, first)
        return y.addcmul(x, self.skip).index_select(0, steps)
