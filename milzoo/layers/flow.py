"""An invertible network of affine couplings (Dinh, Sohl-Dickstein and Bengio, 2017)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from milzoo.layers.linear import Linear


class Coupling(nn.Module):
    """The scale and shift that one half of the features sets for the other.

    The scale is 1/2 plus a sigmoid, which bounds its logarithm and costs no exponential.
    The outputs start at zero, so that a new flow changes nothing.
    """

    __call__: Callable[..., tuple[Tensor, Tensor]]

    def __init__(self, kept: int, changed: int, hidden: int):
        super().__init__()
        self.hidden = Linear(kept, hidden)
        self.scale = Linear(hidden, changed)
        self.shift = Linear(hidden, changed)
        for parameter in (*self.scale.parameters(), *self.shift.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, kept: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.hidden(kept).relu_()
        return self.scale(hidden).sigmoid_() + 0.5, self.shift(hidden)


class CouplingFlow(nn.Module):
    """A bijection of (tiles, features).

    Each block keeps one half, a, and maps the other to b * scale(a) + shift(a). The first block
    changes the second half, and the halves then take turns.
    """

    __call__: Callable[..., Tensor]

    def __init__(self, features: int, blocks: int, hidden: int):
        super().__init__()
        self.halves = [features // 2, features - features // 2]
        self.blocks = nn.ModuleList(
            Coupling(self.halves[block % 2], self.halves[1 - block % 2], hidden)
            for block in range(blocks)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self._transform(x)[0]

    def with_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The image of `x`, and the (tiles,) log-determinant of the Jacobian there."""
        z, scales = self._transform(x)
        return z, torch.cat(scales, dim=1).log().sum(1)

    def inverse(self, z: Tensor) -> Tensor:
        halves = list(z.split(self.halves, dim=1))
        for number, block in reversed(list(enumerate(self.blocks))):
            kept = number % 2
            scale, shift = block(halves[kept])
            halves[1 - kept] = (halves[1 - kept] - shift) / scale
        return torch.cat(halves, dim=1)

    def _transform(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        halves, scales = list(x.split(self.halves, dim=1)), []
        for number, block in enumerate(self.blocks):
            kept = number % 2
            scale, shift = block(halves[kept])
            halves[1 - kept] = torch.addcmul(shift, halves[1 - kept], scale)
            scales.append(scale)
        return torch.cat(halves, dim=1), scales
