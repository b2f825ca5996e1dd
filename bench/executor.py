"""Running trials on this machine, in worker processes."""

from __future__ import annotations

import gc
import os
import signal
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Protocol, Self

import loky
import torch
from filelock import Timeout
from loky.process_executor import TerminatedWorkerError

from bench import hardware
from bench.batches import MAX_TILES
from bench.records import Records
from bench.trial import Trial

_WORKERS_PER_GPU = 4

_WORKER_ENVIRONMENT = {
    # Each trial sets its own number of threads.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # By default glibc returns each large tensor to the system and faults it in again next step.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 28),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}


class Executor(Protocol):
    @property
    def device(self) -> str:
        """`cpu` or `cuda`."""

    def __enter__(self) -> Self: ...

    def __exit__(self, kind: object, *error: object) -> None: ...

    def perform(self, trials: Sequence[Trial], records: Records) -> Iterator[Trial]:
        """Yield each trial once its record is written."""


class LocalExecutor:
    """A worker per core, or `workers` of them. With 0, trials run in the calling process."""

    def __init__(self, workers: int | None = None, device: str = "auto"):
        self._count = workers
        self._devices = hardware.find_devices(device)
        self._workers: list[_Worker] = []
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

    def perform(self, trials: Sequence[Trial], records: Records) -> Iterator[Trial]:
        if self._count == 0:
            for trial in trials:
                perform_once(trial, records, self._devices[0], patient=True)
                yield trial
            return
        count = self._count or default_workers(trials[0], self._devices)
        for number in range(len(self._workers), min(count, len(trials))):
            self._workers.append(_Worker(self._devices[number % len(self._devices)]))
        idle, queue = list(self._workers), deque(trials)
        running: dict[Future[bool], tuple[_Worker, Trial]] = {}
        taken: set[Trial] = set()
        deaths: Counter[Trial] = Counter()
        while queue or running:
            while queue and idle:
                worker, trial = idle.pop(), queue.popleft()
                future = worker.submit(perform_once, trial, records, worker.device, trial in taken)
                running[future] = worker, trial
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, trial = running.pop(future)
                idle.append(worker)
                try:
                    done = future.result()
                except TerminatedWorkerError:
                    # One death may be a stray kill or a neighbour's appetite. Two are the trial's.
                    deaths[trial] += 1
                    if done := deaths[trial] > 1:
                        cause = "its worker died twice, most likely for lack of memory"
                        records.write(trial.failure(cause))
                if done:
                    yield trial
                else:
                    taken.add(trial)
                    queue.append(trial)


def perform_once(trial: Trial, records: Records, device: torch.device, patient: bool) -> bool:
    """Perform a trial unless it is done. If another command has it, wait or return `False`."""
    try:
        with records.lock(trial.key).acquire(blocking=patient):
            if records.finished(trial.key, warn=False) is None:
                trial.perform(records, device)
    except Timeout:
        return False
    return True


def give_up(trial: Trial, records: Records, cause: str) -> None:
    """Record a failure that the trial could not, unless another command has finished it since."""
    with records.lock(trial.key):
        if records.finished(trial.key, warn=False) is None:
            records.write(trial.failure(cause))


def default_workers(trial: Trial, devices: Sequence[torch.device]) -> int:
    """As many as the cores and the memory that this process really has can carry."""
    store, settings = trial.cohort.store, trial.settings
    by_cores = loky.cpu_count() // settings.train.threads
    if devices[0].type == "cuda":
        by_cores, need = min(by_cores, _WORKERS_PER_GPU * len(devices)), 3 << 30
    else:
        tiles = max(store.sizes.max(), min(store.sizes.sum(), MAX_TILES))
        # Torch itself, two copies of the input, and a dozen activations and gradients.
        need = (500 << 20) + 4 * int(tiles) * (2 * store.width + 12 * settings.model.width)
    return max(1, min(int(by_cores), hardware.memory_limit() // need))


class _Worker:
    """A pool of one process, so that a death is pinned on one trial and disturbs no other."""

    def __init__(self, device: torch.device):
        self.device = device
        self._pool = self._start()

    def submit(self, function: Callable[..., bool], *arguments: Any) -> Future[bool]:
        try:
            future: Future[bool] = self._pool.submit(function, *arguments)
        except TerminatedWorkerError:
            self.stop()
            self._pool = self._start()
            future = self._pool.submit(function, *arguments)
        return future

    def stop(self) -> None:
        self._pool.shutdown(kill_workers=True)

    @staticmethod
    def _start() -> Any:
        return loky.ProcessPoolExecutor(
            1, initializer=_serve, initargs=(os.getpid(),), env=_WORKER_ENVIRONMENT
        )


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    gc.freeze()  # Spare every later collection the million objects that the imports made.
