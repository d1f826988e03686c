"""Exploration: a few retries at a random allowed time, so that the log can teach every time."""

from datetime import time
from itertools import pairwise
from typing import NamedTuple

from recoup.domain.times import HOUR, MINUTE, local_dates, local_instant
from recoup.policy_gate.gate import Permit
from recoup.policy_gate.intervals import Intervals
from recoup.scheduling.randomisation import uniform_hash

PART_HOURS = 6


class Explored(NamedTuple):
    """`propensity` is the chance of this day and part of day, given that the step explores."""

    at: int
    propensity: float


def explores(payment_id: str, permit: Permit) -> bool:
    """Each step draws for itself, and only the first of a payment's draws to win counts.

    That needs no memory of earlier decisions, and the same request gets the same answer.
    """
    share, step = permit.effective.exploration.share, permit.state.declines
    if not share or uniform_hash("explore", payment_id, step) >= share:
        return False
    return all(uniform_hash("explore", payment_id, earlier) >= share for earlier in range(1, step))


def explore(payment_id: str, permit: Permit) -> Explored:
    parts, step = _parts_of_days(permit), permit.state.declines
    intervals = parts[int(uniform_hash("part", payment_id, step) * len(parts))]
    low, high = intervals[int(uniform_hash("span", payment_id, step) * len(intervals))]
    minutes = int(uniform_hash("minute", payment_id, step) * ((high - low) // MINUTE + 1))
    return Explored(low + minutes * MINUTE, 1 / len(parts))


def _parts_of_days(permit: Permit) -> list[Intervals]:
    """The allowed times in each quarter of each of the customer's days that has any."""
    zone = permit.effective.zone
    starts = [
        local_instant(day, time(hour), zone)
        for day in local_dates(permit.earliest, permit.latest + 24 * HOUR, zone)
        for hour in range(0, 24, PART_HOURS)
    ]
    parts = (
        [
            (max(low, start), min(high, end - 1))
            for low, high in permit.intervals
            if low < end and high >= start
        ]
        for start, end in pairwise(starts)
    )
    return [part for part in parts if part]
