"""A linear layer that takes the faster of torch's two CPU libraries.

Torch gives float32 products to MKL, which leaves the AVX-512 of AMD's CPUs unused. oneDNN uses it,
and is up to twice as fast there, but compiles a kernel for each new shape.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo.hardware import is_amd_with_avx512

_LEAST_WEIGHTS = 2**16
_LEAST_MULTIPLICATIONS = 2**25
"""Below these, copying the input and compiling cost more than oneDNN saves."""


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, gain: float = 1.0) -> Tensor:
    """gain * (x @ weight.T + bias). A gain needs a bias, and a matrix for `x`."""
    if _suits_onednn(x, weight):
        product = F.linear(x.to_mkldnn(), weight, bias).to_dense()
        return product if gain == 1 else product.mul_(gain)
    if bias is None or gain == 1:
        return F.linear(x, weight, bias)
    return torch.addmm(bias, x, weight.T, beta=gain, alpha=gain)


def init_xavier(module: nn.Module, zero_biases: bool = True) -> None:
    """Draw the weights of every linear layer anew, from Glorot and Bengio's normal distribution."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_normal_(layer.weight)
            if zero_biases and layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        weight.numel() >= _LEAST_WEIGHTS
        and x.numel() * len(weight) >= _LEAST_MULTIPLICATIONS
        and x.is_cpu
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and is_amd_with_avx512()
    )
