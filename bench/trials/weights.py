"""A trained model as a file, with all that it takes to rebuild it."""

from pathlib import Path
from typing import Any

import safetensors
from pydantic import BaseModel

from bench.protocol.entrants import Entrant
from bench.protocol.models import build_model
from bench.protocol.settings import ModelSettings
from bench.training.checkpoints import serialise
from bench.trials.records import refuse_newer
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
