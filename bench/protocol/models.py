"""Building a model from its settings."""

from bench.protocol.entrants import Entrant
from bench.protocol.settings import ModelSettings
from milzoo.embedders import Embedder, create_embedder
from milzoo.model import Model


def build_embedder(settings: ModelSettings, in_features: int) -> Embedder:
    widths = [*settings.hidden, settings.width] if settings.width else settings.hidden
    return create_embedder(settings.embedder, in_features, widths, settings.dropout)


def build_model(entrant: Entrant, settings: ModelSettings, in_features: int, classes: int) -> Model:
    # The embedder is first, so that one seed gives every pooler the same one.
    embedder = build_embedder(settings, in_features)
    pooler = entrant.cls(embedder.out_features, classes, **entrant.options)
    return Model(embedder, pooler, settings.head_width)
