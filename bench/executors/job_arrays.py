"""Following work in a SLURM queue, also when the command that submitted it has ended.

Each array has a folder, named as its jobs are, that lists the keys of each task's work. The list is
written before the array is submitted, and only the scheduler is asked what is alive, so a command
may be killed at any moment and the next one still knows what is in the queue.
"""

from __future__ import annotations

import json
import logging
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle
from filelock import FileLock

from milzoo.errors import InputError, counted
from milzoo.files import write_file

_LONGEST_PAUSE = 30.0
_REQUEUES = 50
"""How often one task may reach its time limit and go back into the queue."""

_SITE_VARIABLES = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"),
    *("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS"),
)
_FAILURES = {"BOOT_FAIL", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
_ENDED = _FAILURES | {"CANCELLED", "COMPLETED", "DEADLINE", "GONE"}
_USUAL_WAITS = {"BeginTime", "JobArrayTaskLimit", "None", "Priority", "Resources"}

log = logging.getLogger(__name__)


class Detached(Exception):
    """The work is in the queue, and the command was asked not to wait for it."""


@dataclass(frozen=True)
class ArrayTask:
    """One task of an array. Calling it does the work, on a node."""

    folder: Path
    index: int

    def __call__(self) -> None:
        try:
            function, shares = pickle.loads((self.folder / "work.pkl").read_bytes())
            result = function(shares[self.index])
        except Exception as error:
            write_file(self._file("error"), f"{type(error).__name__}: {error}")
            raise
        write_file(self._file("result"), cloudpickle.dumps(result))

    def checkpoint(self) -> object:
        """What submitit requeues at a time limit or a pre-emption: the same, as it resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    @property
    def completed(self) -> bool:
        return self._file("result").exists()

    def result(self) -> Any:
        return pickle.loads(self._file("result").read_bytes())

    def failure_reason(self, state: str) -> str:
        error = self._file("error")
        ending = "left the queue unfinished" if state == "GONE" else f"ended as {state}"
        ending = f"raised {error.read_text()}" if error.exists() else ending
        return f"its SLURM job {ending} (task {self.index}, with its log in {self.folder})"

    def _file(self, kind: str) -> Path:
        return self.folder / f"{self.index}.{kind}"


@dataclass(frozen=True)
class JobArrays:
    """The arrays of one folder.

    Attributes:
        parameters: Those of submitit's `SlurmExecutor`.
    """

    folder: Path
    parameters: Mapping[str, Any]

    def complete(
        self,
        function: Callable[[list[Any]], Any],
        work: Mapping[str, Any],
        divide: Callable[[list[str], bool], list[list[str]]],
        is_done: Callable[[str, ArrayTask | None], bool],
        detach: bool,
    ) -> Iterator[tuple[str, str | None]]:
        """Yield each key of `work` once it is done, or with the reason why it was given up.

        Args:
            function: Does one task's share of the work. It may be started more than once.
            divide: Makes shares of some keys, and is told whether they have been tried before.
            is_done: Judges a key that no live task has, given the last task that had it.
        """
        waiting, pause = list(work), 0.5
        watched: set[ArrayTask] = set()
        deaths: Counter[str] = Counter()
        while True:
            settled: dict[str, str | None] = {}
            unclaimed, reasons = [], set()
            with FileLock(self.folder / "lock"):
                claims = self._claims()
                for key in waiting:
                    task, state = claims.get(key, (None, "GONE"))
                    if task and state not in _ENDED:
                        watched.add(task)
                        continue
                    if is_done(key, task):
                        settled[key] = None
                        continue
                    if task in watched:
                        # A first failure may be the node's fault. A cancelled job is not retried.
                        deaths[key] += state != "PREEMPTED"
                        if state not in _FAILURES or deaths[key] > 1:
                            settled[key] = task.failure_reason(state)
                            continue
                    if task and not task.completed:
                        reasons.add(task.failure_reason(state))
                    unclaimed.append(key)
                for failure_reason in sorted(reasons):
                    log.warning("Submitting work again: %s.", failure_reason)
                if unclaimed:
                    shares = divide(unclaimed, any(deaths[key] for key in unclaimed))
                    watched.update(self._submit(function, work, shares))
            yield from settled.items()
            if not (waiting := [key for key in waiting if key not in settled]):
                return
            if detach:
                raise Detached("The jobs are in SLURM's queue. The same command collects them.")
            time.sleep(pause)
            pause = min(1.2 * pause, _LONGEST_PAUSE)

    def forget_ended(self) -> None:
        """Forget the arrays that have ended. Only the logs of one that failed stay."""
        with FileLock(self.folder / "lock"):
            tasks = self._tasks()
            alive = {task.folder for task, state, _ in tasks if state not in _ENDED}
            failed = {task.folder for task, _, _ in tasks if not task.completed}
            for folder in {task.folder for task, _, _ in tasks} - alive:
                (folder / "tasks.json").unlink()
                for file in list(folder.iterdir()):
                    if not (folder in failed and file.name.endswith("_log.out")):
                        file.unlink()
                if not any(folder.iterdir()):
                    folder.rmdir()

    def _claims(self) -> dict[str, tuple[ArrayTask, str]]:
        """Each key's live task, or else its latest, with the task's state."""
        tasks = sorted(self._tasks(), key=lambda found: found[1] not in _ENDED)
        return {key: (task, state) for task, state, keys in tasks for key in keys}

    def _tasks(self) -> list[tuple[ArrayTask, str, list[str]]]:
        lists = sorted(self.folder.glob("*/tasks.json"))
        states = _states([file.parent.name for file in lists]) if lists else {}
        return [
            (
                ArrayTask(file.parent, index),
                "UNKNOWN" if states is None else states.get((file.parent.name, index), "GONE"),
                keys,
            )
            for file in lists
            for index, keys in enumerate(json.loads(file.read_bytes()))
        ]

    def _submit(
        self, function: Callable[[list[Any]], Any], work: Mapping[str, Any], shares: list[list[str]]
    ) -> list[ArrayTask]:
        import submitit

        if "%" in str(self.folder):
            raise InputError(f"SLURM cannot write logs under {self.folder}: the path holds a '%'.")
        # Plugins and an uninstalled checkout are importable only through this process's path.
        path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        # sbatch prefers a variable to the script, so leave out those that a parameter sets.
        given = {**self.parameters, **self.parameters["additional_parameters"]}
        site = {
            name: os.environ[name]
            for name in _SITE_VARIABLES
            if name in os.environ and not given.get(name.removeprefix("SBATCH_").lower())
        }
        size, submitted = _largest_array(), []
        for start in range(0, len(shares), size):
            keys, name = shares[start : start + size], f"milzoo-{time.time_ns():x}"
            folder = self.folder / name
            tasks = [ArrayTask(folder, index) for index in range(len(keys))]
            # One pickle for the whole array holds what the tasks have in common once.
            items = [[work[key] for key in share] for share in keys]
            write_file(folder / "work.pkl", cloudpickle.dumps((function, items)))
            write_file(folder / "tasks.json", json.dumps(keys))
            executor = submitit.SlurmExecutor(folder, max_num_timeout=_REQUEUES)
            executor.update_parameters(
                job_name=name,
                stderr_to_stdout=True,
                setup=[f"export PYTHONPATH={shlex.quote(path)}"],
                **self.parameters,
            )
            try:
                # This command may be a SLURM job itself, whose resources must not be passed on.
                with submitit.helpers.clean_env():
                    os.environ.update(site)
                    jobs = executor.submit_array(tasks)
            except submitit.core.utils.FailedJobError as error:
                shutil.rmtree(folder)
                raise InputError(f"SLURM refused the jobs. {str(error).strip()}") from None
            number = jobs[0].job_id.partition("_")[0]
            log.info("Submitted SLURM job %s: %s.", number, counted(len(tasks), "task"))
            submitted += tasks
        return submitted


def _states(names: Iterable[str]) -> dict[tuple[str, int], str] | None:
    """The state of each task that the scheduler remembers, or `None` if it does not answer.

    Submitit asks `sacct`, which knows nothing on a cluster without accounting.
    """
    options = ["--all", "--array", "--noheader", "--states=all", "--format=%j %K %T %r"]
    try:
        lines = _ask(["squeue", *options, f"--name={','.join(names)}"]).splitlines()
    except InputError as error:
        log.warning("%s", error)
        return None
    found = [line.split(maxsplit=3) for line in lines]
    for reason in {reason for *_, state, reason in found if state == "PENDING"} - _USUAL_WAITS:
        _explain_once(reason)
    rows = [row[:3] for row in found]
    # A lone job has no index. Nor has the cancelled rest of an array, whose own task 0 counts.
    return {(name, 0): state for name, index, state in rows if not index.isdecimal()} | {
        (name, int(index)): state for name, index, state in rows if index.isdecimal()
    }


@cache
def _explain_once(reason: str) -> None:
    log.warning("SLURM holds jobs back, perhaps for good. Its reason: %s.", reason)


def _largest_array() -> int:
    config = _ask(["scontrol", "show", "config"])
    limits = re.findall(r"(?:MaxArraySize *= |max_array_tasks=)(\d+)", config)
    return max(1, min(map(int, limits)))


def _ask(command: Sequence[str]) -> str:
    if shutil.which(command[0]) is None:
        raise FileNotFoundError(f"There is no `{command[0]}` here. Is this a SLURM login node?")
    # SQUEUE_USERS and its like would hide jobs, which would then be submitted twice.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    answer = subprocess.run(command, capture_output=True, text=True, env=environment)
    if answer.returncode:
        raise InputError(f"SLURM does not answer `{command[0]}`: {answer.stderr.strip()}")
    return answer.stdout
