"""DeepAttnMISL (Yao et al., Medical Image Analysis, 2020)."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import nn

from milzoo.bags import Bags, at_least_float32
from milzoo.layers.attention import AttentionScores
from milzoo.layers.kmeans import cluster_means, kmeans
from milzoo.layers.linear import Linear
from milzoo.layers.precision import without_autocast
from milzoo.pooler import Pooled, Pooler
from milzoo.poolers import Share
from milzoo.registry import register_pooler


@register_pooler("deep-attn-misl")
class DeepAttnMISL(Pooler):
    """Attention over clusters of similar tiles, which the paper calls phenotypes.

        e   = relu(W x)                               (tiles, hidden)
        f_c = the mean of e in k-means cluster c      (bags, clusters, hidden)
        z   = relu(U sum_c softmax(a)_c f_c)          (bags, hidden / 2)

    Each bag has its own clusters. A tile's score is the attention logit a of its cluster.

    Args:
        clusters: The most clusters in a bag.
        iterations: The iterations of k-means.
        hidden: The width of e. The attention network has half of it.
        dropout: The rate of dropout on z.
    """

    paper = "Yao et al., Med. Image Anal. 2020"
    replayable = True

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        clusters: PositiveInt = 10,
        iterations: PositiveInt = 5,
        hidden: PositiveInt = 64,
        dropout: Share = 0.5,
    ):
        half = max(hidden // 2, 1)
        super().__init__(in_features, num_classes, out_features=half)
        self.clusters, self.iterations = clusters, iterations
        self.embed = Linear(in_features, hidden)
        self.attention = AttentionScores(hidden, half)
        self.after_pooling = nn.Sequential(nn.Linear(hidden, half), nn.ReLU(), nn.Dropout(dropout))

    def forward(self, bags: Bags) -> Pooled:
        # Rounding to bf16 would move tiles between clusters.
        with without_autocast(bags.features):
            e = self.embed(at_least_float32(bags.features)).relu_()
        cluster = kmeans(e, bags, self.clusters, self.iterations)
        phenotypes, empty = cluster_means(e, cluster, len(bags), self.clusters)
        scores = self.attention(phenotypes).squeeze(2)
        weights = scores.masked_fill(empty, -torch.inf).softmax(1)
        z = self.after_pooling((weights[:, :, None] * phenotypes).sum(1))
        return Pooled(z, scores.flatten().index_select(0, cluster))

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        return {"clusters": [6, 8, 10, 12]}
