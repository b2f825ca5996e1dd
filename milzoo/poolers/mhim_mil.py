"""MHIM-MIL (Tang et al., ICCV 2023), with attention pooling as its base model."""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from milzoo import segment
from milzoo.bags import Bags
from milzoo.layers.attention import relu_attention
from milzoo.layers.linear import init_xavier, linear
from milzoo.pooler import Pooled, Pooler, Targets
from milzoo.poolers import Share
from milzoo.registry import register_pooler


@register_pooler("mhim-mil")
class MHIMMIL(Pooler):
    """Attention that trains on hard tiles, because a teacher masks the easy ones.

        z = sum_i softmax(a)_i x_i, with a_i = w relu(V x_i)    (bags, in_features)

    The teacher is a moving average of V and w, and sees the whole bag. In training the student sees
    the tiles that three masks leave, and a consistency loss draws softmax(z) to the teacher's.
    Evaluation is the student on the whole bag. The tile scores are a.

    Args:
        high_mask: The share of tiles masked for high attention: each of twice as many top tiles
            has an even chance.
        low_mask: The share masked for the lowest attention.
        random_mask: The share masked at random.
        consistency_weight: The weight of the consistency loss.
        temperature: What the teacher's z is divided by in that loss.
        momentum: The share of its own weights that the teacher keeps at each step.
        warmup: Epochs of plain training at the start, whose result is the first teacher.
        hidden: The width of the attention network.
    """

    paper = "Tang et al., ICCV 2023"
    replayable = True

    teacher_v: Tensor
    teacher_w: Tensor

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        high_mask: Share = 0.01,
        low_mask: Share = 0.0,
        random_mask: Share = 0.5,
        consistency_weight: NonNegativeFloat = 0.1,
        temperature: PositiveFloat = 0.1,
        momentum: Share = 0.99,
        warmup: NonNegativeInt = 1,
        hidden: PositiveInt = 128,
    ):
        super().__init__(in_features, num_classes)
        self.high_mask, self.low_mask, self.random_mask = high_mask, low_mask, random_mask
        self.consistency_weight, self.temperature = consistency_weight, temperature
        self.momentum, self.warmup, self.warming_up = momentum, warmup, False
        self.attention = relu_attention(in_features, hidden)
        init_xavier(self)
        for name, weight in zip("vw", self.attention.parameters(), strict=True):
            self.register_buffer(f"teacher_{name}", weight.detach().clone())

    def forward(self, bags: Bags) -> Pooled:
        if not self.training or self.warming_up:
            scores = self.attention(bags.features)
            return Pooled(segment.attend(bags.features, scores, bags), scores)
        with torch.no_grad():
            advice = F.linear(linear(bags.features, self.teacher_v).relu_(), self.teacher_w)[:, 0]
            teacher = segment.attend(bags.features, advice, bags)
        masked = self._masked(advice, bags)
        rows, sample = self._sample(bags)
        scores = self.attention(sample.features)
        # With a finite value, a bag whose tiles are all masked gets their mean.
        scores = scores.masked_fill(masked[rows], torch.finfo(scores.dtype).min)
        return Pooled(segment.attend(sample.features, scores, sample), extras={"teacher": teacher})

    def _masked(self, advice: Tensor, bags: Bags) -> Tensor:
        """(tiles,): the high and the low mask. Their sizes are rounded down."""
        rank, size = segment.rank(advice, bags), segment.spread(bags.counts, bags).double()
        heads = torch.rand(len(rank), device=rank.device) < 0.5
        high = heads & (rank + 1 <= 2 * self.high_mask * size)
        return high | (size - rank <= self.low_mask * size)

    def _sample(self, bags: Bags) -> tuple[Tensor, Bags]:
        """The rows that the random mask leaves, and their bags."""
        sizes = tuple(size - int(self.random_mask * size) for size in bags.sizes)
        counts = bags.counts - (self.random_mask * bags.counts.double()).long()
        left = segment.random_rank(bags) < segment.spread(counts, bags)
        rows = left.argsort(descending=True, stable=True)[: sum(sizes)]
        offsets = F.pad(counts.cumsum(0), (1, 0))
        return rows, Bags(bags.features.index_select(0, rows), offsets, known_sizes=sizes)

    def losses(self, pooled: Pooled, targets: Targets) -> dict[str, Tensor]:
        if "teacher" not in pooled.extras:
            return {}
        assert pooled.embedding is not None
        wanted = (pooled.extras["teacher"] / self.temperature).softmax(1)
        return {"consistency": self.consistency_weight * F.cross_entropy(pooled.embedding, wanted)}

    def start_epoch(self, epoch: int) -> None:
        self.warming_up = epoch < self.warmup

    def after_step(self) -> None:
        for teacher, student in zip(self.buffers(), self.attention.parameters(), strict=True):
            teacher.lerp_(student, 1 if self.warming_up else 1 - self.momentum)

    @classmethod
    def search_space(cls, pitch: float | None) -> dict[str, Sequence[float]]:
        return {
            "high_mask": [0, 0.01, 0.02, 0.05],
            "low_mask": [0, 0.2, 0.8],
            "random_mask": [0, 0.5, 0.7],
            "consistency_weight": [0, 0.1, 0.5],
        }
