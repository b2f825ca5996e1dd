"""A graph network with cluster pooling, adapted from Tu, Huang, He and Zhou (2019)."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags
from milzoo.layers.linear import Linear
from milzoo.pooler import Pooled, Targets
from milzoo.poolers.tile_graph import TileGraphPooler
from milzoo.registry import register_pooler


@register_pooler("graph-cnn")
class GraphCNN(TileGraphPooler):
    """Message passing between neighbouring tiles, then between soft clusters of them.

    With A the graph of nearest neighbours, and layer(A, X) = norm(leaky_relu(W mean_A(X))):

        Z = layer(A, X)                               (tiles, in_features)
        S = softmax(linear(layer(A, X)))              (tiles, clusters)
        z = max over clusters of layer(S'AS, S'Z)     (bags, in_features)

    Its losses are the link loss |A - SS'| / tiles, the root mean square of that matrix, and the bag
    losses of two linear heads: one on the mean of Z, and one on the readout of S'Z / tiles.

    Args:
        neighbours: How many nearest tiles each tile is joined to.
        graph: Nearest in `features`, or with `auto` in space wherever there are coordinates.
        clusters: The number of clusters.
        readout: Take the clusters' `max`, or `concat` them.
        link_weight: The weight of the link loss.
        head_weight: The weight of each of the two heads' losses.
    """

    paper = "Tu et al., 2019"

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        neighbours: PositiveInt = 8,
        graph: Literal["auto", "features"] = "auto",
        clusters: PositiveInt = 2,
        readout: Literal["max", "concat"] = "max",
        link_weight: NonNegativeFloat = 0.5,
        head_weight: NonNegativeFloat = 1.0,
    ):
        out_features = in_features * (clusters if readout == "concat" else 1)
        super().__init__(in_features, num_classes, out_features)
        self.neighbours, self.graph, self.readout = neighbours, graph, readout
        self.link_weight, self.head_weight = link_weight, head_weight
        self.embed = _layer(in_features)
        self.assign = nn.Sequential(*_layer(in_features), nn.Linear(in_features, clusters))
        self.embed_clusters = _layer(in_features)
        self.tile_head = nn.Linear(in_features, num_classes)
        self.cluster_head = nn.Linear(out_features, num_classes)

    def forward(self, bags: Bags) -> Pooled:
        graph = self.build_graph(bags)
        messages = graph.mean(bags.features)
        z = self.embed(messages)
        s = self.assign(messages).softmax(1, dtype=self.tile_head.weight.dtype)
        clusters = segment.weighted_sum(z, s, bags)
        adjacency = _outer_sum(s, graph.sum(s), bags)
        shares = F.normalize(adjacency, p=1, dim=2, eps=1e-6)
        embedding = self._read_out(self.embed_clusters(shares @ clusters))
        extras = {"assignment": s, "degrees": graph.degrees}
        return Pooled(embedding, extras=extras | {"clusters": clusters, "adjacency": adjacency})

    def losses(self, pooled: Pooled, targets: Targets) -> dict[str, Tensor]:
        extras, bags = pooled.extras, targets.bags
        # |A - SS'|^2 = |A|^2 - 2 trace(S'AS) + |S'S|^2, none of which is tiles x tiles.
        squared = (
            segment.sum(extras["degrees"], bags)
            - 2 * extras["adjacency"].diagonal(dim1=1, dim2=2).sum(1)
            + _outer_sum(extras["assignment"], extras["assignment"], bags).square().sum((1, 2))
        )
        link = squared.clamp_min(1e-12).sqrt() / bags.counts
        # Each tile's shares sum to one, so the clusters add up to the sum of Z.
        clusters = extras["clusters"] / bags.counts[:, None, None]
        after_tiles = targets.loss(self.tile_head(clusters.sum(1)))
        after_pool = targets.loss(self.cluster_head(self._read_out(clusters)))
        return {
            "link": self.link_weight * link.mean(),
            "tile_head": self.head_weight * after_tiles,
            "cluster_head": self.head_weight * after_pool,
        }

    def _read_out(self, clusters: Tensor) -> Tensor:
        return clusters.amax(1) if self.readout == "max" else clusters.flatten(1)


def _layer(width: int) -> nn.Sequential:
    """What a graph layer does to the mean of a node's neighbours."""
    return nn.Sequential(Linear(width, width), nn.LeakyReLU(inplace=True), nn.LayerNorm(width))


def _outer_sum(left: Tensor, right: Tensor, bags: Bags) -> Tensor:
    """Each bag's left' right, kept from autocast because the link loss subtracts these."""
    return segment.sum(left[:, :, None] * right[:, None], bags)
