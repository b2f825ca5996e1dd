"""Getting records for trials, by running those that have none."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.executors.base import Executor
from bench.trials.records import Record
from bench.trials.trial import Trial
from milzoo.progress import track


def missing(trials: Iterable[Trial]) -> list[Trial]:
    """Those that have no finished record, each once."""
    return [t for t in {t.key: t for t in trials}.values() if not t.records.finished(t.key)]


def records_of(trials: Sequence[Trial], executor: Executor, folder: Path) -> list[Record]:
    """Each trial's record. `folder` names the work, and keeps any files of its jobs."""
    distinct = {trial.key: trial for trial in trials}
    done = {key: trial.records.finished(key) for key, trial in distinct.items()}
    if to_do := [trial for key, trial in distinct.items() if done[key] is None]:
        finishing = executor.perform(to_do, folder)
        for trial in track(finishing, folder.name, len(to_do), len(done) - len(to_do)):
            done[trial.key] = trial.records.read(trial.key)
    return [done[trial.key] or trial.failure("its record was lost") for trial in trials]
