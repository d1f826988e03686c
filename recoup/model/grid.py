"""What a permit allows a plan to do, and the grid of candidate times that a planner searches."""

from collections.abc import Sequence

import numpy as np

from recoup.domain.times import HOUR, MINUTE, hours
from recoup.features.local_time import hour_of, local
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled
from recoup.policy_gate.gate import Permit

MAX_STEPS = 20
# `cost` is a retry's cost as a share of a recovery's value, `gap` the minimum time between planned
# retries, and `spans` the number of allowed intervals. Retrying continues until no retry or no time
# is left, so a plan with fewer than `retries` must end after `closes`, or after `closes_alone` if
# it has one retry.
PLAN_CONSTRAINTS = np.dtype(
    [("cost", "f8")]
    + [(name, "i8") for name in ("retries", "gap", "closes_alone", "closes", "spans")]
)


def plan_constraints(permits: Sequence[Permit], declines: Array) -> Array:
    """A row of PLAN_CONSTRAINTS for each permit. `declines` are the facts that they follow."""
    delays = (declines["known_at"] - declines["at"]).tolist()
    known_gaps: dict[object, list[int]] = {}
    constraints = []
    for permit, advised, delay in zip(permits, declines["wait"].tolist(), delays, strict=True):
        effective, retries = permit.effective, max(min(permit.retries_left, MAX_STEPS), 1)
        cost = effective.retry_cost_minor / max(
            effective.value_minor(permit.state.amount_due), 1e-9
        )
        kind = effective, permit.state.declines, retries
        if kind not in known_gaps:
            known_gaps[kind] = [permit.gap_after(step) for step in (max(retries - 2, 0), 0, 1)]
        # An issuer that asked for a wait, or a bank that took days to answer, will do so again.
        slow = max(advised, delay + (hours(effective.rail.wait_hours) if effective.rail else 0))
        gap, first_gap, second_gap = (max(gap, slow) for gap in known_gaps[kind])
        closes = permit.latest - first_gap, permit.latest - second_gap
        constraints.append((min(cost, 1e3), retries, gap, *closes, len(permit.intervals)))
    return np.array(constraints, PLAN_CONSTRAINTS)


@compiled
def pick_times(
    spans: Array,
    between: tuple[int, int],
    width: int,
    closing: int,
    last_attempt: int,
    zone_offsets: Array,
    hour_quality: Array,
    times: Array,
) -> int:
    """Write the best allowed time in each cell of `width` local hours. Returns how many there are.

    Times after `closing` form separate cells. Where possible a time is a whole number of hours
    after the last attempt, which spreads a merchant's retries over the hour as its billing is.
    """
    origin = -(-last_attempt // MINUTE) * MINUTE
    cell, best, count = -1, 0.0, 0
    for span in range(len(spans)):
        low, high = max(spans[span, 0], between[0]), min(spans[span, 1], between[1])
        at = min(-(-low // MINUTE) * MINUTE, high)
        while low <= at <= high:
            local_time = local(zone_offsets, at)
            own_cell = 2 * (local_time // (width * HOUR)) + (at > closing)
            quality = hour_quality[hour_of(local_time)]
            if own_cell > cell and count < len(times):
                cell, best, count = own_cell, -1.0, count + 1
            if own_cell == cell and quality > best:
                times[count - 1], best = at, quality
            at += HOUR - (at - origin) % HOUR
    return count
