"""CLAM (Lu et al., Nature Biomedical Engineering, 2021)."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags
from milzoo.layers.attention import AttentionScores
from milzoo.pooler import Pooled, Pooler, Targets
from milzoo.registry import register_pooler


@register_pooler("clam")
class CLAM(Pooler):
    """Gated attention, with a loss that tells the most attended tiles from the least.

        a_i = w (tanh(V x_i) * sigmoid(U x_i))    (tiles, branches)
        z   = sum_i softmax(a)_i x_i              (bags, branches, in_features)

    Each class has a binary tile classifier. That of the bag's class learns to accept the k most
    attended tiles and reject the k least. Where no class is negative the classes are subtypes, and
    each other classifier learns to reject the k that its branch attends to most. Survival
    and regression have no classes to teach, so they train without this loss.

    Args:
        branches: A `single` attention, or with `multi` one attention and one logit for each class.
        hidden: The width of the attention network: by default, in_features / 2.
        k: The tiles taken from each end, at most half the bag.
        instance_loss: The smooth `svm` loss with margin 1, or cross-entropy (`ce`).
        instance_weight: Its weight beside the bag loss, which the paper puts at 0.3 to 0.7.
    """

    paper = "Lu et al., Nat. Biomed. Eng. 2021"
    replayable = True

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        branches: Literal["single", "multi"] = "single",
        hidden: PositiveInt | None = None,
        k: PositiveInt = 8,
        instance_loss: Literal["svm", "ce"] = "svm",
        instance_weight: NonNegativeFloat = 0.3 / 0.7,
    ):
        heads = num_classes if branches == "multi" else 1
        super().__init__(in_features, num_classes, out_features=heads * in_features)
        self.k, self.instance_weight = k, instance_weight
        self.margin = 1.0 if instance_loss == "svm" else 0.0
        hidden = hidden or max(in_features // 2, 1)
        self.attention = AttentionScores(in_features, hidden, gated=True, heads=heads)
        # Both losses see only the difference of a classifier's two logits, so one is enough.
        self.tile_classifiers = nn.Linear(in_features, num_classes)
        self.classifiers = nn.Linear(in_features, num_classes) if branches == "multi" else None

    def forward(self, bags: Bags) -> Pooled:
        scores = self.attention(bags.features).squeeze(1)
        z = segment.attend(bags.features, scores, bags)
        if self.classifiers is None:
            return Pooled(z, scores)
        logits = (z * self.classifiers.weight).sum(2) + self.classifiers.bias
        return Pooled(z.flatten(1), scores, logits)

    def losses(self, pooled: Pooled, targets: Targets) -> dict[str, Tensor]:
        if not targets.has_classes:
            return {}
        assert pooled.scores is not None
        bags, subtypes = targets.bags, targets.negative_class is None
        rank = segment.rank(pooled.scores, bags).view(len(pooled.scores), -1)
        size = segment.spread(bags.counts, bags)[:, None]
        upper_half = 2 * rank < size
        most, least = upper_half & (rank < self.k), ~upper_half & (size - rank <= self.k)
        classes = torch.arange(self.num_classes, device=rank.device)
        own = segment.spread(targets.labels, bags)[:, None] == classes

        taught = own & (most | least)
        if subtypes:
            taught |= most
        logits = self.tile_classifiers(bags.features)
        loss = F.softplus(self.margin + torch.where(own & most, -logits, logits))
        by_class = segment.sum(loss * taught, bags) / segment.sum(taught, bags).clamp_min(1)
        by_bag = by_class.mean(1) if subtypes else by_class.sum(1)
        return {"instance": self.instance_weight * by_bag.mean()}
