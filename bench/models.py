"""Building a model from its settings, and storing both together."""

from pathlib import Path
from typing import Any

import safetensors
from pydantic import BaseModel

from bench.checkpoints import serialise
from bench.entrants import Entrant
from bench.records import refuse_newer
from bench.settings import ModelSettings
from milzoo.embedders import Embedder, create_embedder
from milzoo.errors import InputError
from milzoo.model import Model

FORMAT = 1


class Blueprint(BaseModel):
    """All that it takes to rebuild a model. It travels in the header of the weights file."""

    pooler: str
    options: dict[str, Any]
    model: ModelSettings
    in_features: int
    classes: tuple[str, ...]
    pitch: float | None


def build_embedder(settings: ModelSettings, in_features: int) -> Embedder:
    widths = [*settings.hidden, settings.width] if settings.width else settings.hidden
    return create_embedder(settings.embedder, in_features, widths, settings.dropout)


def build_model(entrant: Entrant, settings: ModelSettings, in_features: int, classes: int) -> Model:
    # The embedder is first, so that one seed gives every pooler the same one.
    embedder = build_embedder(settings, in_features)
    pooler = entrant.cls(embedder.out_features, classes, **entrant.options)
    return Model(embedder, pooler, settings.head_width)


def dump_model(model: Model, blueprint: Blueprint) -> bytes:
    # One key, because safetensors writes several in no fixed order.
    header = f"{FORMAT} {blueprint.model_dump_json(fallback=lambda _: None)}"
    return serialise(model.state_dict(), {"milzoo": header})


def load_model(path: Path) -> tuple[Model, Blueprint]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            version, _, header = (file.metadata() or {})["milzoo"].partition(" ")
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not a readable milzoo weights file: {error}") from None
    refuse_newer(path, int(version), FORMAT)
    blueprint = Blueprint.model_validate_json(header)
    # The stored defaults win over today's. Those that JSON could not hold were left empty.
    stored = {key: value for key, value in blueprint.options.items() if value is not None}
    entrant = Entrant.parse(blueprint.pooler, stored)
    model = build_model(entrant, blueprint.model, blueprint.in_features, len(blueprint.classes))
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit '{entrant.name}' as it is now written: {error}"
        ) from None
    return model.eval(), blueprint
