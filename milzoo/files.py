"""Writing files so that a reader sees all of one or none of it, and telling when they change."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from uuid import uuid4

import xxhash

from milzoo.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid4().hex}.part")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def stamp(path: Path) -> tuple[int, int]:
    """Numbers that change when a file does."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return status.st_size, status.st_mtime_ns


def content_hash(path: Path) -> str:
    """Of a file, or of the visible files directly in a folder."""
    files = sorted(filter(Path.is_file, path.glob("[!.]*"))) if path.is_dir() else [path]
    return "".join(_checksum(file, stamp(file)) for file in files)


@lru_cache
def _checksum(path: Path, _stamp: object) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            digest.update(block)
    return digest.hexdigest()
