"""A trained model as a file, with all that it takes to rebuild it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
from pydantic import BaseModel, model_validator
from torch import Tensor

from bench.protocol.entrants import Entrant
from bench.protocol.models import build_model
from bench.protocol.settings import ModelSettings
from bench.training.checkpoints import serialise
from bench.training.history import Score
from bench.trials.identity import made_up_bags
from bench.trials.records import refuse_newer
from bench.trials.trial import Trial
from milzoo.errors import InputError
from milzoo.model import Model
from milzoo.tasks import AnyTask, Task

FORMAT = 2


class Example(BaseModel):
    """What the model gave for made-up bags when it was saved. Edited code gives something else.

    Attributes:
        mean, std: The scale of those bags' features, which is the training set's.
        pitch: As `made_up_bags` takes it.
        outputs: The logits, and then some tile scores.
    """

    mean: float
    std: float
    pitch: float | None
    outputs: list[Score] = []

    @torch.no_grad()
    def run(self, model: Model, width: int) -> list[float]:
        bags = made_up_bags(width, (5, 60), self.pitch)
        logits, pooled, _ = model.eval()(bags.with_features(self.mean + self.std * bags.features))
        scores = [] if pooled.scores is None else pooled.scores[:5].flatten().tolist()
        return [*logits.flatten().tolist(), *scores]

    def is_repeated_by(self, model: Model, width: int) -> bool:
        then, now = np.array(self.outputs), self.run(model, width)
        return len(then) == len(now) and np.allclose(now, then, 1e-3, 1e-3, equal_nan=True)


class Blueprint(BaseModel):
    """All that it takes to rebuild a model. It travels in the header of the weights file.

    Attributes:
        source: The hash of a plugin's files, if it has some.
        epochs: How many were trained. A pooler's schedule may still act when it is evaluated.
    """

    pooler: str
    options: dict[str, Any]
    model: ModelSettings
    in_features: int
    classes: tuple[str, ...]
    pitch: float | None
    task: AnyTask
    source: str = ""
    epochs: int = 0
    example: Example | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return {"task": {"kind": "classification", "classes": stored["classes"]}} | stored


def dump_model(model: Model, trial: Trial, task: Task, epochs: int) -> bytes:
    """`model` must be on the CPU."""
    entrant, store, example = trial.entrant, trial.cohort.store, None
    if not model.embedder.takes_pixels:
        mean, std = (each.mean() for each in store.moments(trial.split.train))
        example = Example(
            mean=mean, std=std, pitch=None if store.coords is None else store.pitch or 0
        )
        example.outputs = example.run(model, store.width)
    blueprint = Blueprint.model_validate(
        {
            "pooler": entrant.spec,
            "options": entrant.options,
            "model": trial.settings.model,
            "in_features": store.width,
            "classes": task.tile_columns,
            "pitch": store.pitch,
            "task": task,
            "source": entrant.file_source,
            "epochs": epochs,
            "example": example,
        }
    )
    # One key, because safetensors writes several in no fixed order.
    header = f"{task.file_format} {blueprint.model_dump_json(fallback=lambda _: None)}"
    return serialise(model.state_dict(), {"milzoo": header})


def restore(model: Model, weights: Mapping[str, Tensor], epochs: int) -> None:
    """Make a new model what it would be after so many epochs that ended in these weights."""
    for epoch in range(epochs):
        model.pooler.start_epoch(epoch)
    model.load_state_dict(weights)


def load_model(path: Path) -> tuple[Model, Blueprint]:
    """The model on the CPU, unless its code is no longer the one that trained it."""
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
    edited = (
        f"The code of '{entrant.name}' has changed since {path} was trained, so its predictions "
        "would not be that model's. Restore the code, or run the pooler again."
    )
    if blueprint.source not in ("", entrant.source):
        raise InputError(edited)
    model = build_model(entrant, blueprint.model, blueprint.in_features, blueprint.task)
    try:
        restore(model, weights, blueprint.epochs)
    except RuntimeError as error:
        raise InputError(f"{edited} {error}") from None
    if blueprint.example and not blueprint.example.is_repeated_by(model, blueprint.in_features):
        raise InputError(f"{edited} If it is unchanged, it keeps state outside its buffers.")
    return model.eval(), blueprint
