"""What the planner is told of each permit, besides its allowed times."""

from collections.abc import Sequence

import numpy as np

from recoup.domain.times import hours
from recoup.model.pad import MOST_STEPS
from recoup.numeric.arrays import Array
from recoup.policy_gate.gate import Permit

# `cost` is a retry's, as a share of a recovery's value. `gap` is kept between planned retries.
# Retries go on until the budget is spent or no time is left, so a plan that saves some must end
# after `closes_alone` if it is one retry long, and otherwise after `closes`.
BRIEF = np.dtype(
    [("cost", "f8")]
    + [(name, "i8") for name in ("retries", "gap", "closes_alone", "closes", "spans")]
)


def briefs_for(permits: Sequence[Permit], declines: Array) -> Array:
    """`declines` are the facts that the permits follow."""
    delays = (declines["known_at"] - declines["at"]).tolist()
    known_gaps: dict[object, list[int]] = {}
    briefs = []
    for permit, advised, delay in zip(permits, declines["wait"].tolist(), delays, strict=True):
        effective, retries = permit.effective, max(min(permit.retries_left, MOST_STEPS), 1)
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
        briefs.append((min(cost, 1e3), retries, gap, *closes, len(permit.intervals)))
    return np.array(briefs, BRIEF)
