"""Shares a batch's compiled work with a second core, which Python's own work cannot use."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

R = TypeVar("R")

# Below this many, handing work to another thread takes about as long as doing it.
_LEAST_SHARED = 4
_second = ThreadPoolExecutor(1, "halves")


def map_chunks(work: Callable[[slice], R], size: int) -> list[R]:
    """The results of the parts, in order. How it is split depends on the size alone."""
    if size < _LEAST_SHARED:
        return [work(slice(None))]
    later = _second.submit(work, second := slice(size // 2, None))
    first = work(slice(size // 2))
    # If the second thread is busy elsewhere, waiting for it would be slower.
    return [first, work(second) if later.cancel() else later.result()]
