"""ILRA, iterative low-rank attention (Xiang et al., ICLR 2023)."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags
from milzoo.layers.linear import Linear, init_xavier
from milzoo.pooler import Pooled, Pooler
from milzoo.poolers import check_heads
from milzoo.registry import register_pooler


@register_pooler("ilra")
class ILRA(Pooler):
    """Tiles that attend to each other through a few learned vectors, L.

        H = block(L, x)    (bags, rank, hidden)
        x = block(x, H)    (tiles, hidden), and both again in each further layer
        z = block(s, x)    (bags, hidden), for one learned query s

    In block(queries, keys), attention and then a ReLU layer are each added and normalised. All but
    the last block multiply their result by a gate, silu(W queries). The tile scores are the
    attention logits of s, averaged over the heads.

    Args:
        rank: The number of vectors in L.
        layers: How often the tiles go through L and back.
        heads: Attention heads. They must divide `hidden`.
        hidden: The width inside: by default in_features, up to 256.
    """

    paper = "Xiang et al., ICLR 2023"
    replayable = True

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        rank: PositiveInt = 1,
        layers: PositiveInt = 2,
        heads: PositiveInt = 8,
        hidden: PositiveInt | None = None,
    ):
        hidden = hidden or -(-min(in_features, 256) // heads) * heads
        check_heads("ilra", heads, hidden)
        super().__init__(in_features, num_classes, out_features=hidden)
        widths = [in_features] + [hidden] * (layers - 1)
        self.to_latents = nn.ModuleList(_ToLatents(w, hidden, heads, rank) for w in widths)
        self.to_tiles = nn.ModuleList(_ToTiles(w, hidden, hidden, heads) for w in widths)
        self.pooling = _ToLatents(hidden, hidden, heads, rank=1, gated=False)
        init_xavier(self, zero_biases=False)

    def forward(self, bags: Bags) -> Pooled:
        x = bags.features
        for to_latents, to_tiles in zip(self.to_latents, self.to_tiles, strict=True):
            x = to_tiles(x, to_latents(x, bags)[0], bags)
        z, logits = self.pooling(x, bags)
        return Pooled(z.squeeze(1), logits.mean(1))

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        return {"rank": [1, 2, 4, 16, 64], "layers": [1, 2, 4]}


class _Block(nn.Module):
    """The weights of a block. Queries, keys and values each pass two linear layers.

    One side of its attention has few rows. The subclasses move every linear layer that they can to
    that side, and so apply it once for each bag, not for each tile.
    """

    def __init__(self, queries: int, keys: int, hidden: int, heads: int, gated: bool = True):
        super().__init__()
        self.heads, self.scale = heads, (hidden // heads) ** -0.5
        self.query, self.head_query = Linear(queries, hidden), nn.Linear(hidden, hidden)
        # The softmax would ignore the keys' biases.
        self.key, self.head_key = (nn.Linear(width, hidden, bias=False) for width in (keys, hidden))
        self.value, self.head_value = nn.Linear(keys, hidden), nn.Linear(hidden, hidden)
        self.out, self.feed_forward = nn.Linear(hidden, hidden), Linear(hidden, hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in range(2))
        self.gate = Linear(queries, hidden) if gated else None

    def _by_head(self, x: Tensor) -> Tensor:
        """(..., rows, hidden) -> (..., rows * heads, hidden), with zeros outside each head."""
        eye = torch.eye(self.heads, dtype=x.dtype, device=x.device)
        masks = eye.repeat_interleave(x.shape[-1] // self.heads, dim=1)
        return (x.unsqueeze(-2) * masks).flatten(-3, -2)

    def _finish(self, attended: Tensor, queries: Tensor) -> Tensor:
        y = self.norms[0](attended)
        out: Tensor = self.norms[1](y + self.feed_forward(y).relu_())
        return out if self.gate is None else out * F.silu(self.gate(queries))


class _ToLatents(_Block):
    """Learned queries attend to the tiles."""

    def __init__(self, in_features: int, hidden: int, heads: int, rank: int, gated: bool = True):
        super().__init__(hidden, in_features, hidden, heads, gated)
        self.latents = nn.Parameter((2 * torch.rand(rank, hidden) - 1) * (3 / hidden) ** 0.5)

    def forward(self, x: Tensor, bags: Bags) -> tuple[Tensor, Tensor]:
        """The result, (bags, rank, hidden), and the attention logits, (tiles, rank * heads)."""
        q = self.query(self.latents)
        by_head = self._by_head(self.scale * self.head_query(q))
        logits = F.linear(x, by_head @ self.head_key.weight @ self.key.weight)
        values = self.head_value(self.value(segment.attend(x, logits, bags)))
        # Each head has made a whole row of values, and keeps its own part.
        parts = values.view(len(bags), len(q), self.heads, self.heads, -1)
        mixed = parts.diagonal(dim1=2, dim2=3).mT.flatten(2)
        return self._finish(q + self.out(mixed), self.latents), logits


class _ToTiles(_Block):
    """The tiles attend to their bag's latents, (bags, rank, hidden)."""

    def forward(self, x: Tensor, latents: Tensor, bags: Bags) -> Tensor:
        q = self.query(x)
        keys = self._by_head(self.scale * self.head_key(self.key(latents)))
        logits = segment.dot(q, keys @ self.head_query.weight, bags)
        logits = logits + segment.spread(keys @ self.head_query.bias, bags)
        weights = logits.unflatten(1, (-1, self.heads)).softmax(1).flatten(1)
        values = F.linear(self._by_head(self.head_value(self.value(latents))), self.out.weight)
        return self._finish(segment.dot(weights, values.mT, bags) + self.out.bias + q, x)
