"""Splits a batch of compiled work between two threads. Compiled code releases the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

R = TypeVar("R")

# For fewer items, handing work to another thread takes about as long as doing it.
_MIN_ITEMS_TO_SPLIT = 4
_executor = ThreadPoolExecutor(1, "map_chunks")


def map_chunks(work: Callable[[slice], R], size: int) -> list[R]:
    """Call `work` on consecutive slices of `size` items, and return the results in order."""
    if size < _MIN_ITEMS_TO_SPLIT:
        return [work(slice(None))]
    future = _executor.submit(work, second := slice(size // 2, None))
    first = work(slice(size // 2))
    # If the second thread is busy elsewhere, waiting for it would be slower.
    return [first, work(second) if future.cancel() else future.result()]
