"""Working ahead of a loop in threads, with a bound on what is held in memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def prefetch(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int = 1
) -> Generator[tuple[_Item, Future[_Result]], None, None]:
    """Yield each item with the future of `work(item)`, in order, `threads` items ahead of the loop.

    Closing the generator cancels the work that has not begun, and waits for the rest.
    """
    pool = ThreadPoolExecutor(threads)
    waiting: deque[tuple[_Item, Future[_Result]]] = deque()
    try:
        for item in items:
            waiting.append((item, pool.submit(work, item)))
            if len(waiting) > threads:
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()
    finally:
        for _, future in waiting:
            future.cancel()
        pool.shutdown()
