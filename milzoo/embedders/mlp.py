"""The embedder of stored features."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from milzoo.embedders import Embedder
from milzoo.layers.dense import Dense, Standardise


class MLP(Embedder):
    """Standardised features through `Dense` layers of the given widths, if any."""

    def __init__(self, in_features: int, widths: Sequence[int], dropout: float):
        super().__init__()
        widths = [in_features, *widths]
        self.standardise = Standardise(in_features)
        self.layers = nn.ModuleList(Dense(a, b, dropout) for a, b in pairwise(widths))
        self.out_features = widths[-1]

    def fit_scale(self, mean: Tensor, std: Tensor) -> None:
        self.standardise.fit(mean, std)

    def forward(self, x: Tensor) -> Tensor:
        x = self.standardise(x)
        for layer in self.layers:
            x = layer(x, self.generator)
        return x


EMBEDDER = MLP
