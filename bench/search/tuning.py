"""Nested tuning: a search for each pooler inside each split, on its validation set alone."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from bench.experiment import Experiment
from bench.leaderboard.entries import Entries
from bench.protocol.entrants import Entrant
from bench.protocol.models import gets_raw_features
from bench.protocol.splits import Split
from bench.search.candidates import (
    BATCH,
    RANGES,
    Candidate,
    Runner,
    brief,
    current,
    new_study,
    save_studies,
    tell,
)
from milzoo.options import format_value

log = logging.getLogger(__name__)


@dataclass
class _Search:
    entrant: Entrant
    split: Split
    space: dict[str, BaseDistribution]
    study: optuna.Study
    candidates: list[Candidate] = field(default_factory=list)


def tune(runner: Runner, entrants: Sequence[Entrant], entries: Entries) -> None:
    """Enter, for each pooler and split, the best of `experiment.tune` candidates."""
    experiment = runner.experiment
    select, budget, task = experiment.settings.train.select, experiment.tune, experiment.cohort.task
    for entrant in entrants:
        log.info("%s", _describe(entrant, _space(experiment, entrant)))
    searches = [
        _Search(
            entrant,
            split,
            _space(experiment, entrant),
            new_study(f"{entrant.row} {split.repeat}.{split.fold}", select, split.seed, budget),
        )
        for split in experiment.splits
        for entrant in entrants
    ]
    # The untuned settings go first. They may lie outside the space, so Optuna does not see them.
    untuned = runner.records((s.entrant, s.split) for s in searches)
    for s, record in zip(searches, untuned, strict=True):
        s.candidates.append(Candidate(current(experiment, s.entrant, s.space), [record]))
    for start in range(1, budget, BATCH):
        count = min(BATCH, budget - start)
        asked = [(s, s.study.ask(s.space)) for s in searches for _ in range(count)]
        records = runner.records((s.entrant.varied(ask.params), s.split) for s, ask in asked)
        for (s, ask), record in zip(asked, records, strict=True):
            s.candidates.append(Candidate(ask.params, [record]))
            tell(s.study, ask, s.candidates[-1], select, task)
    for s in searches:
        best = min(s.candidates, key=lambda candidate: candidate.loss(select, task))
        entries.records.setdefault(s.entrant, []).append(best.records[0])
        entries.chosen[best.records[0].key] = ", ".join(
            f"{key}={brief(value)}" for key, value in best.values.items()
        )
    save_studies([s.study for s in searches], runner.folder / "studies" / "tune.log")


def _space(experiment: Experiment, entrant: Entrant) -> dict[str, BaseDistribution]:
    """The shared settings and the pooler's own options, as far as the user left them open."""
    own = entrant.cls.search_space(experiment.cohorts[entrant.features].store.pitch)
    space = RANGES | {option: CategoricalDistribution(values) for option, values in own.items()}
    if gets_raw_features(entrant, experiment.settings_of(entrant.label).model):
        del space["model.dropout"]
    return {key: values for key, values in space.items() if key not in entrant.written}


def _describe(entrant: Entrant, space: Mapping[str, BaseDistribution]) -> str:
    """Which settings and options are searched, and which keep their values."""
    kept = entrant.options | entrant.written
    left = [f"{key}={format_value(value)}" for key, value in kept.items() if key not in space]
    text = f"Tuning {entrant.row} searches {', '.join(space) or 'nothing'}"
    if left:
        text += f", and leaves {', '.join(left)}"
    if entrant.options.keys() - space.keys() - entrant.written.keys():
        text += " (a pooler's search_space names the options to search)"
    return text + "."
