"""Running trials, or any other work, as SLURM job arrays. See docs/cluster.md."""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from bench.executors.attempts import record_failure
from bench.executors.job_arrays import ArrayTask, JobArrays
from bench.executors.local import LocalExecutor
from bench.protocol.hashing import digest
from bench.protocol.settings import Settings
from bench.trials.trial import Trial
from milzoo.data.store import FeatureStore
from milzoo.errors import InputError, counted
from milzoo.files import write_file
from milzoo.hardware import has_native_bf16

_TASK_SECONDS = 300
"""Trials are grouped up to about this much work, so that queueing and imports count for little."""

_MOST_TASKS = 500
_SHORTEST_MINUTES = 5
"""A job is warned up to 150 s before its limit, and needs a minute to reach a checkpoint."""

_TAKEN = {"array", "error", "gpus", "gres", "job-name", "mem", "output", "signal", "time", "wait"}

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class SlurmExecutor:
    """Each task of an array gets the resources named here, and runs a `LocalExecutor` on them.

    Args:
        gpus: A number, or a type and a number as in `a100:1`.
        cpus: By default 1, or 4 for each GPU.
        memory: As in `16G`. By default 4G for each CPU.
        time: Minutes, `H:MM:SS` or `D-H:MM:SS`. A task that needs longer is requeued.
        sbatch: Any other options of `sbatch`, as in `{"qos": "long", "exclusive": True}`.
        jobs: The number of tasks to divide the trials among. By default it suits their size.
        workers: Trials at a time in each task. By default as many as fit.
        detach: Raise `Detached` where the alternative is to wait for the queue.
    """

    is_local = False

    def __init__(
        self,
        partition: str | None = None,
        *,
        gpus: int | str = 0,
        cpus: int | None = None,
        memory: str | None = None,
        time: int | str = 60,
        account: str | None = None,
        sbatch: Mapping[str, str | bool] | None = None,
        jobs: int | None = None,
        workers: int | None = None,
        detach: bool = False,
    ):
        if not (wanted := re.fullmatch(r"(?:[\w.-]+:)?(\d+)", str(gpus))):
            raise InputError(f"Write the GPUs as a number or as in a100:1, not as '{gpus}'.")
        if memory is not None and not re.fullmatch(r"\d+[MGT]B?", memory, re.IGNORECASE):
            raise InputError(f"Write the memory with its unit, as in 16G, not as '{memory}'.")
        more = {key.lstrip("-").replace("_", "-"): value for key, value in (sbatch or {}).items()}
        if taken := sorted(_TAKEN & more.keys()):
            raise InputError(f"milzoo sets sbatch's --{taken[0]} itself. See `run --help`.")
        if not f"{partition}{account}{''.join(map(str, [*more, *more.values()]))}".isprintable():
            raise InputError("A SLURM option holds a line break or another control character.")
        count = int(wanted[1])
        cpus = cpus or 4 * count or 1
        self.device = "cuda" if count else "cpu"
        self._nodes = {
            "partition": partition,
            "gres": f"gpu:{gpus}" if count else None,
            "additional_parameters": ({} if "no-requeue" in more else {"requeue": True}) | more,
        }
        self._parameters = self._nodes | {
            "account": account,
            "cpus_per_task": cpus,
            "srun_args": [f"--cpus-per-task={cpus}"],  # SLURM 22.05 does not pass it on to srun.
            "mem": None if "mem-per-cpu" in more else memory or f"{4 * cpus}G",
            "time": _minutes(str(time)),
            "wckey": None,
        }
        self.jobs, self._workers, self._detach = jobs, workers or None, detach
        self._visited: set[Path] = set()
        self._users = 0

    def __enter__(self) -> Self:
        self._users += 1
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        """Jobs outlive the command. Until it ends normally, failed trials are not retried."""
        self._users -= 1
        while self._visited and kind is None and not self._users:
            self._arrays(self._visited.pop()).forget_ended()

    def device_for(self, store: FeatureStore, settings: Settings) -> str:
        return self.device

    def has_native_bf16(self, device: str, runs: Path, may_wait: bool) -> bool:
        """Ask a node, once: a login node has no GPU, and often another CPU than the others."""
        file = runs / ".nodes" / f"{digest(self._nodes)}.bf16"
        if not file.exists():
            if not may_wait:
                return device == "cuda" or has_native_bf16("cpu")
            log.info(
                "Waiting for a node to say if it has bf16. Setting train.precision skips this."
            )
            (answer,) = self._map(has_native_bf16, [device], file.with_suffix(""))
            write_file(file, str(answer))
        return file.read_text() == "True"

    def perform(self, trials: Sequence[Trial], folder: Path) -> Iterator[Trial]:
        self._visited.add(folder := folder.absolute() / "slurm")
        for records in {trial.records.folder for trial in trials}:
            records.mkdir(parents=True, exist_ok=True)
        work = {trial.key: trial for trial in trials}

        def is_done(key: str, task: ArrayTask | None) -> bool:
            records = work[key].records
            os.scandir(records.folder).close()  # Or NFS may remember that the record was absent.
            if task and task.completed and (record := records.read(key, False)) and not record.ok:
                return True
            return records.finished(key, warn=False) is not None

        function = partial(_perform, folder, self._workers, self.device)
        arrays = self._arrays(folder)
        shares = partial(divide, work, self.jobs)
        for key, cause in arrays.complete(function, work, shares, is_done, self._detach):
            if cause:
                record_failure(work[key], cause)
            yield work[key]

    def map(
        self, function: Callable[[_Item], _Result], items: Sequence[_Item], folder: Path
    ) -> list[_Result]:
        """`function` of each item, in a task of its own. `folder` keeps the jobs' files.

        A task may be requeued, so `function` should go on from what an earlier start has done. A
        later call collects the items that it has in common with this one, and submits the others.
        It knows them by the function's name and the `repr` of the arguments.
        """
        return self._map(function, items, folder, self._detach)

    def _map(
        self,
        function: Callable[[_Item], _Result],
        items: Sequence[_Item],
        folder: Path,
        detach: bool = False,
    ) -> list[_Result]:
        # Not a hash of the pickle, which differs between processes wherever there is a set.
        bound = isinstance(function, partial) and [function.func, function.args, function.keywords]
        keys = [digest(bound or function, item) for item in items]
        results: dict[str, _Result] = {}

        def collect(key: str, task: ArrayTask | None) -> bool:
            if task and task.completed:
                results[key] = task.result()
            return key in results

        arrays, work = self._arrays(folder), dict(zip(keys, items, strict=True))
        outcomes = arrays.complete(
            partial(_of_one, function), work, lambda keys, _: [[k] for k in keys], collect, detach
        )
        causes = [cause for _, cause in outcomes if cause]
        arrays.forget_ended()
        if causes:
            failed = f"{len(causes):,} of {counted(len(work), 'task')}"
            raise InputError(f"{failed} failed. The first: {causes[0]}.")
        return [results[key] for key in keys]

    def _arrays(self, folder: Path) -> JobArrays:
        return JobArrays(folder.absolute(), self._parameters)


