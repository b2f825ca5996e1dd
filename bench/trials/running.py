"""Training and testing a trial's model."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import nn

from bench.protocol.models import build_model
from bench.protocol.sources import has_code
from bench.training import hardware
from bench.training.batches import Loader
from bench.training.inference import Inference
from bench.training.lanes import Lane
from bench.training.learner import Learner, can_replay
from bench.training.loop import RandomSource, Trainer, clock
from bench.trials.identity import pooler_identity, shared_identity
from bench.trials.records import Record
from bench.trials.tile_maps import tile_maps
from bench.trials.trial import Trial
from bench.trials.weights import dump_model, restore
from milzoo.data.cohort import Cohort
from milzoo.model import Model
from milzoo.registry import runs_outside_code
from milzoo.tasks import Task
from milzoo.tasks.base import Indices
from milzoo.tasks.classification.metrics import instance_auc

current_code: set[str] = set()
"""The identities that this process is known to have."""


def run_trial(trial: Trial, lane: Lane, checkpoint: Path | None = None) -> tuple[Record, bytes]:
    """The record and the weights."""
    device = lane.device
    cohort, split, entrant, store = trial.cohort, trial.split, trial.entrant, trial.cohort.store
    task = cohort.task.fit(cohort.labels[split.train])
    wants_maps = split.repeat == split.fold == 0 and store.coords is not None
    judges_tiles = store.tile_labels is not None or cohort.tile_metrics is not None
    with hardware.repeatable(device, trial.settings.train.threads):
        torch.manual_seed(RandomSource.INITIALISATION.torch_seed(split.seed))
        model = build_model(entrant, trial.settings.model, store.width, task)
        _refuse_edited_code(trial, model)
        shuffle = RandomSource.SHUFFLED_COORDS.numpy(split.seed) if entrant.shuffle_coords else None
        learner = _learner(trial, model, task, lane)
        trainer = Trainer(learner, cohort, Loader(store, lane, shuffle), trial.settings, split.seed)
        history = trainer.fit(split.train, split.val, checkpoint)
        val = trainer.logits(split.val)
        start = clock(device)
        test = trainer.evaluate(split.test, wants_maps or judges_tiles)
        seconds = clock(device) - start
        if not np.isfinite(test.logits).all():
            raise FloatingPointError("the model gives NaN on a test bag")
        if learner.model is not model:
            restore(model, learner.model.state_dict(), len(history))
        weights = dump_model(model.cpu(), trial, task, len(history))
    val_labels, labels = cohort.labels[split.val], cohort.labels[split.test]
    predictions = task.predict(test.logits)
    record = trial.record(
        val=task.scores(val_labels, task.predict(val))
        | {task.loss_name: task.mean_loss(val, val_labels)},
        test=task.scores(labels, predictions) | _tile_metrics(cohort, split.test, test),
        diagnostics=test.diagnostics,
        history=history,
        best_epoch=trainer.best_epoch(history),
        parameters=_count(model.pooler),
        head_parameters=learner.model.head_parameters,
        tiles_per_second=test.tiles / seconds if seconds else None,
        bags=[cohort.bags[bag] for bag in split.test],
        labels=labels.tolist(),
        predictions=predictions,
        maps=list(tile_maps(cohort, split.test, test)) if wants_maps else [],
    )
    return record, weights


def _learner(trial: Trial, model: Model, task: Task, lane: Lane) -> Learner:
    """One that replays its steps is kept for the row's next trial, with its graphs."""
    settings = trial.settings.train
    if not (lane.recorder and settings.replay and can_replay(model)):
        return Learner(model, task, settings, lane)
    key = repr([trial.code, trial.entrant.options, trial.settings, trial.data])
    learner: Learner = lane.kept(key, lambda: Learner(deepcopy(model), task, settings, lane))
    learner.restart(model, task)
    return learner


def _refuse_edited_code(trial: Trial, model: Model) -> None:
    """A worker may start long after its trial's key was made, as on a cluster."""
    if trial.code in current_code:
        return
    entrant, (shared, _, own) = trial.entrant, trial.code.partition("-")
    if not runs_outside_code(entrant.cls):
        same = pooler_identity(entrant, model.embedder.out_features, trial.cohort) == own
    else:  # A plugin may compute in float32, which another machine rounds differently.
        same = has_code(entrant.cls, entrant.options, entrant.source)
    if not same or shared_identity(trial.settings, trial.cohort) != shared:
        raise RuntimeError(
            f"the code of '{entrant.name}' was edited after this program imported it; "
            "start the program again"
        )
    current_code.add(trial.code)


def _tile_metrics(cohort: Cohort, bags: Indices, test: Inference) -> dict[str, float]:
    scores: dict[str, float] = {}
    if test.rows is not None and test.scores is not None:
        if cohort.store.tile_labels is not None:
            scores["instance_auc"] = instance_auc(cohort.store.tile_labels[test.rows], test.scores)
        if cohort.tile_metrics:
            scores |= cohort.tile_metrics(bags, test.rows, test.scores)
    return scores


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
