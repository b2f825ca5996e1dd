"""Running trials on this machine, in worker processes."""

from __future__ import annotations

import os
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent import futures
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import loky
import torch
from filelock import Timeout

from bench.executors.workers import Worker
from bench.training import hardware
from bench.training.batches import MAX_TILES
from bench.trials.running import perform_trial
from bench.trials.trial import Trial
from milzoo.data.store import CropStore
from milzoo.hardware import has_native_bf16

_WORKERS_PER_GPU = 4
_TORCH_BYTES = 500 << 20


class LocalExecutor:
    """A worker per core, or `workers` of them. With 0, trials run in the calling process."""

    is_local = True

    def __init__(self, workers: int | None = None, device: str = "auto"):
        self._count = workers
        self._devices = hardware.find_devices(device)
        self._workers: list[Worker] = []
        self._users = 0

    @property
    def device(self) -> str:
        return self._devices[0].type

    def __enter__(self) -> Self:
        """Workers live until the outermost `with` ends, so several runs can share them."""
        self._users += 1
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        self._users -= 1
        while self._workers and (kind is not None or not self._users):
            self._workers.pop().stop()

    def has_native_bf16(self, runs: Path, may_wait: bool) -> bool:
        return has_native_bf16(self.device)

    def perform(self, trials: Sequence[Trial], folder: Path) -> Iterator[Trial]:
        if self._count == 0:
            for trial in trials:
                perform_once(trial, self._devices[0], wait=True)
                yield trial
            return
        count = min(self._count or default_workers(trials, self._devices), len(trials))
        self._workers += [Worker() for _ in range(len(self._workers), count)]
        devices = {
            worker: self._devices[number % len(self._devices)]
            for number, worker in enumerate(self._workers[:count])
        }
        idle, queue = list(devices), deque(trials)
        running: dict[Future[bool], tuple[Worker, Trial]] = {}
        postponed: set[Trial] = set()
        deaths: Counter[Trial] = Counter()
        while queue or running:
            while queue and idle:
                worker, trial = idle.pop(), queue.popleft()
                again = trial in postponed
                future = worker.submit(perform_once, trial, devices[worker], again)
                running[future] = worker, trial
            for future in futures.wait(running, return_when=FIRST_COMPLETED).done:
                worker, trial = running.pop(future)
                idle.append(worker)
                try:
                    done = future.result()
                except BrokenExecutor as death:
                    worker.stop()
                    # Another process may have used up the memory, so the trial gets a second try.
                    deaths[trial] += 1
                    if done := deaths[trial] > 1:
                        record_failure(trial, _cause(death))
                if not done:
                    postponed.add(trial)
                    queue.append(trial)
                    continue
                if self.device == "cuda" and not trial.records.weights_file(trial.key).exists():
                    worker.stop()  # After some CUDA errors, all later calls in a process fail too.
                yield trial


def perform_once(trial: Trial, device: torch.device, wait: bool) -> bool:
    """Perform a trial unless it is done. If another command has it, wait or return `False`."""
    try:
        with _claim(trial, wait) as to_do:
            if to_do:
                perform_trial(trial, device)
    except Timeout:
        return False
    except SystemExit as exit_:
        record_failure(trial, f"its code called sys.exit({exit_.code!r})")
    return True


def record_failure(trial: Trial, cause: str) -> None:
    """Record a failure that the trial could not, unless another command has finished it since."""
    with _claim(trial, wait=True) as to_do:
        if to_do:
            trial.records.write(trial.failure(cause))


def default_workers(trials: Sequence[Trial], devices: Sequence[torch.device]) -> int:
    """As many as the cores and the memory that this process may use allow."""
    cores = min(loky.cpu_count(), int(os.environ.get("SLURM_CPUS_ON_NODE") or loky.cpu_count()))
    by_cores = cores // max(trial.settings.train.threads for trial in trials)
    if devices[0].type == "cuda":
        by_cores, need = min(by_cores, _WORKERS_PER_GPU * len(devices)), 3 << 30
    elif isinstance(trials[0].cohort.store, CropStore):
        need = 4 << 30  # Passes of crops have a fixed size, at which a ResNet34 peaks at 3.6 GB.
    else:
        need = _TORCH_BYTES + max(map(_working_memory, trials))
    return max(1, min(int(by_cores), (hardware.memory_limit() - _TORCH_BYTES) // need))


def _working_memory(trial: Trial) -> int:
    """The bytes of the largest pass, for the built-in pooler that needs most per tile."""
    store, settings = trial.cohort.store, trial.settings
    width, largest = settings.model.width or store.width, int(store.sizes.max())

    def tiles(bags: int, sample: int) -> int:
        bag = min(largest, sample or largest)
        return max(bag, min(bags * bag, MAX_TILES))

    training = tiles(settings.train.batch_size, settings.train.tiles)
    testing = tiles(len(trial.split.test), settings.eval.tiles)
    return 4 * max(
        training * (2 * store.width + 36 * width + 512), testing * (2 * store.width + 12 * width)
    )


@contextmanager
def _claim(trial: Trial, wait: bool) -> Iterator[bool]:
    """Hold a trial's lock, and say whether the trial is still to do."""
    lock = trial.records.lock(trial.key)
    with lock.acquire(blocking=wait):
        yield trial.records.finished(trial.key, warn=False) is None
        # The lock file can go now: whoever takes the lock next finds the finished record.
        with suppress(OSError):
            Path(lock.lock_file).unlink()


def _cause(death: BrokenExecutor) -> str:
    if "SIGKILL" in str(death):
        return "its worker was killed twice, most likely for lack of memory"
    code = re.search(r"\{(.+)\}", str(death))
    detail = code[1] if code else str(death.__cause__ or death).strip('"\n').splitlines()[-1]
    return f"its worker died twice: {detail}"
