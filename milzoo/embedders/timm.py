"""A pretrained network, trained further on the tiles' pixels."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Self

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from milzoo.embedders import Embedder
from milzoo.errors import InputError
from milzoo.layers.backbone import Backbone
from milzoo.layers.dense import Dense
from milzoo.layers.pixels import Pixels
from milzoo.layers.recipe import FULL_RESNET50
from milzoo.options import parse_value

_CHUNK = 1 << 22
"""The most pixels whose activations are held at once: 256 crops of 128."""


class Timm(Embedder):
    """The network without its classifier, then `Dense` layers of the given widths, if any.

    Batch norms keep their pretrained statistics. A pass holds about one slide, so statistics of the
    pass would remove that slide's own differences in training, but not in testing.

    A preset, or a model in the format of transformers, gets its card's resizing and normalisation.
    Any other network gets the tiles at their own size, standardised by the training set.

    Args:
        name: As `bench prepare --encoder` takes it, except that `resnet50` is timm's whole network.
            The preset is `resnet50-clam`.
        weights: A file of weights to start from, in place of the published ones.
        stain: The sd of the factors that multiply haematoxylin and eosin in training.
        options: Keywords for the network, as in `[depth=12,init_values=1e-5]`.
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
        options: Sequence[str] = (),
    ):
        super().__init__()
        self.pixels = Pixels(in_features, stain)
        keywords = {
            key: parse_value(value) for key, _, value in (o.partition("=") for o in options)
        }
        name = FULL_RESNET50 if name == "resnet50" else name
        self.backbone = Backbone(name, weights, keywords).eval()
        recipe, side = self.backbone.recipe, self.pixels.crop
        if recipe.resize:
            self.pixels.fit(*255 * torch.tensor(recipe.normalisation).view(2, 3))
            side = recipe.side or side
        try:
            with torch.no_grad():
                widths = [self.backbone(torch.zeros(1, 3, side, side)).shape[1], *widths]
        except (AssertionError, RuntimeError) as error:
            if recipe.side in (None, side):
                raise
            raise InputError(f"{name} takes {recipe.side} pixels, and these are {side}.") from error
        self.layers = nn.ModuleList(Dense(a, b, dropout) for a, b in pairwise(widths))
        self.out_features = widths[-1]
        self._chunk = max(1, _CHUNK // side**2)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def fit_scale(self, mean: Tensor, std: Tensor) -> None:
        if not self.backbone.recipe.resize:
            self.pixels.fit(mean, std)

    def forward(self, x: Tensor) -> Tensor:
        def embed(rows: Tensor) -> Tensor:
            images = self._resized(self.pixels(rows, self.generator))
            if len(x) > self._chunk and torch.is_grad_enabled():
                features: Tensor = checkpoint(self.backbone, images, use_reentrant=False)
            else:
                features = self.backbone(images)
            return features

        features = torch.cat([embed(rows) for rows in x.split(self._chunk)])
        for layer in self.layers:
            features = layer(features, self.generator)
        return features

    def _resized(self, images: Tensor) -> Tensor:
        recipe = self.backbone.recipe
        if not recipe.resize:
            return images
        if images.shape[-1] != recipe.resize:
            images = F.interpolate(images, recipe.resize, mode=recipe.interpolation, antialias=True)
        return images[..., recipe.kept, recipe.kept]


EMBEDDER = Timm
