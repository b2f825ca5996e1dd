"""The attention network of Ilse, Tomczak and Welling (2018)."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from milzoo.layers.linear import Linear


class AttentionScores(nn.Module):
    """Attention logits: (tiles, in_features) -> (tiles, heads).

    a = w tanh(V x), or gated, a = w (tanh(V x) * sigmoid(U x)). Every layer has a bias.
    """

    __call__: Callable[..., Tensor]

    def __init__(
        self, in_features: int, hidden: int, gated: bool = False, heads: int = 1, dropout: float = 0
    ):
        super().__init__()
        self.dropout = dropout
        self.v = Linear(in_features, hidden)
        self.u = Linear(in_features, hidden) if gated else None
        self.w = nn.Linear(hidden, heads)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.v(x).tanh_()
        if self.u is not None:
            hidden = hidden * self.u(x).sigmoid_()
        if self.dropout:
            hidden = F.dropout(hidden, self.dropout, self.training)
        scores: Tensor = self.w(hidden)
        return scores


def relu_attention(in_features: int, hidden: int) -> nn.Sequential:
    """a = w relu(V x), with no biases: (tiles, in_features) -> (tiles,)."""
    return nn.Sequential(
        Linear(in_features, hidden, bias=False),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, 1, bias=False),
        nn.Flatten(0),
    )
