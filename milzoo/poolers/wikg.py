"""WiKG, a dynamic graph with knowledge-aware attention (Li et al., CVPR 2024)."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags, at_least_float32
from milzoo.layers.graph import largest_products
from milzoo.layers.linear import Linear
from milzoo.layers.precision import without_autocast
from milzoo.pooler import Pooled, Pooler
from milzoo.poolers import Share
from milzoo.registry import register_pooler


@register_pooler("wikg")
class WiKG(Pooler):
    """Messages along a learned, directed graph of the tiles, before attention pooling.

    Each tile, averaged with the bag's mean, has a head h and a tail t. Tile i hears from the tiles
    j with the largest <h_i, t_j>, and p is the softmax of those products over sqrt(in_features).

        g_ij = tanh(h_i + p_ij t_j + (1 - p_ij) h_i)      (tiles, neighbours, in_features)
        m_i  = sum_j softmax_j(match(t_j, g_ij)) t_j      (tiles, in_features)
        e    = leaky_relu(W (h + m)) + leaky_relu(U (h * m))
        z    = norm(sum_i softmax(a)_i e_i)               (bags, in_features)

    The tile scores a come from a network of two layers on e.

    Args:
        neighbours: How many tiles each tile hears from.
        match: sum(t) sum(g) as in the authors' code (`sums`), or the product <t, g> (`dot`).
        dropout: The rate of dropout on e.
    """

    paper = "Li et al., CVPR 2024"
    replayable = True

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        neighbours: PositiveInt = 6,
        match: Literal["sums", "dot"] = "sums",
        dropout: Share = 0.3,
    ):
        super().__init__(in_features, num_classes)
        self.neighbours, self.match, self.dropout = neighbours, match, dropout
        self.head, self.tail, self.of_sum, self.of_product = (
            Linear(in_features, in_features) for _ in range(4)
        )
        hidden = max(in_features // 2, 1)
        self.attention = nn.Sequential(
            Linear(in_features, hidden), nn.LeakyReLU(inplace=True), nn.Linear(hidden, 1)
        )
        self.norm = nn.LayerNorm(in_features)

    def forward(self, bags: Bags) -> Pooled:
        x = (bags.features + segment.spread(segment.mean(bags.features, bags), bags)) / 2
        heads, tails = at_least_float32(self.head(x)), at_least_float32(self.tail(x))
        with without_autocast(x):
            messages = self._messages(heads, tails, bags)
        e = F.leaky_relu_(self.of_sum(heads + messages))
        e = e + F.leaky_relu_(self.of_product(heads * messages))
        e = F.dropout(e, self.dropout, self.training)
        scores = self.attention(e).squeeze(1)
        return Pooled(self.norm(segment.attend(e, scores, bags)), scores)

    def _messages(self, heads: Tensor, tails: Tensor, bags: Bags) -> Tensor:
        # The search keeps no gradient, so only the chosen edges are ever stored.
        k = min(self.neighbours, max(bags.sizes))
        senders = largest_products(heads, tails, bags, k)
        absent = torch.arange(k, device=heads.device) >= segment.spread(bags.counts, bags)[:, None]
        h, t = heads[:, None], F.embedding(senders, tails)
        products = (h @ t.mT).squeeze(1) / self.in_features**0.5
        p = products.masked_fill(absent, -torch.inf).softmax(1)[:, :, None]
        gates = ((2 - p) * h).addcmul_(p, t).tanh_()
        match = tails.sum(1)[senders] * gates.sum(2) if self.match == "sums" else (t * gates).sum(2)
        weights = match.masked_fill(absent, -torch.inf).softmax(1)
        return F.embedding_bag(senders, tails, mode="sum", per_sample_weights=weights)

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        return {"neighbours": [2, 4, 6, 8, 10]}
