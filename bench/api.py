"""Running suites and sweeps. The command line calls these same functions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.executors.base import Executor
from bench.executors.local import LocalExecutor
from bench.experiment import Experiment
from bench.leaderboard.entries import Entries, describe
from bench.protocol import limits
from bench.protocol.entrants import Entrant
from bench.protocol.plugins import load_plugin
from bench.protocol.sources import edited_files
from bench.protocol.suite import Suite
from bench.publish import Result, publish
from milzoo.errors import InputError
from milzoo.options import format_value
from milzoo.registry import pooler_class


def run(
    suite: Suite | str | Path,
    poolers: Sequence[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[str | Path] = (),
    tune: int = 0,
    name: str | None = None,
    out: str | Path = ".",
    executor: Executor | None = None,
) -> Result:
    """Run the trials that have no record yet, and write the leaderboard.

    Args:
        suite: A `Suite`, a built-in suite's name, or a TOML file.
        poolers: Names with options, such as `flow-mil:h=0.3`. By default the suite's own, and
            those that `plugins` define.
        settings: Changes to the suite, such as `{"train.epochs": 5}`.
        plugins: Python files or modules that register poolers.
        tune: How many candidates each pooler may try on each split, judged on validation.
        name: The leaderboard's name. By default the suite's.
        out: The folder that gets `leaderboards/` and `runs/`.
        executor: Where trials run. By default on this machine's GPUs, or else all its cores.
    """
    with executor or LocalExecutor() as executor:
        suite = _suite(suite, settings)
        entrants = _entrants(suite, poolers, plugins)
        experiment = Experiment.prepare(suite, executor, Path(out), name, tune)
        able, skipped = _admit(experiment, entrants)
        entries = Entries(plugins=[*map(str, plugins)], skipped=skipped)
        if tune:
            from bench.search import tuning

            tuning.tune(experiment, able, entries)
        else:
            trials = [experiment.trial(e, split) for split in experiment.splits for e in able]
            for trial, record in zip(trials, experiment.perform(trials), strict=True):
                entries.records.setdefault(trial.entrant.label, []).append(record)
    return publish(experiment, entries)


def sweep(
    suite: Suite | str | Path,
    pooler: str,
    parameters: Mapping[str, Sequence[Any] | None],
    *,
    trials: int | None = None,
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[str | Path] = (),
    name: str | None = None,
    out: str | Path = ".",
    executor: Executor | None = None,
) -> Result:
    """Vary a pooler's options or the settings, and add the table to the suite's leaderboard.

    Args:
        parameters: Each one's values, `["LOW..HIGH"]` in a search, or `None` for its ready ones.
        trials: The number of candidates in a TPE search. By default the whole grid is run.

    The other arguments are those of `run`.
    """
    from bench.search.sweeps import Sweeper

    if not parameters:
        raise InputError("Name at least one parameter to sweep.")
    with executor or LocalExecutor() as executor:
        suite = _suite(suite, settings)
        (entrant,) = _entrants(suite, [pooler], plugins)
        experiment = Experiment.prepare(suite, executor, Path(out), name)
        grid = math.prod(len(values) for values in parameters.values() if values is not None)
        limits.check_trials(len(experiment.splits) * (trials or grid))
        sweeper = Sweeper(experiment, entrant, parameters, trials)
        facts, table = sweeper.run()
    words = ["--pooler", entrant.label, *(["--trials", str(trials)] if trials else [])]
    for parameter, values in parameters.items():
        given = "" if values is None else "=" + ",".join(map(format_value, values))
        words += ["--param", parameter + given]
    entries = Entries(plugins=[*map(str, plugins)], sweeps={sweeper.name: (facts, table)})
    facts.command = describe(experiment, entries.plugins).command("sweep", *words)
    return publish(experiment, entries)


@dataclass(frozen=True)
class Plan:
    """What `run` would do. `disk` is an estimate, in bytes, of what it would add."""

    name: str
    done: dict[str, int]
    to_do: dict[str, int]
    skipped: dict[str, str]
    disk: int


def plan(
    suite: Suite | str | Path,
    poolers: Sequence[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[str | Path] = (),
    tune: int = 0,
    name: str | None = None,
    out: str | Path = ".",
    executor: Executor | None = None,
) -> Plan:
    """Check the data and count the trials of `run`, without training."""
    suite = _suite(suite, settings)
    entrants = _entrants(suite, poolers, plugins)
    experiment = Experiment.prepare(
        suite, executor or LocalExecutor(), Path(out), name, tune, may_embed=False
    )
    able, skipped = _admit(experiment, entrants)
    done, to_do, disk = {}, {}, 0
    for entrant in able:
        trials = [experiment.trial(entrant, split) for split in experiment.splits]
        experiment.check(trials)
        done[entrant.label] = len(trials) - len(experiment.missing(trials))
        to_do[entrant.label] = len(trials) * max(tune, 1) - done[entrant.label]
        disk += to_do[entrant.label] * trials[0].disk()
    return Plan(experiment.name, done, to_do, skipped, disk)


def _suite(suite: Suite | str | Path, settings: Mapping[str, Any] | None) -> Suite:
    return (suite if isinstance(suite, Suite) else Suite.load(suite)).updated(settings or {})


def _entrants(
    suite: Suite, poolers: Sequence[str] | None, plugins: Sequence[str | Path]
) -> list[Entrant]:
    added = [name for plugin in plugins for name in load_plugin(plugin)]
    specs = [poolers] if isinstance(poolers, str) else poolers or [*suite.file.poolers, *added]
    pooler_class(suite.file.reference.partition(":")[0])
    entrants = {entrant.label: entrant for entrant in map(Entrant.parse, specs)}
    for label, entrant in entrants.items():
        if edited := edited_files(entrant.cls):
            raise InputError(
                f"{edited[0]} was edited after '{label}' was imported. Restart Python, or pass "
                "that module and then the pooler's own to importlib.reload."
            )
    return list(entrants.values())


def _admit(
    experiment: Experiment, entrants: Sequence[Entrant]
) -> tuple[list[Entrant], dict[str, str]]:
    """Those that can run on the cohort, and why each of the others cannot."""
    skipped = {e.label: reason for e in entrants if (reason := experiment.obstacle(e))}
    able = [entrant for entrant in entrants if entrant.label not in skipped]
    limits.check_trials(len(experiment.splits) * len(able) * max(experiment.tune, 1))
    return able, skipped
