"""Shares a batch's compiled work with a second core, which Python's own work cannot use."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

# Below this many, handing work to another thread takes about as long as doing it.
_LEAST_SHARED = 4
_second = ThreadPoolExecutor(1, "halves")


def in_halves(work: Callable[[slice], None], size: int) -> None:
    if size < _LEAST_SHARED:
        return work(slice(None))
    later = _second.submit(work, slice(size // 2, None))
    work(slice(size // 2))
    # If the second thread is busy elsewhere, waiting for it would be slower.
    return work(slice(size // 2, None)) if later.cancel() else later.result()
