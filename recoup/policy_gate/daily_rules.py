"""Rules that bar the same hours every day: a rail's peaks, quiet hours and payment runs."""

from datetime import time, timedelta
from itertools import pairwise
from typing import NamedTuple

from recoup.domain.times import DAY, MINUTE, local_dates, local_instant
from recoup.policy_gate.policy_schema import EffectivePolicy, clock_range
from recoup.policy_gate.reasons import Reason


class DailyBlocks(NamedTuple):
    """One rule's open intervals, in order of their starts."""

    rule_id: str
    reason: Reason
    blocked: list[tuple[int, int]]
    binding: bool = False


def daily_blocks(
    effective: EffectivePolicy, start: int, end: int, manual: bool, exact: bool
) -> list[DailyBlocks]:
    """A retry is timed for the `exact` start of a run, and may be charged while the run lasts."""
    found, rail, runs = [], effective.rail, effective.runs
    if rail and rail.peak_hours:
        blocked = _ranges(rail.peak_hours, rail.timezone, start, end)
        rule_id = f"{effective.method}.peak_hours"
        found.append(
            DailyBlocks(rule_id, Reason.RAIL_TIMING, blocked, effective.limits_are_binding)
        )
    if runs.quiet_hours:
        blocked = _ranges(runs.quiet_hours, effective.zone, start, end)
        found.append(DailyBlocks("runs.quiet_hours", Reason.QUIET_HOURS, blocked))
    # A person who collects by hand is not waiting for the billing system's run.
    if runs.times and not manual:
        starts = sorted(
            local_instant(day, time.fromisoformat(clock), runs.timezone)
            for day in local_dates(start - DAY, end + DAY, runs.timezone)
            for clock in runs.times
        )
        length = 0 if exact else runs.minutes * MINUTE
        blocked = [(run + length, later) for run, later in pairwise(starts) if run + length < later]
        found.append(DailyBlocks("runs.times", Reason.OUTSIDE_RUNS, blocked))
    return found


def _ranges(ranges: tuple[str, ...], zone: str, start: int, end: int) -> list[tuple[int, int]]:
    """A range holds its start and not its end, and may pass midnight."""
    clocks = [clock_range(text) for text in ranges]
    return sorted(
        (
            local_instant(day, opens, zone) - 1,
            local_instant(day + timedelta(closes <= opens), closes, zone),
        )
        for day in local_dates(start - DAY, end, zone)
        for opens, closes in clocks
    )
