"""A mixture of Gaussians for each class, trained by gradient."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from milzoo.layers.precision import without_autocast

_LEAST_VARIANCE = 0.01


class GaussianMixture(nn.Module):
    """log(pi_cj N(z | mu_cj, diag(var_cj))): (tiles, features) -> (tiles, classes, components).

    A log-sum-exp over the components gives log p(z | class).
    """

    __call__: Callable[..., Tensor]

    def __init__(self, features: int, classes: int, components: int):
        super().__init__()
        # In hundreds of dimensions, means of unit spread would start with posteriors of 0 and 1.
        self.means = nn.Parameter(0.1 * torch.randn(classes, components, features))
        self.log_variances = nn.Parameter(torch.zeros(classes, components, features))
        self.mixing = nn.Parameter(torch.zeros(classes, components))

    @property
    def variances(self) -> Tensor:
        return self.log_variances.exp() + _LEAST_VARIANCE

    def forward(self, z: Tensor) -> Tensor:
        # Expanding (z - mu)^2 / var gives two matrix products and no (tiles, Gaussians, features)
        # tensor. Its terms nearly cancel, so they must stay out of half precision.
        with without_autocast(z):
            z = z.to(self.means.dtype)
            variances = self.variances
            pull = self.means / variances
            at_zero = (self.means * pull + (2 * math.pi * variances).log()).sum(2)
            constant = self.mixing.log_softmax(1) - at_zero / 2
            linear = torch.addmm(constant.flatten(), z, pull.flatten(0, 1).T)
            joint = torch.addmm(linear, z * z, (-0.5 / variances).flatten(0, 1).T)
        return joint.view(-1, *constant.shape)
