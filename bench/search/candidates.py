"""Optuna studies that repeat exactly, and resume by replaying recorded trials.

One process owns each study, asks in batches of a fixed size and tells in order, so neither the
number of workers nor a kill can change what is asked next.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from bench.executors.base import Executor
from bench.executors.dispatch import records_of
from bench.experiment import Experiment
from bench.protocol.entrants import SHUFFLE, Entrant
from bench.protocol.splits import Split
from bench.trials.records import Record
from milzoo.files import replacing
from milzoo.options import format_value
from milzoo.tasks import LOWER_IS_BETTER, Task, as_loss

BATCH = 4

RANGES: dict[str, BaseDistribution] = {
    "train.lr": FloatDistribution(1e-5, 1e-2, log=True),
    "train.weight_decay": FloatDistribution(1e-5, 1e-1, log=True),
    "model.dropout": CategoricalDistribution([0.0, 0.1, 0.25, 0.5]),
}
"""The settings that tuning searches for every pooler."""

optuna.logging.set_verbosity(optuna.logging.WARNING)


@dataclass
class Candidate:
    """Values for some options and settings, and their records, split by split."""

    values: dict[str, Any]
    records: list[Record]
    pruned: bool = False

    def loss(self, select: str, task: Task) -> tuple[float, ...]:
        """The mean validation score, lower being better, then the task's loss to break ties.

        A split on which the score is undefined is so for every candidate, and is passed over.
        """
        if not all(record.ok for record in self.records):
            return np.inf, np.inf
        scores = pd.DataFrame([record.val for record in self.records]).mean()
        return tuple(as_loss(metric, scores[metric]) for metric in (select, task.loss_name))


def brief(value: object) -> str:
    """A value for a table. A sampled float's later digits mean nothing."""
    return f"{value:.4g}" if isinstance(value, float) else format_value(value)


@dataclass(frozen=True)
class Runner:
    """Runs a search's trials, whose records go to `folder`."""

    experiment: Experiment
    executor: Executor
    folder: Path

    def records(self, work: Iterable[tuple[Entrant, Split]]) -> list[Record]:
        trials = [self.experiment.trial(entrant, split, self.folder) for entrant, split in work]
        return records_of(trials, self.executor, self.folder)


def current(experiment: Experiment, entrant: Entrant, parameters: Iterable[str]) -> dict[str, Any]:
    every = (
        experiment.settings_of(entrant.label).flat()
        | entrant.options
        | {SHUFFLE: entrant.shuffle_coords}
    )
    return {parameter: every[parameter] for parameter in parameters}


def new_study(name: str, select: str, seed: int, budget: int) -> optuna.Study:
    """A TPE study that starts at random. Reported scores below the median are pruned."""
    return optuna.create_study(
        study_name=name,
        direction="minimize" if select in LOWER_IS_BETTER else "maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=max(BATCH, budget // 3)),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=BATCH),
    )


def validation_score(candidate: Candidate, select: str, task: Task) -> float:
    loss = candidate.loss(select, task)[0]
    return loss if select in LOWER_IS_BETTER else -loss


def tell(
    study: optuna.Study, trial: optuna.Trial, candidate: Candidate, select: str, task: Task
) -> None:
    score = validation_score(candidate, select, task)
    if not np.isfinite(score):
        study.tell(trial, state=TrialState.FAIL)
    elif candidate.pruned:
        study.tell(trial, state=TrialState.PRUNED)
    else:
        study.tell(trial, score)


def save_studies(studies: Sequence[optuna.Study], path: Path) -> None:
    """Write a journal for optuna-dashboard. It is an export: the records are what resumes."""
    with replacing(path) as scratch, warnings.catch_warnings(action="ignore"):
        storage = JournalStorage(JournalFileBackend(str(scratch)))
        for study in studies:
            copy = optuna.create_study(
                storage=storage, study_name=study.study_name, direction=study.direction
            )
            copy.add_trials(study.trials)
