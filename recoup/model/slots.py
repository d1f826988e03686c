"""Picks a bounded number of allowed times for the planner to choose among."""

from recoup.domain.times import HOUR, MINUTE
from recoup.features.local_time import hour_of, local
from recoup.model.habits import POSTED, REFUSES, WARY
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled_helper

MOST_CELLS, _SPARE_CELLS = 62, 8


@compiled_helper
def cell_hours(span: int, retries: int) -> int:
    """A day, unless that gives too many cells, or too few to place the retries in."""
    hours = span // HOUR + 1
    if hours > 24 * MOST_CELLS:
        return 24 * (hours // (24 * MOST_CELLS) + 1)
    for width in (24, 12, 6, 3):
        if hours >= width * (retries + _SPARE_CELLS):
            return width
    return hours // MOST_CELLS + 1


@compiled_helper
def pick_slots(
    spans: Array,
    between: tuple[int, int],
    width: int,
    closing: int,
    clock: Array,
    dials: Array,
    slots: Array,
    count: int,
) -> int:
    """Add the issuer's best allowed time in each cell of `width` local hours; return the count.

    Times after `closing` are a cell apart. Where it can, a time is whole hours after the last
    attempt, which spreads a merchant's retries over the hour as its billing does.
    """
    origin = -(-slots[0]["at"] // MINUTE) * MINUTE
    cell, best = -1, 0.0
    for span in range(len(spans)):
        low, high = max(spans[span, 0], between[0]), min(spans[span, 1], between[1])
        at = min(-(-low // MINUTE) * MINUTE, high)
        while low <= at <= high:
            here = local(clock, at)
            hour, own_cell = hour_of(here), 2 * (here // (width * HOUR)) + (at > closing)
            # Late enough for the day's pay to have arrived, and no later.
            merit = (1 + dials[POSTED + hour]) * (1 - 0.001 * hour)
            merit *= (1 - dials[REFUSES + hour]) * (1 - dials[WARY + hour])
            if own_cell > cell and count < len(slots):
                cell, best, count = own_cell, -1.0, count + 1
            if own_cell == cell and merit > best:
                slots[count - 1]["at"], best = at, merit
            at += HOUR - (at - origin) % HOUR
    return count
