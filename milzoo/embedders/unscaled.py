"""The embedder of stored features that are on one scale already."""

from torch import Tensor

from milzoo.embedders.mlp import MLP


class Unscaled(MLP):
    """`MLP` on the features as they are."""

    def fit_scale(self, mean: Tensor, std: Tensor) -> None:
        pass


EMBEDDER = Unscaled
