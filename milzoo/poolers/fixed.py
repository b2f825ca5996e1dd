"""Poolers without parameters: mean, max and log-sum-exp of the tile embeddings."""

from pydantic import PositiveFloat

from milzoo import segment
from milzoo.bags import Bags
from milzoo.pooler import Pooled, Pooler
from milzoo.registry import register_pooler


@register_pooler("mean")
class Mean(Pooler):
    """The mean of the tile embeddings."""

    paper = "Wang et al., Pattern Recognition 2018"
    replayable = True

    def forward(self, bags: Bags) -> Pooled:
        return Pooled(segment.mean(bags.features, bags))


@register_pooler("max")
class Max(Pooler):
    """The largest value of each feature."""

    paper = "Wang et al., Pattern Recognition 2018"
    replayable = True

    def forward(self, bags: Bags) -> Pooled:
        return Pooled(segment.max(bags.features, bags))


@register_pooler("lse")
class LogSumExp(Pooler):
    """A smooth maximum of each feature (Ramon and De Raedt, 2000).

        z = log(mean_i exp(M x_i)) / M

    The sharpness M leads from the mean to the maximum. The mean inside, where the papers print a
    sum, keeps z from growing with the size of the bag.
    """

    paper = "Ramon and De Raedt, 2000"
    replayable = True

    def __init__(self, in_features: int, num_classes: int, sharpness: PositiveFloat = 1.0):
        super().__init__(in_features, num_classes)
        self.sharpness = sharpness

    def forward(self, bags: Bags) -> Pooled:
        return Pooled(segment.log_mean_exp(self.sharpness * bags.features, bags) / self.sharpness)
