"""What a board says of its experiment, before any result."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bench.experiment import Experiment
from bench.leaderboard.board import BoardInfo, CohortInfo, Design, FeatureInfo
from bench.protocol.entrants import row_name
from bench.protocol.hashing import digest
from bench.protocol.splits import thinned
from milzoo.data.cohort import Cohort
from milzoo.errors import counted

_MOST_NAMED = 200
"""If more slides were left out, as by `--where`, only `runs/` lists them."""


def describe(
    experiment: Experiment, name: str, asked: bool = False, plugins: Sequence[str] = ()
) -> BoardInfo:
    """`asked` says that the user chose the `name`, so that the board's command must give it."""
    cohort, suite = experiment.cohort, experiment.suite
    encoders = {name: _features(each) for name, each in experiment.cohorts.items() if name}
    named = ["--name", name] if suite.arguments and (asked or suite.renamed) else []
    reference = suite.file.reference
    on = any(reference.endswith(row_name("", encoder)) for encoder in encoders)
    return BoardInfo(
        format=2 if encoders else cohort.task.file_format,
        name=name,
        fingerprint=experiment.fingerprint,
        data=digest(*experiment.data),
        task=cohort.task,
        description=suite.file.description,
        dataset=suite.file.dataset,
        cohort=CohortInfo(
            **dict(_features(cohort)),
            slides=sum(map(len, cohort.slides)),
            bags=len(cohort.bags),
            patients=None if cohort.patients is None else len(set(cohort.patients)),
            sites=None if cohort.sites is None else len(set(cohort.sites)),
            classes=cohort.task.class_counts(cohort.labels),
            labels=cohort.task.describe(cohort.labels),
            columns=cohort.columns,
            encoders=encoders,
            notes=[*_notes(experiment), *suite.file.notes],
            own_pitch=suite.file.data.get("pitch"),
            dropped=dict(cohort.dropped) if len(cohort.dropped) <= _MOST_NAMED else {},
            problems=_problems(experiment),
        ),
        design=_design(experiment),
        settings=experiment.settings.flat(),
        tune=experiment.tune,
        metric=experiment.metric,
        reference=reference if on else row_name(reference, next(iter(experiment.cohorts))),
        arguments=[*suite.arguments, *named],
        plugins=list(plugins),
    )


def _features(cohort: Cohort) -> FeatureInfo:
    return FeatureInfo(
        encoder=cohort.encoder,
        width=cohort.store.width,
        median_tiles=float(np.median(cohort.store.sizes)),
        made_with=cohort.made_with,
    )


def _notes(experiment: Experiment) -> list[str]:
    """A note that only some encoders have is given with their names."""
    holders = defaultdict(list)
    for name, cohort in experiment.cohorts.items():
        for note in dict.fromkeys(cohort.notes):
            holders[note].append(name)
    everyone = len(experiment.cohorts)
    return [n if len(by) == everyone else f"{', '.join(by)}: {n}" for n, by in holders.items()]


def _problems(experiment: Experiment) -> list[str]:
    cohort, found = experiment.cohort, defaultdict(list)
    for split in experiment.splits:
        if problem := cohort.task.test_problem(cohort.labels[split.test]):
            found[problem].append(split)
    return [
        f"In {len(splits):,} of {counted(len(experiment.splits), 'split')}, the test set "
        f"{problem}. Metrics that are undefined there are left empty, for all rows alike."
        for problem, splits in found.items()
    ]


def _design(experiment: Experiment) -> Design:
    cohort, settings = experiment.cohort, experiment.settings.split
    splits = [thinned(s, cohort, experiment.settings.train.fraction) for s in experiment.splits]
    numbers: dict[bytes, int] = {}
    test_sets: list[list[int]] = [[] for _ in range(settings.repeats)]
    for split in splits:
        test_sets[split.repeat].append(numbers.setdefault(split.test.tobytes(), len(numbers)))
    unit = "slide" if cohort.patients is None and settings.group == "patient" else settings.group
    if len(cohort.splits) == 1:
        text = f"A fixed test set x {counted(settings.repeats, 'seed')}"
    elif cohort.splits:
        text = f"{len(cohort.splits)} given splits x {counted(settings.repeats, 'seed')}"
    elif settings.folds == 1:
        text = f"{counted(settings.repeats, 'stratified hold-out split')}"
    else:
        text = f"{settings.folds} stratified folds x {counted(settings.repeats, 'repeat')}"
    train, val, test = np.mean([[*map(len, split.parts.values())] for split in splits], axis=0)
    sizes = f"{train:,.0f} training, {val:,.0f} validation and {test:,.0f} test bags"
    text += f", split by {unit}: {'on average ' * (len(numbers) > 1)}{sizes}"
    counts = (cohort.task.class_counts(cohort.labels[split.train]) for split in splits)
    if lacking := sum(0 in each.values() for each in counts):
        text += f". A class is missing from {counted(lacking, 'training set')}"
    return Design(text=text, test_sets=test_sets, test_ratio=float(test / (train + val)))
