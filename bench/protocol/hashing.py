"""Stable names for content."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xxhash

from milzoo.files import content_hash


def digest(*parts: object) -> str:
    """A hash of JSON-like values and arrays that is the same in every process."""
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return xxhash.xxh3_128_hexdigest(text.encode())


def checksum(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def named_files(options: Mapping[str, object]) -> list[str]:
    """The content behind each option that names a file, such as a network's first weights."""
    texts = [str(value) for value in options.values() if isinstance(value, str | Path)]
    paths = [
        (text.startswith("local-dir:"), Path(text.removeprefix("local-dir:"))) for text in texts
    ]
    # Unlike Path.is_file, os.path.isfile takes any text, however long.
    return [content_hash(path) for folder, path in paths if folder or os.path.isfile(path)]  # noqa: PTH113


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return [value.shape, checksum(value.tobytes())]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    # A function's repr holds its address, which differs from run to run.
    return getattr(value, "__qualname__", None) or repr(value)
