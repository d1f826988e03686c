"""Baselines written by hand."""

from recoup.scheduling.baseline import Baseline, RetrySchedule
from tests.support.records import at


def baseline(days=(1, 3, 5, 7), run=None, segments=()):
    schedule = RetrySchedule(days, run)
    return Baseline(
        schedule=schedule, segments=segments, payments=500, adherence=1, since=at(-99), until=at(0)
    )
