"""Nested tuning: a search for each pooler inside each split, on its validation part alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from bench.experiment import Experiment
from bench.leaderboard.entries import Entries
from bench.protocol.entrants import Entrant
from bench.protocol.splits import Split
from bench.search.candidates import (
    BATCH,
    RANGES,
    Candidate,
    brief,
    current,
    new_study,
    save_studies,
    tell,
    varied,
)


@dataclass
class _Search:
    entrant: Entrant
    split: Split
    space: dict[str, BaseDistribution]
    study: optuna.Study
    candidates: list[Candidate] = field(default_factory=list)


def tune(experiment: Experiment, entrants: Sequence[Entrant], entries: Entries) -> None:
    """Enter, for each pooler and split, the best of `experiment.tune` candidates."""
    select, budget = experiment.settings.train.select, experiment.tune
    searches = [
        _Search(
            entrant,
            split,
            _space(experiment, entrant),
            new_study(f"{entrant.label} {split.repeat}.{split.fold}", select, split.seed, budget),
        )
        for split in experiment.splits
        for entrant in entrants
    ]
    # The untuned settings go first. They may lie outside the space, so Optuna does not see them.
    untuned = experiment.perform([experiment.trial(s.entrant, s.split) for s in searches])
    for s, record in zip(searches, untuned, strict=True):
        s.candidates.append(Candidate(current(experiment, s.entrant, s.space), [record]))
    for start in range(1, budget, BATCH):
        count = min(BATCH, budget - start)
        asked = [(s, s.study.ask(s.space)) for s in searches for _ in range(count)]
        trials = [varied(experiment, s.entrant, ask.params, s.split) for s, ask in asked]
        for (s, ask), record in zip(asked, experiment.perform(trials), strict=True):
            s.candidates.append(Candidate(ask.params, [record]))
            tell(s.study, ask, s.candidates[-1], select)
    for s in searches:
        best = min(s.candidates, key=lambda candidate: candidate.loss(select))
        entries.records.setdefault(s.entrant.label, []).append(best.records[0])
        entries.chosen[best.records[0].key] = ", ".join(
            f"{key}={brief(value)}" for key, value in best.values.items()
        )
    save_studies([s.study for s in searches], experiment.run_folder / "studies" / "tune.log")


def _space(experiment: Experiment, entrant: Entrant) -> dict[str, BaseDistribution]:
    """The shared settings, and those of the pooler's own options that the user left open."""
    own = entrant.cls.search_space(experiment.cohort.store.pitch)
    return RANGES | {
        option: CategoricalDistribution(values)
        for option, values in own.items()
        if option not in entrant.written
    }
