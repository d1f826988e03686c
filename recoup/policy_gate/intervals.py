"""Sets of allowed times, as closed intervals in order."""

from collections.abc import Iterable
from typing import TypeAlias

Intervals: TypeAlias = list[tuple[int, int]]


def without(intervals: Intervals, blocked: Iterable[tuple[int, int]]) -> Intervals:
    """What is left after removing open intervals that are in order of their starts."""
    kept: Intervals = []
    waiting = intervals[::-1]
    for start, end in blocked:
        while waiting and waiting[-1][0] < end:
            low, high = waiting.pop()
            if low <= start:
                kept.append((low, min(high, start)))
            if high >= end:
                waiting.append((end, high))
    return kept + waiting[::-1]


def contains(intervals: Intervals, at: int) -> bool:
    return any(low <= at <= high for low, high in intervals)


def next_from(intervals: Intervals, at: int) -> int | None:
    """The first allowed time that is not before `at`."""
    return next((max(low, at) for low, high in intervals if high >= at), None)
