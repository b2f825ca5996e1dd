"""RRT-MIL, the re-embedded regional transformer (Tang et al., CVPR 2024)."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags, at_least_float32
from milzoo.errors import InputError
from milzoo.layers.attention import dot_product_attention, relu_attention
from milzoo.layers.depthwise import depthwise
from milzoo.layers.linear import Linear, init_xavier
from milzoo.layers.regions import Regions
from milzoo.pooler import Pooled, Pooler
from milzoo.poolers import Share, check_heads
from milzoo.registry import register_pooler


@register_pooler("rrt-mil")
class RRTMIL(Pooler):
    """Self-attention within regions of the bag and then across them, before attention pooling.

        t = x + attention within each region of norm(x)                 (tiles, in_features)
        t = t + attention across the regions' summaries of norm(t)
        z = sum_i softmax(a)_i norm(t)_i, with a = w relu(V norm(t))    (bags, in_features)

    The regions are cut from a square that is filled in the order of the tiles, whatever their
    coordinates. The tile scores are a.

    Args:
        regions: The regions along each side of the square.
        kernel: The taps of the convolution that encodes position in a region's attention (EPEG).
        summaries: The weighted means that stand for a region in the attention across them.
        heads: Attention heads. They must divide in_features.
        shortcut: Whether x is added once more before the last norm.
        dropout: The rate of dropout after each self-attention.
        hidden: The width of the pooling's attention network.
    """

    paper = "Tang et al., CVPR 2024"
    replayable = True
    order_dependent = True

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        regions: PositiveInt = 8,
        kernel: PositiveInt = 15,
        summaries: PositiveInt = 3,
        heads: PositiveInt = 8,
        shortcut: bool = False,
        dropout: Share = 0.1,
        hidden: PositiveInt = 128,
    ):
        check_heads("rrt-mil", heads, in_features)
        if kernel % 2 == 0:
            raise InputError(f"rrt-mil: the kernel must be odd, not {kernel}.")
        super().__init__(in_features, num_classes)
        self.regions, self.shortcut = regions, shortcut
        self.norms = nn.ModuleList(nn.LayerNorm(in_features) for _ in range(3))
        self.within = _SelfAttention(in_features, heads, dropout, kernel)
        self.summarise = nn.Linear(in_features, summaries, bias=False)
        self.across = _SelfAttention(in_features, heads, dropout)
        self.attention = relu_attention(in_features, hidden)
        init_xavier(self)

    def forward(self, bags: Bags) -> Pooled:
        x, regions = bags.features, Regions(bags, self.regions)
        t = x + regions.apply(self.within, self.norms[0](x))
        t = t + regions.apply(self._across_regions, self.norms[1](t))
        t = self.norms[2](t + x if self.shortcut else t)
        scores = self.attention(t)
        return Pooled(segment.attend(t, scores, bags), scores)

    def _across_regions(self, t: Tensor) -> Tensor:
        """(bags, regions, area, in_features), in and out."""
        logits = at_least_float32(self.summarise(t))
        summaries = logits.softmax(2).mT @ t
        mixed: Tensor = self.across(summaries.transpose(1, 2)).transpose(1, 2)
        # A tile gets back from a summary by its logit, scaled to [0, 1] within the region.
        above_least = logits - logits.amin(2, keepdim=True)
        scaled = above_least / (above_least.amax(2, keepdim=True) + 1e-8)
        return (scaled * logits.softmax(3)) @ mixed

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        return {"kernel": [9, 15, 21], "summaries": [1, 3, 5]}


class _SelfAttention(nn.Module):
    """Multi-head attention between the tokens of (bags, groups, tokens, width)."""

    def __init__(self, width: int, heads: int, dropout: float, kernel: int = 0):
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query, self.value, self.out = (Linear(width, width) for _ in range(3))
        self.key = Linear(width, width, bias=False)  # The softmax would ignore a bias.
        self.filters = (
            nn.Parameter((2 * torch.rand(heads, kernel) - 1) / kernel**0.5) if kernel else None
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        q, k, v = self.query(tokens), self.key(tokens), self.value(tokens)
        if self.filters is not None:
            # The method convolves each head's logits along the queries. Convolving the queries
            # gives the same, and the logits need never be stored.
            filters = self.filters.repeat_interleave(q.shape[2] // self.heads, dim=0)
            q = q + depthwise(q, filters, padding=filters.shape[1] // 2).to(q.dtype)
        by_head = (each.unflatten(2, (self.heads, -1)).transpose(1, 2) for each in (q, k, v))
        out = self.out(dot_product_attention(*by_head).transpose(1, 2).flatten(2))
        return F.dropout(out, self.dropout, self.training).view(x.shape)
