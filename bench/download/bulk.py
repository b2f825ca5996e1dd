"""Fetching many files, a few at a time."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing import TimeoutError as StillRunning
from multiprocessing.pool import ThreadPool
from pathlib import Path

from bench.download.remote import Remote
from bench.download.server import Server
from bench.download.transfer import fetch, note_failure, resumable_bytes
from milzoo.progress import track

_MEGABYTE = 10**6


def fetch_all(server: Server, wanted: Mapping[Remote, Path], transfers: int) -> dict[str, str]:
    """Fetch each file to its path. Returns the reason for each that failed, by name."""
    reached = {remote: resumable_bytes(remote, target) for remote, target in wanted.items()}
    earlier = sum(reached.values())
    failed: dict[str, str] = {}

    def fetch_one(remote: Remote) -> None:
        fault = fetch(server, remote, wanted[remote], partial(reached.__setitem__, remote))
        if fault and not server.closed.is_set():
            note_failure(failed, remote, fault)
        reached[remote] = remote.size

    def megabytes(pool: ThreadPool) -> Iterator[int]:
        results, left, shown = pool.imap_unordered(fetch_one, wanted), len(wanted), 0
        while left:
            with suppress(StillRunning):
                results.next(timeout=0.5)
                left -= 1
            done = (sum(reached.values()) - earlier) // _MEGABYTE
            yield from range(shown, done)
            shown = max(shown, done)

    total = (sum(remote.size for remote in wanted) - earlier) // _MEGABYTE
    # Unlike an executor, this pool lets Ctrl-C end the run without waiting for a stalled transfer.
    with ThreadPool(transfers) as pool:
        for _ in track(megabytes(pool), "Downloading", total, earlier // _MEGABYTE, "MB"):
            pass
    return failed