def divide(
    trials: Mapping[str, Trial], jobs: int | None, keys: list[str], again: bool
) -> list[list[str]]:
    """The keys of each task. A trial that is tried `again` goes alone: it may have been the one
    that brought its whole job down."""
    seconds = sum(_seconds(trials[key]) for key in keys)
    count = len(keys) if again else math.ceil(seconds / _TASK_SECONDS)
    count = min(jobs or min(count, _MOST_TASKS), len(keys))
    return [share.tolist() for share in np.array_split(keys, count)]


def _perform(folder: Path, workers: int | None, device: str, trials: list[Trial]) -> None:
    with LocalExecutor(workers, device) as executor:
        for trial in executor.perform(trials, folder):
            print(f"Done: {trial.entrant.label}, {trial.key}", flush=True)


def _of_one(function: Callable[[_Item], _Result], share: list[_Item]) -> _Result:
    return function(share[0])


def _seconds(trial: Trial) -> float:
    """A guess that is good to a factor of ten: 2 ms a step, and the products at a usual speed."""
    store, train, width = trial.cohort.store, trial.settings.train, trial.settings.model.width
    tiles = np.minimum(store.sizes[trial.split.train], train.tiles or np.inf).sum()
    operations = 6 * tiles * (store.width + 2 * width) * max(width, 128)
    steps = len(trial.split.train) / train.batch_size
    speed = 5e12 if trial.device == "cuda" else 5e10
    return float(train.epochs * (0.002 * steps + operations / speed))


def _minutes(time: str) -> int:
    if time.isdecimal():
        minutes = int(time)
    elif clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):\d\d", time):
        minutes = 60 * (24 * int(clock[1] or 0) + int(clock[2])) + int(clock[3])
    else:
        raise InputError(f"Write the time as minutes, H:MM:SS or D-H:MM:SS, not as '{time}'.")
    if minutes < _SHORTEST_MINUTES:
        raise InputError(f"A job needs a time of at least {_SHORTEST_MINUTES} minutes.")
    return minutes
