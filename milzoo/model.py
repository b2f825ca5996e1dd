"""A whole model: embedder, pooler, head."""

from collections.abc import Callable

from torch import Tensor, nn

from milzoo.bags import Bags, at_least_float32
from milzoo.embedders import Embedder
from milzoo.pooler import Pooled, Pooler


class Model(nn.Module):
    """The head is linear, or has one hidden layer of `head_width` units.

    A pooler that returns logits of its own bypasses it.
    """

    __call__: Callable[..., tuple[Tensor, Pooled, Bags]]

    def __init__(self, embedder: Embedder, pooler: Pooler, head_width: int = 0):
        super().__init__()
        self.embedder = embedder
        self.pooler = pooler
        hidden = [nn.Linear(pooler.out_features, head_width), nn.ReLU()] if head_width else []
        output = nn.Linear(head_width or pooler.out_features, pooler.num_classes)
        self.head = nn.Sequential(*hidden, output)
        self._head_is_used = True

    @property
    def head_parameters(self) -> int:
        """The size of the head, or 0 if the last batch bypassed it."""
        return sum(p.numel() for p in self.head.parameters()) if self._head_is_used else 0

    def forward(self, bags: Bags) -> tuple[Tensor, Pooled, Bags]:
        """The (bags, outputs) logits, the pooler's output, and the embedded bags that it saw."""
        embedded = bags.with_features(self.embedder(bags.features))
        pooled = self.pooler(embedded)
        self._head_is_used = pooled.logits is None
        logits = self.head(pooled.embedding) if pooled.logits is None else pooled.logits
        return at_least_float32(logits), pooled, embedded
