"""Instance-level poolers: classify each tile, then pool the probabilities."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags
from milzoo.pooler import Pooled, Pooler
from milzoo.registry import register_pooler


class InstancePooler(Pooler):
    """A linear tile classifier whose probabilities `reduce` pools.

    Of two classes only the positive one is pooled, and the other gets the rest, so that a single
    sure tile makes the maximum sure. More classes are pooled one by one and renormalised.
    """

    paper = "Wang et al., Pattern Recognition 2018"
    replayable = True
    tasks = ("classification",)

    def __init__(self, in_features: int, num_classes: int):
        super().__init__(in_features, num_classes, out_features=num_classes)
        self.classifier = nn.Linear(in_features, 1 if num_classes == 2 else num_classes)

    def reduce(self, log_p: Tensor, bags: Bags) -> Tensor:
        """The log of the pooled probabilities: (tiles, classes) -> (bags, classes)."""
        raise NotImplementedError

    def forward(self, bags: Bags) -> Pooled:
        # In float64, 1 - p keeps its gradient long after p has rounded to 1 in float32.
        scores = self.classifier(bags.features)
        if self.num_classes == 2:
            log_p = self.reduce(F.logsigmoid(scores.double()), bags)
            log_p = torch.cat([(-log_p.expm1()).clamp_min(1e-30).log(), log_p], dim=1)
        else:
            log_p = self.reduce(scores.double().log_softmax(1), bags).log_softmax(1)
        logits = log_p.to(torch.promote_types(scores.dtype, torch.float32))
        return Pooled(logits.exp(), scores.squeeze(1), logits)


@register_pooler("instance-mean")
class InstanceMean(InstancePooler):
    """The mean of the tiles' class probabilities."""

    def reduce(self, log_p: Tensor, bags: Bags) -> Tensor:
        return segment.log_mean_exp(log_p, bags)


@register_pooler("instance-max")
class InstanceMax(InstancePooler):
    """The largest of the tiles' class probabilities."""

    def reduce(self, log_p: Tensor, bags: Bags) -> Tensor:
        return segment.max(log_p, bags)


@register_pooler("instance-lse")
class InstanceLogSumExp(InstancePooler):
    """A smooth maximum of the tiles' class probabilities.

    p = log(mean_i exp(M p_i)) / M, with sharpness M.
    """

    def __init__(self, in_features: int, num_classes: int, sharpness: PositiveFloat = 1.0):
        super().__init__(in_features, num_classes)
        self.sharpness = sharpness

    def reduce(self, log_p: Tensor, bags: Bags) -> Tensor:
        p = segment.log_mean_exp(self.sharpness * log_p.exp(), bags) / self.sharpness
        return p.clamp_min(1e-30).log()
