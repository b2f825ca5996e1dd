"""Stable names for content."""

import json

import numpy as np
import xxhash


def digest(*parts: object) -> str:
    """A hash of JSON-like values and arrays that is the same in every process."""
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return xxhash.xxh3_128_hexdigest(text.encode())


def checksum(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return [value.shape, checksum(value.tobytes())]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    # A function's repr holds its address, which differs from run to run.
    return getattr(value, "__qualname__", None) or repr(value)
