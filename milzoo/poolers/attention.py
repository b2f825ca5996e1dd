"""Attention-based pooling (Ilse, Tomczak and Welling, ICML 2018)."""

from typing import ClassVar

from pydantic import PositiveInt

from milzoo import segment
from milzoo.bags import Bags
from milzoo.layers.attention import AttentionScores
from milzoo.pooler import Pooled, Pooler
from milzoo.registry import register_pooler


@register_pooler("attention")
class Attention(Pooler):
    """A mean weighted by learned attention (ABMIL).

    z = sum_i softmax(a)_i x_i, with a_i = w tanh(V x_i). The tile scores are a.
    """

    paper = "Ilse et al., ICML 2018"
    replayable = True
    gated: ClassVar[bool] = False

    def __init__(self, in_features: int, num_classes: int, hidden: PositiveInt = 128):
        super().__init__(in_features, num_classes)
        self.attention = AttentionScores(in_features, hidden, self.gated)

    def forward(self, bags: Bags) -> Pooled:
        scores = self.attention(bags.features).squeeze(1)
        return Pooled(segment.attend(bags.features, scores, bags), scores)


@register_pooler("gated-attention")
class GatedAttention(Attention):
    """Attention with a sigmoid gate.

    a_i = w (tanh(V x_i) * sigmoid(U x_i)).
    """

    gated = True
