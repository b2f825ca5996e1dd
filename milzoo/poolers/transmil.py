"""TransMIL (Shao et al., NeurIPS 2021)."""

import math

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo.bags import Bags
from milzoo.layers.nystrom import NystromAttention
from milzoo.layers.precision import without_autocast
from milzoo.pooler import Pooled, Pooler
from milzoo.poolers import Share, check_heads
from milzoo.registry import register_pooler


@register_pooler("transmil")
class TransMIL(Pooler):
    """Two layers of self-attention, with a convolution between them that encodes position.

        t = the class token, the tiles, and the first tiles again to fill a square
        t = t + attention(norm(t))                            (1 + side^2, in_features)
        t = t + conv7(t) + conv5(t) + conv3(t), with the tiles laid out in that square
        z = norm(t + attention(norm(t))) at the class token   (bags, in_features)

    The square is filled in the order of the tiles, whatever their coordinates. The tile scores,
    given in evaluation only, are the class token's attention logits in the second layer, averaged
    over the heads.

    Args:
        heads: Attention heads. They must divide in_features.
        landmarks: Landmarks of the Nyström approximation. Shorter sequences get exact attention.
        dropout: The rate of dropout after each attention.
    """

    paper = "Shao et al., NeurIPS 2021"
    replayable = True
    order_dependent = True

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        heads: PositiveInt = 8,
        landmarks: PositiveInt = 256,
        dropout: Share = 0.1,
    ):
        check_heads("transmil", heads, in_features)
        super().__init__(in_features, num_classes)
        self.token = nn.Parameter(torch.randn(1, in_features))
        self.norms = nn.ModuleList(nn.LayerNorm(in_features) for _ in range(3))
        self.first = NystromAttention(in_features, heads, landmarks)
        self.second = NystromAttention(in_features, heads, landmarks)
        self.convs = nn.ModuleList(
            nn.Conv2d(in_features, in_features, size, groups=in_features) for size in (7, 5, 3)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, bags: Bags) -> Pooled:
        # Bags that fill the same square go through together, with no padding to mask.
        sides = [math.isqrt(size - 1) + 1 for size in bags.sizes]
        groups: dict[int, list[Tensor]] = {side: [] for side in sorted(sides)}
        token = self.token.to(bags.features.dtype)
        for side, tiles in zip(sides, bags.features.split(bags.sizes), strict=True):
            groups[side].append(torch.cat([token, tiles, tiles[: side**2 - len(tiles)]]))
        kernel = self._position_kernel()
        encoded = [self._encode(torch.stack(group), *kernel) for group in groups.values()]
        z = torch.cat([tokens for tokens, _ in encoded])
        places = np.argsort(sides, kind="stable").argsort()
        if len(groups) > 1:
            z = z.index_select(0, torch.from_numpy(places).to(z.device))
        if self.training:
            return Pooled(self.norms[2](z))
        rows = [row for _, t in encoded for row in self.second.first_logits(t)]
        scores = [rows[i][1 : 1 + size] for i, size in zip(places, bags.sizes, strict=True)]
        return Pooled(self.norms[2](z), torch.cat(scores))

    def _encode(self, t: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """(bags, 1 + side^2, in_features) -> the class tokens, and the second layer's input."""
        t = t + self.dropout(self.first(self.norms[0](t)))
        token, tiles = torch.split(t, [1, t.shape[1] - 1], dim=1)
        square = tiles.unflatten(1, (math.isqrt(tiles.shape[1]), -1)).permute(0, 3, 1, 2)
        # On a CPU, this convolution's gradient takes ten times as long in bf16.
        with without_autocast(t):
            near = F.conv2d(square.to(bias.dtype), weight, bias, padding=3, groups=self.in_features)
        t = self.norms[1](torch.cat([token, (square + near.to(t.dtype)).flatten(2).mT], dim=1))
        return (token + self.dropout(self.second(t, first_only=True))).squeeze(1), t

    def _position_kernel(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one 7 x 7 convolution that equals the sum of the three."""
        weights = [
            F.pad(conv.get_parameter("weight"), [n] * 4) for n, conv in enumerate(self.convs)
        ]
        biases: list[Tensor] = [conv.get_parameter("bias") for conv in self.convs]
        return torch.stack(weights).sum(0), torch.stack(biases).sum(0)
