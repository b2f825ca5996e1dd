"""Mamba's selective scan (Gu and Dao, 2023), in plain torch.

The states of all steps, (length, states, width), are never held at once. They are made a block of
steps at a time, and the backward pass makes them again from the state before each block.
"""

from typing import Any

import torch
from torch import Tensor

_CPU_BLOCK, _GPU_BLOCK = 2**19, 2**26
"""The numbers in a block. A CPU wants it in its cache, and a GPU wants few launches."""


def selective_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, first: Tensor) -> Tensor:
    """y_t = c_t h_t, where h_t = exp(dt_t a) h_(t-1) + b_t dt_t x_t.

    Args:
        x: (length, width), as is the result.
        dt: (length, width): positive step sizes.
        a: (states, width): negative rates of decay.
        b: (length, states).
        c: (length, states).
        first: (length,): true where a new sequence starts, from a state of zero.
    """
    y: Tensor = _Scan.apply(dt * x, dt, a, b.contiguous(), c.contiguous(), first)
    return y


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        x, dt, a, b, c, first = inputs
        blocks = _blocks(len(x), a)
        y, before = torch.empty_like(x), x.new_zeros(len(blocks) + 1, *a.shape)
        for number, rows in enumerate(blocks):
            _, h = _states(x[rows], dt[rows], a, b[rows], first[rows], before[number])
            torch.bmm(c[rows, None], h, out=y[rows, None])
            before[number + 1] = h[-1]
        ctx.save_for_backward(*inputs, before)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, dt, a, b, c, first, before = ctx.saved_tensors
        d_x, d_dt, d_b, d_c = map(torch.empty_like, (x, dt, b, c))
        d_y, d_a, d_after = d_y.contiguous(), torch.zeros_like(a), torch.zeros_like(a)
        for number, rows in reversed(list(enumerate(_blocks(len(x), a)))):
            decay, h = _states(x[rows], dt[rows], a, b[rows], first[rows], before[number])
            d_h = c[rows, :, None] * d_y[rows, None]
            d_h[-1] += d_after
            _accumulate_backwards(decay, d_h)
            torch.bmm(b[rows, None], d_h, out=d_x[rows, None])
            torch.bmm(x[rows, None], d_h.mT, out=d_b[rows, None])
            torch.bmm(d_y[rows, None], h.mT, out=d_c[rows, None])
            # Each step's gradient for the state before it, and then for its exponent dt a.
            d_h *= decay
            d_after = d_h[0].clone()
            d_h[0] *= before[number]
            d_h[1:] *= h[:-1]
            d_a += torch.mul(d_h, dt[rows, None], out=h).sum(0)
            torch.sum(d_h.mul_(a), 1, out=d_dt[rows])
        return d_x, d_dt, d_a, d_b, d_c, None


def _blocks(length: int, a: Tensor) -> list[slice]:
    steps = max((_CPU_BLOCK if a.is_cpu else _GPU_BLOCK) // a.numel(), 16)
    return [slice(start, start + steps) for start in range(0, length, steps)]


def _states(
    x: Tensor, dt: Tensor, a: Tensor, b: Tensor, first: Tensor, before: Tensor
) -> tuple[Tensor, Tensor]:
    """One block's decays and states, both (steps, states, width)."""
    decay = (dt.masked_fill(first[:, None], torch.inf)[:, None] * a).exp_()
    h = b[:, :, None] * x[:, None]
    h[0].addcmul_(decay[0], before)
    _accumulate(decay, h)
    return decay, h


def _accumulate(decay: Tensor, h: Tensor) -> None:
    """h[t] += decay[t] h[t - 1] for each t in turn. Joining steps in pairs takes log(t) rounds."""
    if len(h) > 1:
        odd, odd_decay = h[1::2], decay[1::2]
        odd.addcmul_(odd_decay, h[:-1:2])
        _accumulate(odd_decay * decay[:-1:2], odd)
        h[2::2].addcmul_(decay[2::2], h[1:-1:2])


def _accumulate_backwards(decay: Tensor, h: Tensor) -> None:
    """h[t - 1] += decay[t] h[t] from the last t down: the transpose of `_accumulate`."""
    if len(h) > 1:
        odd, odd_decay = h[1::2], decay[1::2]
        h[1:-1:2].addcmul_(decay[2::2], h[2::2])
        _accumulate_backwards(odd_decay * decay[:-1:2], odd)
        h[:-1:2].addcmul_(odd_decay, odd)
