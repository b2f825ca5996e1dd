"""Fused Adam, AdamW and SGD steps.

These call torch's functional optimisers. Its optimiser classes import the compiler, which takes
longer than a small trial, and their bookkeeping outweighs a small bag's arithmetic.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from bench.protocol.settings import TrainSettings


class Optimiser:
    def __init__(self, parameters: Iterable[Tensor], settings: TrainSettings):
        self.settings = settings
        self._slots = [
            (p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(()))
            for p in parameters
            if p.requires_grad
        ]

    def state(self) -> dict[str, Tensor]:
        """The live moments and step counts: copy into them to restore a checkpoint."""
        return {
            f"{number}.{name}": tensor
            for number, (_, *tensors) in enumerate(self._slots)
            for name, tensor in zip(("first", "second", "step"), tensors, strict=True)
        }

    @torch.no_grad()
    def step(self) -> None:
        """Update the parameters that have a gradient, and clear it."""
        active = [slot for slot in self._slots if slot[0].grad is not None]
        parameters, first, second, steps = map(list, zip(*active, strict=True))
        gradients = [parameter.grad for parameter in parameters]
        lr, decay = self.settings.lr, self.settings.weight_decay
        if self.settings.optimiser == "sgd":
            sgd(
                *(parameters, gradients, first),
                lr=lr,
                weight_decay=decay,
                momentum=0.9,
                nesterov=True,
                dampening=0,
                maximize=False,
                fused=True,
            )
        else:
            adam(
                *(parameters, gradients, first, second, [], steps),
                lr=lr,
                weight_decay=decay,
                decoupled_weight_decay=self.settings.optimiser == "adamw",
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
                fused=True,
            )
        for parameter in parameters:
            parameter.grad = None
