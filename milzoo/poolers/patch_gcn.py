"""Patch-GCN (Chen et al., MICCAI 2021)."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags
from milzoo.layers.attention import AttentionScores
from milzoo.layers.graph import Graph
from milzoo.layers.linear import Linear
from milzoo.pooler import Pooled
from milzoo.poolers import Share
from milzoo.poolers.tile_graph import TileGraphPooler
from milzoo.registry import register_pooler

_LARGEST_EXPONENT = 600
"""Its exponential leaves room in float64 for sums and gradients."""


@register_pooler("patch-gcn")
class PatchGCN(TileGraphPooler):
    """Graph convolutions between neighbouring tiles, and gated attention on all their outputs.

        h_0 = relu(W x)                               (tiles, hidden)
        h_1 = conv(h_0), and then h_l+1 = h_l + relu(norm(conv(h_l)))
        e   = relu(U [h_0, h_1, ...])                 (tiles, (layers + 1) * hidden)
        z   = relu(V sum_i softmax(a)_i e_i)          (bags, (layers + 1) * hidden)

    The tile scores a are gated attention on e.

    Args:
        neighbours: How many nearest tiles each tile is joined to.
        graph: Nearest in `features`, or with `auto` in space wherever there are coordinates.
        layers: The number of graph convolutions.
        hidden: Their width: by default in_features, up to 128.
        dropout: The rate of dropout on h_0, on e and in both halves of the attention.
        layer_dropout: The rate from h_2 on.
    """

    paper = "Chen et al., MICCAI 2021"
    self_loops = False

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        neighbours: PositiveInt = 8,
        graph: Literal["auto", "features"] = "auto",
        layers: PositiveInt = 3,
        hidden: PositiveInt | None = None,
        dropout: Share = 0.25,
        layer_dropout: Share = 0.1,
    ):
        hidden = hidden or min(in_features, 128)
        width = (layers + 1) * hidden
        super().__init__(in_features, num_classes, out_features=width)
        self.neighbours, self.graph, self.layer_dropout = neighbours, graph, layer_dropout
        self.narrow = _dense(in_features, hidden, dropout)
        self.convs = nn.ModuleList(_SoftmaxConv(hidden) for _ in range(layers))
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in range(layers - 1))
        self.join = _dense(width, width, dropout)
        # One dropout on the product of the two halves equals one on each.
        self.attention = AttentionScores(width, width, gated=True, dropout=1 - (1 - dropout) ** 2)
        self.after_pooling = nn.Linear(width, width)

    def forward(self, bags: Bags) -> Pooled:
        graph = self.build_graph(bags)
        h = [self.narrow(bags.features)]
        h.append(self.convs[0](h[0], graph))
        for conv, norm in zip(self.convs[1:], self.norms, strict=True):
            updated = h[-1] + norm(conv(h[-1], graph)).relu_()
            h.append(F.dropout(updated, self.layer_dropout, self.training))
        e = self.join(torch.cat(h, dim=1))
        scores = self.attention(e).squeeze(1)
        return Pooled(self.after_pooling(segment.attend(e, scores, bags)).relu(), scores)

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        return {"layers": [1, 2, 3, 4]}


class _SoftmaxConv(nn.Module):
    """The convolution of DeeperGCN (Li et al., 2020), with a softmax for each feature.

    conv(h)_i = mlp(h_i + sum over neighbours j of softmax_j(t m_j) m_j), with m = relu(h) + 1e-7.
    """

    def __init__(self, width: int):
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(1))
        self.mlp = nn.Sequential(
            Linear(width, 2 * width),
            nn.LayerNorm(2 * width),
            nn.ReLU(inplace=True),
            Linear(2 * width, width),
        )

    def forward(self, h: Tensor, graph: Graph) -> Tensor:
        # A weight depends only on its sender, so the softmax is a ratio of two sums and needs no
        # row for each edge. The range of float64 takes the place of subtracting each maximum.
        m = h.relu().double() + 1e-7
        weights = (self.sharpness * m).clamp(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).exp()
        total = graph.sum(weights) + (graph.degrees == 0)[:, None]
        out: Tensor = self.mlp(h + (graph.sum(weights * m) / total).to(h.dtype))
        return out


def _dense(in_features: int, out_features: int, dropout: float) -> nn.Sequential:
    layer = Linear(in_features, out_features)
    return nn.Sequential(layer, nn.ReLU(inplace=True), nn.Dropout(dropout))
