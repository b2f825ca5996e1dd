"""Building a model from its settings."""

from bench.protocol.entrants import Entrant
from bench.protocol.settings import ModelSettings
from milzoo.embedders import Embedder, create_embedder, embedder_class
from milzoo.errors import InputError
from milzoo.model import Model
from milzoo.pooler import Pooler
from milzoo.tasks import Task
from milzoo.tracebacks import describe_error


def gets_raw_features(entrant: Entrant, settings: ModelSettings) -> bool:
    """Whether stored features reach the pooler unchanged. Pixels always need their network."""
    return entrant.cls.raw_features and not embedder_class(settings.embedder).takes_pixels


def build_embedder(settings: ModelSettings, in_features: int, raw: bool = False) -> Embedder:
    if raw:
        return create_embedder("unscaled", in_features, [], 0)
    widths = [*settings.hidden, settings.width] if settings.width else settings.hidden
    return create_embedder(settings.embedder, in_features, widths, settings.dropout)


def build_pooler(entrant: Entrant, width: int, task: Task) -> Pooler:
    try:
        pooler = entrant.cls(width, task.outputs, **entrant.options)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"'{entrant.label}' cannot be built. {describe_error(error)}") from error
    pooler.task = task.kind
    return pooler


def build_model(entrant: Entrant, settings: ModelSettings, in_features: int, task: Task) -> Model:
    # The embedder is first, so that one seed gives every pooler the same one.
    embedder = build_embedder(settings, in_features, gets_raw_features(entrant, settings))
    return Model(embedder, build_pooler(entrant, embedder.out_features, task), settings.head_width)
