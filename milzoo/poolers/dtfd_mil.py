"""DTFD-MIL (Zhang et al., CVPR 2022)."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags
from milzoo.layers.attention import AttentionScores
from milzoo.pooler import Pooled, Pooler, Targets
from milzoo.registry import register_pooler


@register_pooler("dtfd-mil")
class DTFDMIL(Pooler):
    """Gated attention in two tiers: within pseudo-bags, and then over them.

        f_m = sum over pseudo-bag m of softmax(a)_i x_i     (bags, pseudo_bags, in_features)
        z   = sum_m softmax(b)_m f_m                        (bags, in_features)

    The first tier and the embedder learn from a classifier of each f_m, which gets the bag's
    target. The bag loss trains only the second tier. The tile scores are a.

    Tiles are dealt to the pseudo-bags like cards: in training in a random order, and in evaluation
    in the order of a. A bag with too few tiles deals them again.

    Args:
        pseudo_bags: How many parts a bag is split into.
        distil: What a pseudo-bag hands to the second tier: f_m (`afs`), the tile with the most
            evidence for the last class (`max`), or that and the tile with the least (`max-min`).
        hidden: The width of both attention networks.
    """

    paper = "Zhang et al., CVPR 2022"
    replayable = True

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        pseudo_bags: PositiveInt = 4,
        distil: Literal["afs", "max", "max-min"] = "afs",
        hidden: PositiveInt = 128,
    ):
        super().__init__(in_features, num_classes)
        self.pseudo_bags, self.distil = pseudo_bags, distil
        self.first_tier = AttentionScores(in_features, hidden, gated=True)
        self.classifier = nn.Linear(in_features, num_classes)
        self.second_tier = AttentionScores(in_features, hidden, gated=True)

    def forward(self, bags: Bags) -> Pooled:
        scores = self.first_tier(bags.features).squeeze(1)
        order = segment.random_rank(bags) if self.training else segment.rank(scores, bags)
        hands = torch.arange(self.pseudo_bags, device=order.device) % bags.counts[:, None]
        member = order[:, None] % self.pseudo_bags == segment.spread(hands, bags)
        weights = segment.softmax(scores[:, None].where(member, -torch.inf), bags)
        parts = segment.weighted_sum(bags.features, weights, bags)
        distilled = parts.detach() if self.distil == "afs" else self._pick(bags, weights, member)
        z = (self.second_tier(distilled).softmax(1) * distilled).sum(1)
        return Pooled(z, scores, extras={"parts": parts})

    @torch.no_grad()
    def _pick(self, bags: Bags, weights: Tensor, member: Tensor) -> Tensor:
        """The chosen tiles: (bags, pseudo_bags or twice as many, in_features)."""
        own_weight = weights.amax(1, keepdim=True)
        logits = own_weight * F.linear(bags.features, self.classifier.weight)
        evidence = logits[:, -1:]
        if self.num_classes > 1:
            evidence = evidence - logits[:, :-1].logsumexp(1, keepdim=True)
        ends = [evidence] if self.distil == "max" else [evidence, -evidence]
        candidates = torch.cat([end.where(member, -torch.inf) for end in ends], dim=1)
        return F.embedding(segment.argmax(candidates, bags), bags.features)

    def losses(self, pooled: Pooled, targets: Targets) -> dict[str, Tensor]:
        return {"first_tier": targets.loss(self.classifier(pooled.extras["parts"]))}

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        return {"pseudo_bags": [2, 3, 4, 5, 8]}
