"""Dual-stream MIL (Li, Li and Eliceiri, CVPR 2021)."""

from pydantic import PositiveInt
from torch import nn
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags
from milzoo.layers.linear import Linear
from milzoo.pooler import Pooled, Pooler
from milzoo.registry import register_pooler


@register_pooler("dsmil")
class DSMIL(Pooler):
    """The highest-scoring tile, and attention by likeness to it.

        c_i = W x_i, and m the tile with the largest c_i        (tiles, branches)
        u_i = softmax_i(<Q x_i, Q x_m> / sqrt(hidden))          (tiles, branches)
        z   = sum_i u_i V x_i                                   (bags, branches, in_features)
        logits = (c_m + linear(z)) / 2                          (bags, classes)

    Each class has a branch, but of two classes only the positive one. The tile scores are c.

    Args:
        hidden: The width of the queries Q x.
    """

    paper = "Li et al., CVPR 2021"
    replayable = True

    def __init__(self, in_features: int, num_classes: int, hidden: PositiveInt = 128):
        branches = 1 if num_classes == 2 else num_classes
        super().__init__(in_features, num_classes, out_features=branches * in_features)
        self.tile_classifier = nn.Linear(in_features, branches)
        self.query = Linear(in_features, hidden)
        self.value = nn.Linear(in_features, in_features)
        self.bag_classifier = nn.Linear(self.out_features, branches)

    def forward(self, bags: Bags) -> Pooled:
        x = bags.features
        scores = self.tile_classifier(x)
        critical = segment.argmax(scores, bags)
        # Q and V are linear and the weights sum to one, so both are applied once per bag and not
        # once per tile. The bias of Q x_i is the same for all tiles, and the softmax ignores it.
        keys = self.query(F.embedding(critical, x)) @ self.query.weight
        likeness = segment.dot(x, keys / self.query.out_features**0.5, bags)
        z = self.value(segment.attend(x, likeness, bags)).flatten(1)
        logits = (scores.gather(0, critical) + self.bag_classifier(z)) / 2
        return Pooled(z, scores.squeeze(1), F.pad(logits, (self.num_classes - logits.shape[1], 0)))
