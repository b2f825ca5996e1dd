"""Fetching public data sets. See docs/download.md."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from milzoo.errors import InputError

STATE = ".download"
"""The downloader's own folder within a data folder, and the only place where it deletes slides."""


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Keep a second download out of `folder`, since both would append to the same files."""
    try:
        lock = FileLock(folder / STATE / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another download into {folder} is running.") from None
    with lock:
        yield
