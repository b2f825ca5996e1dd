"""Self-attention in linear time (Xiong et al., Nyströmformer, AAAI 2021)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo.layers.attention import dot_product_attention
from milzoo.layers.linear import Linear

_TAPS = 33


class NystromAttention(nn.Module):
    """Multi-head self-attention through landmarks, for tokens of shape (batch, length, width).

        out = attend(Q, K~) pinv(attend(Q~, K~)) attend(Q~, K) V + conv(V)

    Here attend is the softmax of the scaled products, the landmarks Q~ and K~ are the means of
    consecutive runs of tokens, and conv runs along the sequence with one filter for each head.
    A sequence no longer than the landmarks gets exact attention, which the formula then equals.
    """

    __call__: Callable[..., Tensor]

    def __init__(self, width: int, heads: int, landmarks: int):
        super().__init__()
        self.heads, self.landmarks = heads, landmarks
        self.query = Linear(width, width, bias=False)
        self.key = Linear(width, width, bias=False)
        self.value = Linear(width, width, bias=False)
        self.out = Linear(width, width)
        self.filters = nn.Parameter((2 * torch.rand(heads, _TAPS) - 1) / _TAPS**0.5)

    def forward(self, x: Tensor, first_only: bool = False) -> Tensor:
        """The output at every token, or at less cost at the first alone: (batch, 1, width)."""
        q = self._by_head(self.query(x[:, :1] if first_only else x))
        k, v = self._by_head(self.key(x)), self._by_head(self.value(x))
        local = self._convolve(v, q.shape[2])
        if x.shape[1] > self.landmarks:
            # The projections are linear, so they can follow the means.
            means = run_means(x, self.landmarks)
            q_marks, k_marks = self._by_head(self.query(means)), self._by_head(self.key(means))
            summary = dot_product_attention(q_marks, k, v)
            k, v = k_marks, _unmix(q_marks, k_marks, summary)
        mixed = dot_product_attention(q, k, v) + local
        out: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return out

    def first_logits(self, x: Tensor) -> Tensor:
        """(batch, length): the first token's attention logits, averaged over the heads."""
        # The heads' products add up to the product of the whole query and key.
        direction: Tensor = self.query(x[:, :1]) @ self.key.weight
        return (x @ direction.mT).squeeze(2) / math.sqrt(self.heads * x.shape[2])

    def _by_head(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], self.heads, -1).transpose(1, 2)

    def _convolve(self, v: Tensor, length: int) -> Tensor:
        """The first `length` outputs of the filters, on (batch, heads, tokens, width)."""
        reach, filters = _TAPS // 2, self.filters[:, None, :, None]
        out = F.conv2d(v[:, :, : length + reach], filters, padding=(reach, 0), groups=self.heads)
        return out[:, :, :length]


def run_means(x: Tensor, runs: int) -> Tensor:
    """(batch, length, width) -> (batch, runs, width). Token i is in run i * runs // length."""
    length = x.shape[1]
    starts = (torch.arange(runs + 1, device=x.device) * length + runs - 1) // runs
    run = torch.repeat_interleave(starts.diff(), output_size=length)
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (
        wide.new_zeros(len(x), runs, x.shape[2]).index_add_(1, run, wide) / starts.diff()[:, None]
    )


def pseudo_inverse(a: Tensor, iterations: int = 6) -> Tensor:
    """Razavi et al.'s iteration, for a batch of square matrices whose rows are weights."""
    # Each matrix is scaled by its own norm: one for the batch would leak between the bags.
    z = a.mT / a.sum(1).amax(1)[:, None, None]
    for _ in range(iterations):
        # z (13 - 15 az + 7 az^2 - az^3) / 4, by Horner's rule with no identity matrices.
        az = a @ z
        inner = torch.baddbmm(az, az, az, beta=7, alpha=-1)
        inner = torch.baddbmm(az, az, inner, beta=15, alpha=-1)
        z = torch.baddbmm(z, z, inner, beta=13 / 4, alpha=-1 / 4)
    return z


def _unmix(q_marks: Tensor, k_marks: Tensor, summary: Tensor) -> Tensor:
    """pinv(attend(Q~, K~)) times `summary`, all of shape (batch, heads, landmarks, width)."""
    weights = (q_marks @ k_marks.mT / q_marks.shape[3] ** 0.5).softmax(3)
    return pseudo_inverse(weights.flatten(0, 1)).view_as(weights) @ summary
