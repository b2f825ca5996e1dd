"""Whether a pooler's steps could be replayed on a GPU, found out without one."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.protocol.entrants import Entrant
from bench.protocol.models import build_model
from bench.protocol.settings import Settings
from bench.training import hardware
from bench.training.batches import Loader, draw
from bench.training.graphs import CpuRecorder
from bench.training.lanes import Lane
from bench.training.learner import Learner
from bench.training.loop import Trainer
from bench.training.replay import ReplayError
from milzoo.data.cohort import Cohort
from milzoo.data.load import cohort_from_arrays
from milzoo.errors import first_line
from milzoo.model import Model

_CPU, _META = torch.device("cpu"), torch.device("meta")
_SETTINGS = Settings().updated({"model.width": 24, "train.batch_size": 2, "train.lr": 0.01})
_EPOCHS = 4


def replay_obstacle(entrant: Entrant, width: int = 24) -> str | None:
    """Why the steps cannot be replayed, whatever the pooler declares. `None` if they can."""
    settings = _SETTINGS.updated({"model.width": width})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        cohort = _made_up_cohort(Path(cache), width, entrant.cls.tasks[0])
        try:
            step_without_values(entrant, cohort, settings)
        except Exception as error:
            cause = first_line(error)
            return f"its step needs the values of tensors, for which a GPU must stop ({cause})"
        try:
            called, replayed = (_train(entrant, cohort, settings, on) for on in (False, True))
        except ReplayError as error:
            return str(error)
    if not all(torch.equal(called[name], replayed[name]) for name in called):
        return f"after {_EPOCHS} epochs, replayed steps have given other weights"
    return None


def step_without_values(entrant: Entrant, cohort: Cohort, settings: Settings = _SETTINGS) -> None:
    """A training step and an evaluation on torch's `meta` device, where reading a value fails."""
    model, task = _model(entrant, cohort, settings), cohort.task.fit(cohort.labels)
    draws = draw(cohort.store, np.arange(1), 0, np.random.default_rng(0))
    ((_, bag),) = Loader(cohort.store, Lane(_CPU))(draws)
    layout = model.pooler.layout(bag)
    bag = replace(bag, layouts=None if layout is None else [layout]).to(_META)
    learner = Learner(model, task, settings.train, Lane(_META, bag_by_bag=True))
    learner.start_epoch(0, seed=0)
    learner.learn(bag, torch.from_numpy(task.encode(cohort.labels[:1])).to(_META), batch_size=1)
    learner.update(batch_size=1)
    learner.start_evaluation()
    learner.logits(bag)


def _made_up_cohort(cache: Path, width: int, task: str) -> Cohort:
    """Several bags of each size, since a graph that serves one bag only cannot be wrong."""
    random, sizes = np.random.default_rng(0), [20, 20, 20, 7, 7, 7]
    features = [random.normal(size=(size, width)) for size in sizes]
    coords = [256 * np.stack(np.divmod(random.permutation(36)[:size], 6), 1) for size in sizes]
    labels, times, events = (
        (None, range(1, 7), [1] * 6) if task == "survival" else ([0, 1] * 3, None, None)
    )
    return cohort_from_arrays(
        features, labels, cache, task=task, times=times, events=events, coords=coords, pitch=256
    )


def _model(entrant: Entrant, cohort: Cohort, settings: Settings) -> Model:
    model = build_model(entrant, settings.model, cohort.store.width, cohort.task)
    model.pooler.replayable = True
    return model


def _train(entrant: Entrant, cohort: Cohort, settings: Settings, replay: bool) -> dict[str, Tensor]:
    lane, bags = Lane(_CPU, recorder=CpuRecorder if replay else None, bag_by_bag=True), np.arange(6)
    with hardware.repeatable(_CPU, threads=1):
        torch.manual_seed(0)
        model, task = _model(entrant, cohort, settings), cohort.task.fit(cohort.labels)
        learner = Learner(model, task, settings.train, lane)
        trainer = Trainer(learner, cohort, Loader(cohort.store, lane), settings, seed=0)
        for epoch in range(_EPOCHS):
            trainer.train_epoch(bags, epoch)
        return learner.model.state_dict() | {"logits": torch.from_numpy(trainer.logits(bags))}
