"""The convolutional network of Sirinukunwattana et al. (2016), as Ilse et al. (2018) use it."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from milzoo.embedders import Embedder
from milzoo.errors import InputError
from milzoo.layers.dense import Dense
from milzoo.layers.pixels import Pixels

PATCH = 27

_CHUNK = 48
"""Patches convolved at once on a CPU, so that their maps stay in its cache."""


class Nuclei(Embedder):
    """Two convolutions over a 27 x 27 patch, then `Dense` layers of the given widths.

        conv 4 x 4, ReLU, max pool    (tiles, 36, 12, 12)
        conv 3 x 3, ReLU, max pool    (tiles, 48, 5, 5)

    Args:
        stain: The sd of the factors that multiply haematoxylin and eosin in training.
        jitter: The sd, in pixels, of the patch's shift in training. It needs wider tiles.
    """

    takes_pixels = True

    def __init__(
        self,
        in_features: int,
        widths: Sequence[int],
        dropout: float,
        stain: NonNegativeFloat = 0.02,
        jitter: NonNegativeFloat = 0.0,
    ):
        super().__init__()
        self.pixels = Pixels(in_features, stain, PATCH, jitter)
        if jitter and not self.pixels.margin:
            raise InputError(
                f"nuclei:jitter needs tiles wider than {PATCH} pixels to shift in. On the crc "
                "suites, add --set data.margin=9."
            )
        widths = [48 * 5 * 5, *widths]
        self.convs = nn.ModuleList([nn.Conv2d(3, 36, 4), nn.Conv2d(36, 48, 3)])
        self.layers = nn.ModuleList(Dense(a, b, dropout) for a, b in pairwise(widths))
        self.out_features = widths[-1]
        for name, parameter in self.named_parameters():
            (nn.init.xavier_uniform_ if name.endswith("weight") else nn.init.zeros_)(parameter)

    def fit_scale(self, mean: Tensor, std: Tensor) -> None:
        self.pixels.fit(mean, std)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pixels(x, self.generator)
        x = self._convolve(x) if x.is_cuda else torch.cat([*map(self._convolve, x.split(_CHUNK))])
        for layer in self.layers:
            x = layer(x, self.generator)
        return x

    def _convolve(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            # ReLU commutes with the maximum, and after it has a quarter of the work.
            x = F.max_pool2d(conv(x), 2).relu_()
        return x.permute(0, 2, 3, 1).flatten(1)


EMBEDDER = Nuclei
