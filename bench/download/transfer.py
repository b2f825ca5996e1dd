"""Fetching one file. It gets its name only when it is complete and its checksum is right."""

import errno
import hashlib
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

import httpx

from bench.download.remote import Remote, partial
from bench.download.server import DownloadError, Server

log = logging.getLogger(__name__)


def fetch(
    server: Server, remote: Remote, target: Path, reached: Callable[[int], None] = lambda _: None
) -> str | None:
    """Returns the reason if it fails. `reached` is called with the number of bytes on disk."""
    try:
        _fetch(server, remote, target, reached)
    except DownloadError as error:
        return str(error)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # a full disk ends the whole download
            raise OSError(error.errno, error.strerror, str(target)) from None
        return f"it cannot be written ({error})"
    return None


def note_failure(failed: dict[str, str], remote: Remote, fault: str) -> None:
    """Log it at once, because the run may go on for days."""
    failed[remote.name] = fault
    log.warning("Going on without %s: %s.", remote.name, fault.rstrip("."))


def resumable_bytes(remote: Remote, target: Path) -> int:
    """The size of the partial file from which the download can resume."""
    # Without a checksum we start again, since the bytes could be of another version of the file.
    size = partial(target).stat().st_size if remote.md5 and partial(target).is_file() else 0
    return size if size <= remote.size else 0


def checksum_matches(remote: Remote, path: Path) -> bool:
    """Whether `path` has the checksum of `remote`, if that has one."""
    if remote.md5 is None:
        return True
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    return digest.hexdigest() == remote.md5


def _fetch(server: Server, remote: Remote, target: Path, reached: Callable[[int], None]) -> None:
    part = partial(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    if not resumable_bytes(remote, target):
        part.unlink(missing_ok=True)
    # A second wrong checksum is the server's fault, and more tries would only cost gigabytes.
    for _ in range(2):
        part.touch()
        server.retry(
            lambda: _extend(server, remote, part, reached), remote.name, lambda: part.stat().st_size
        )
        if checksum_matches(remote, part):
            if os.path.lexists(target):
                raise DownloadError("a file of that name has appeared, and is left as it is")
            part.rename(target)
            return
        part.unlink()
    raise DownloadError("its MD5 checksum was wrong twice")


def _extend(server: Server, remote: Remote, part: Path, reached: Callable[[int], None]) -> None:
    """Append the missing bytes to `part`."""
    have = part.stat().st_size
    if have == remote.size:
        return
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-{remote.size - 1}"  # closed, as the GDC's client sends it
    with server.client.stream("GET", remote.url, headers=headers) as answer, part.open("ab") as out:
        answer.raise_for_status()
        # A server that ignores the range starts from 0. The bytes that we have are then skipped.
        stated = re.search(r"(\d+)-", answer.headers.get("Content-Range", ""))
        position = int(stated[1]) if stated else have if answer.status_code == 206 else 0
        if position > have:
            raise DownloadError("the server sent another part of it than was asked for")
        for chunk in answer.iter_bytes():
            if server.closed.is_set():
                raise DownloadError("the run was stopped")
            if position + len(chunk) > remote.size:
                raise DownloadError("the server sent more bytes than it had listed")
            have += out.write(chunk[have - position :])
            position += len(chunk)
            reached(have)
        out.flush()
        os.fsync(out.fileno())
    if have < remote.size:
        raise httpx.ReadError(f"it ended after {have:,} of {remote.size:,} bytes")
