"""A pretrained timm network, trained further on the tiles' pixels."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Self

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from milzoo.embedders import Embedder
from milzoo.errors import InputError
from milzoo.layers.backbone import Backbone
from milzoo.layers.dense import Dense
from milzoo.layers.pixels import Pixels

_CHUNK = 1 << 22
"""The most pixels whose activations are held at once: 256 crops of 128."""


class Timm(Embedder):
    """The network without its classifier, then `Dense` layers of the given widths, if any.

    Batch norms keep their pretrained statistics. A pass holds about one slide, so its own would
    erase in training what sets the slide apart, and leave it there in testing.

    Args:
        name: A timm model, as `bench prepare --encoder` takes it.
        weights: A file of weights to start from, in place of the published ones.
        stain: The sd of the factors that multiply haematoxylin and eosin in training.
    """

    takes_pixels = True

    def __init__(
        self,
        in_features: int,
        widths: Sequence[int],
        dropout: float,
        name: str = "resnet34.tv_in1k",
        weights: Path | None = None,
        stain: NonNegativeFloat = 0.02,
    ):
        super().__init__()
        self.pixels = Pixels(in_features, stain)
        self.backbone = Backbone(name, weights, {}).eval()
        side = self.pixels.crop
        if self.backbone.side not in (None, side):
            raise InputError(f"{name} takes {self.backbone.side} pixels, and these are {side}.")
        with torch.no_grad():
            widths = [self.backbone(torch.zeros(1, 3, side, side)).shape[1], *widths]
        self.layers = nn.ModuleList(Dense(a, b, dropout) for a, b in pairwise(widths))
        self.out_features = widths[-1]
        self._chunk = max(1, _CHUNK // side**2)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def fit_scale(self, mean: Tensor, std: Tensor) -> None:
        self.pixels.fit(mean, std)

    def forward(self, x: Tensor) -> Tensor:
        def embed(rows: Tensor) -> Tensor:
            images = self.pixels(rows, self.generator)
            if len(x) > self._chunk and torch.is_grad_enabled():
                features: Tensor = checkpoint(self.backbone, images, use_reentrant=False)
            else:
                features = self.backbone(images)
            return features

        features = torch.cat([embed(rows) for rows in x.split(self._chunk)])
        for layer in self.layers:
            features = layer(features, self.generator)
        return features


EMBEDDER = Timm
