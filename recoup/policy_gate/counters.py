"""A card's rolling counts of declines, pending attempts and reserved retries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recoup.domain.times import DAY, FOREVER, NEVER
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled, compiled_helper
from recoup.policy_gate.history import NONE
from recoup.policy_gate.policy_schema import EffectivePolicy

# Twice the highest limit that a policy can set, so a hammered card costs bounded time.
_MOST_COUNTED = 2000


def count_declines(
    facts: Array,
    counted_before: Array,
    states: Array,
    effective: Sequence[EffectivePolicy],
    which: Array,
) -> None:
    """Fill in each standing's counters, under the limits of `terms[which[row]]`."""
    limits = np.array([_limits(one) for one in effective], np.int64).reshape(-1, 3)
    _count(facts, counted_before, states, limits, which, np.empty(_MOST_COUNTED, np.int64))


def _limits(effective: EffectivePolicy) -> tuple[int, int, int]:
    if effective.network is None:
        return 0, 0, 0
    network = effective.network
    return (
        effective.max_declines_24h or 0,
        network.max_declines_30d,
        network.customer_attempts_count,
    )


@compiled
def _count(
    facts: Array, counted_before: Array, states: Array, limits: Array, which: Array, times: Array
) -> None:
    for row in range(len(states)):
        s, limit = states[row], limits[which[row]]
        found = _recent(facts, counted_before, s, limit[2], times)
        s["used_24h"], s["full_24h_from"], s["full_24h_until"] = _fullness(
            times, found, s["now"], limit[0], DAY
        )
        s["used_30d"], s["full_30d_from"], s["full_30d_until"] = _fullness(
            times, found, s["now"], limit[1], 30 * DAY
        )


@compiled_helper
def _recent(facts: Array, counted_before: Array, s: Any, customers: int, times: Array) -> int:
    """Write the counted times of the last 30 days and after into `times`, latest first."""
    found, index = 0, s["last_counted"]
    while index != NONE and found < len(times) and facts[index]["at"] > s["now"] - 30 * DAY:
        if customers or not facts[index]["by_customer"]:
            times[found] = facts[index]["at"]
            found += 1
        index = counted_before[index]
    return found


@compiled_helper
def _fullness(times: Array, found: int, now: int, limit: int, window: int) -> tuple[int, int, int]:
    """Any `limit` entries within one window bar every time that could share a window with them."""
    used, start, end = 0, FOREVER, NEVER
    for oldest in range(found):
        if times[oldest] <= now - window:
            break
        used += 1
        newest = oldest - limit + 1
        if limit and newest >= 0 and times[newest] - times[oldest] < window:
            start, end = min(start, times[newest] - window), max(end, times[oldest] + window)
    return used, start, end
