"""Working on a few slides at once."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import TypeVar

import torch
from loky import cpu_count

from milzoo.prefetch import prefetch
from milzoo.progress import track

MAX_THREADS = 4
"""Each holds a slide in memory, and more would wait for the one thread that writes."""

SMALL_BYTES = 2**20
"""Smaller slides spend their time in Python, where threads only slow each other down."""

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_slides(
    work: Callable[[_Item], _Result],
    items: Sequence[_Item],
    total_bytes: int,
    title: str,
    unit: str,
) -> Generator[_Result, None, None]:
    """`map(work, items)`, in threads and with a progress bar. Close it to stop the threads."""
    if not items:
        return
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # or each of our threads would start one for every core
        if total_bytes < SMALL_BYTES * len(items):
            results: Iterator[_Result] = map(work, items)
        else:
            ahead = prefetch(work, items, min(MAX_THREADS, cpu_count()))
            results = (future.result() for _, future in stack.enter_context(closing(ahead)))
        yield from track(results, title, len(items), unit=unit, announce=False)
