"""A progress bar on a terminal, and a line now and then in a log file."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LOG_SECONDS = 30

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")


def track(
    items: Iterable[_Item],
    title: str,
    total: int,
    earlier: int = 0,
    unit: str = "trials",
    announce: bool = True,
) -> Iterator[_Item]:
    """Pass on `total` items, showing the time left. `earlier` more were done before.

    Args:
        announce: Whether to log a line at the start.
    """
    console = Console(stderr=True)
    if announce:
        log.info("%s: %d %s to do, %d done before.", title, total, unit, earlier)
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        f"{unit}, time left",
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=float("inf"),  # Poolers differ tenfold in cost: average them all.
        disable=not (console.is_terminal or console.is_jupyter),
    )
    start = logged = time.monotonic()
    with nullcontext() if progress.disable else progress:  # Older rich would print an empty line.
        task = progress.add_task(title, total=total)
        for done, item in enumerate(items, 1):
            progress.advance(task)
            if progress.disable and (now := time.monotonic()) - logged > _LOG_SECONDS:
                left = timedelta(seconds=round((now - start) / done * (total - done)))
                log.info("%s: %d of %d %s, %s left.", title, done, total, unit, left)
                logged = now
            yield item
