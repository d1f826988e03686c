"""Keeps a worker at work until it is told to stop."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing

from recoup.domain.errors import LedgerUnavailableError
from recoup.serving.worker.worker import Worker

logger = logging.getLogger(__name__)


def run(
    worker: Worker, refresh: Callable[[], None], every: float | None, tell: Callable[[str], None]
) -> dict[str, int]:
    """One round if `every` is None. Counts the calls by result, and the retries last `left`."""
    calls, left = Counter[str](), 0
    with closing(worker):
        while True:
            try:
                refresh()
                counts = worker.work()
            except LedgerUnavailableError as error:
                if every is None:
                    raise
                logger.warning("%s", error)
            else:
                if +counts and +counts != Counter(left=left):
                    tell(in_words(counts))
                left = counts.pop("left", 0)
                calls += counts
            if every is None or worker.stopping.wait(every):
                return {**calls, "left": left}


def in_words(counts: Mapping[str, int]) -> str:
    made = ", ".join(f"{n:,} {name}" for name, n in sorted(counts.items()) if n and name != "left")
    left = counts.get("left", 0)
    waiting = f" {left:,} due retries have no sender that can take them now." if left else ""
    return f"Calls: {made or 'none'}.{waiting}"
