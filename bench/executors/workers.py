"""Worker processes. One that crashes harms no other, and none outlives its parent.

On Linux they are forked from a server that has imported torch. This module does not import it, so
that a command can start that server first, and import torch beside it.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

import psutil

_FORKS = sys.platform == "linux"
_ENVIRONMENT = {
    # Each trial sets its own number of threads.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # By default glibc returns each large tensor to the system and faults it in again next step.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 28),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}


def start_server() -> None:
    """Returns at once, while the server imports."""
    if _FORKS:
        with _as_workers_start():
            forkserver.set_forkserver_preload(["bench.executors.preload"])
            forkserver.ensure_running()


class Worker:
    """A process that runs `attempts.serve(connection, setup)`."""

    def __init__(self, setup: bytes):
        start_server()
        context: Any = multiprocessing.get_context("forkserver" if _FORKS else "spawn")
        self.connection, theirs = context.Pipe()
        with _as_workers_start(), theirs:
            arguments = theirs, os.getpid(), dict(os.environ), setup
            self._process = context.Process(target=_main, args=arguments)
            self._process.start()

    def stop(self) -> int:
        """Returns its exit code, which for a signal is the negative of its number."""
        self._process.kill()
        self._process.join()
        self.connection.close()
        return int(self._process.exitcode)


@contextmanager
def _as_workers_start() -> Iterator[None]:
    """The workers' environment, and no main module: they would run the user's script again."""
    main, before = sys.modules["__main__"], {name: os.environ.get(name) for name in _ENVIRONMENT}
    sys.modules["__main__"] = ModuleType("__main__")
    os.environ.update(_ENVIRONMENT)
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _main(connection: Connection, parent: int, environment: dict[str, str], setup: bytes) -> None:
    def watch() -> None:
        # os.getppid() will not do: it is the server's here, and on Windows it never changes.
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    # A terminal and SLURM signal the whole group. What happens then is the parent's choice.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    os.environ.clear()  # The server's may be older.
    os.environ.update(environment)
    import_module("bench.executors.attempts").serve(connection, setup)
