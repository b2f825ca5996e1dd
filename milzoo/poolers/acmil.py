"""Attention-challenging MIL (Zhang et al., ECCV 2024)."""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from milzoo import segment
from milzoo.bags import Bags
from milzoo.layers.attention import AttentionScores
from milzoo.pooler import Pooled, Pooler, Targets
from milzoo.poolers import Share
from milzoo.registry import register_pooler


@register_pooler("acmil")
class ACMIL(Pooler):
    """Branches of gated attention that must differ, and that train without some top tiles.

        f_b = sum_i softmax(a_b)_i x_i    (bags, branches, in_features)
        z   = mean_b f_b                  (bags, in_features)

    Its losses are the bag loss of a classifier on each f_b, and the mean cosine between the weights
    of two branches. The tile scores are the mean of a over the branches.

    Args:
        branches: How many attentions there are. With one, there are no further losses.
        k: How many of its most attended tiles a branch may lose in a training step.
        mask: The share of those that it does lose, rounded down.
        hidden: The width of the attention network.
    """

    paper = "Zhang et al., ECCV 2024"
    replayable = True

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        branches: PositiveInt = 5,
        k: NonNegativeInt = 10,
        mask: Share = 0.6,
        hidden: PositiveInt = 128,
    ):
        super().__init__(in_features, num_classes)
        self.branches, self.k, self.mask = branches, k, mask
        self.attention = AttentionScores(in_features, hidden, gated=True, heads=branches)
        self.classifiers = nn.ModuleList(
            nn.Linear(in_features, num_classes) for _ in range(branches if branches > 1 else 0)
        )

    def forward(self, bags: Bags) -> Pooled:
        scores = kept = self.attention(bags.features)
        if self.training:
            kept = scores.masked_fill(self._masked(scores, bags), -torch.inf)
        weights = segment.softmax(kept, bags)
        parts = segment.weighted_sum(bags.features, weights, bags)
        return Pooled(parts.mean(1), scores.mean(1), extras={"weights": weights, "parts": parts})

    def _masked(self, scores: Tensor, bags: Bags) -> Tensor:
        """(tiles, branches): a random choice among each branch's top k."""
        lots = torch.rand(scores.shape, device=scores.device)
        order = segment.rank(lots.where(segment.top_k(scores, bags, self.k), -1), bags)
        count = (bags.counts.clamp_max(self.k).double() * self.mask).long()
        return order < segment.spread(count, bags)[:, None]

    def losses(self, pooled: Pooled, targets: Targets) -> dict[str, Tensor]:
        if self.branches == 1:
            return {}
        weights, bags = pooled.extras["weights"], targets.bags
        parts = zip(self.classifiers, pooled.extras["parts"].unbind(1), strict=True)
        logits = torch.stack([classifier(part) for classifier, part in parts], dim=1)
        unit = weights * segment.spread(segment.sum(weights.square(), bags).rsqrt(), bags)
        # The square of a sum of unit vectors is their number, plus the cosine of every pair twice.
        cosines = segment.sum(unit.sum(1).square(), bags).mean() - self.branches
        return {
            "branches": targets.loss(logits),
            "diversity": cosines / (self.branches * (self.branches - 1)),
        }

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        return {"branches": [1, 3, 5, 7], "k": [5, 10, 20], "mask": [0, 0.2, 0.4, 0.6, 0.8]}
