"""Worker processes. One that crashes harms no other, and none outlives its parent.

This module imports no torch, so that a new worker watches its parent from its first moment.
"""

import atexit
import gc
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from importlib import import_module
from typing import Any

import loky
import psutil

_ENVIRONMENT = {
    # Each trial sets its own number of threads.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # By default glibc returns each large tensor to the system and faults it in again next step.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 28),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    # Loky would take that memory, and the mapped store, for a leak and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}


class Worker:
    """A pool of one process, so that a crash belongs to one trial and disturbs no other."""

    def __init__(self) -> None:
        self._pool: Any = None

    def submit(self, function: Callable[..., bool], *arguments: Any) -> Future[bool]:
        """Start a process if there is none, or if the last one has died."""
        self._pool = self._pool or _start()
        try:
            future: Future[bool] = self._pool.submit(function, *arguments)
        except BrokenExecutor:
            self.stop()
            return self.submit(function, *arguments)
        return future

    def stop(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.shutdown(kill_workers=True)


def _start() -> Any:
    return loky.ProcessPoolExecutor(
        1, initializer=_serve, initargs=(os.getpid(),), env=_ENVIRONMENT
    )


@atexit.register
def _wait_for_loky_threads() -> None:
    """Loky frees semaphores in these daemon threads. If one is cut short, it warns of a leak."""
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            thread.join(timeout=2)


def _serve(parent: int) -> None:
    def watch() -> None:
        # On Windows, os.getppid() does not change when the parent dies.
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    # A terminal and SLURM signal the whole group. What happens then is the parent's choice.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    gc.disable()
    import_module("bench.executors.local")
    gc.freeze()  # The garbage collector need not search the imports' million objects again.
    gc.enable()
