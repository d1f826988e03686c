"""Carries a belief about one customer from one attempt to the next, and values back again.

A belief has a mass for each type in each of four states, then one for each kind of loss. It is not
kept summing to one. Between two moments a type keeps its luck, or else draws anew: so a customer
who was short stays short until the chance of funds rises or the wear grows.
"""

from recoup.model.habits import LOSSES, LOST, SHAPES, TYPES, WEAR, Habits
from recoup.model.moments import Passage
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float32, as_float64, compiled_helper

# Where each state's masses start. Funds with no hold come first, at 0.
BROKE, ON_HOLD, BROKE_ON_HOLD, GONE = TYPES, 2 * TYPES, 3 * TYPES, 4 * TYPES
BELIEF = GONE + 16
# Single precision throughout, or the loops run at half the width.
ZERO, HALF, ONE, SIXTH = map(as_float32, (0, 1 / 2, 1, 1 / 6))
# Numbers much smaller than this are very slow on some processors.
_TINY = as_float32(1e-20)
Causes = tuple[float, ...]


@compiled_helper
def memory(wear: float) -> float:
    """About exp(-wear): the chance that a type's luck is kept."""
    wear = max(wear, ZERO)
    return ONE / (ONE + wear * (ONE + wear * (HALF + wear * SIXTH)))


@compiled_helper
def funds_after(before: float, after: float, kept: float) -> tuple[float, float]:
    """The chance of funds later for one who had them, and for one who was short."""
    both = before * after + kept * (min(before, after) - before * after)
    scale = ONE / (before * (ONE - before))
    return both * (ONE - before) * scale, (after - both) * before * scale


@compiled_helper
def holds(way: Passage) -> tuple[float, float, float, float]:
    """Free to free, free to held, held to free and held to held, for a card that is not lost."""
    alive = 1 - way.losses[0] - way.losses[1] - way.losses[2]
    return (
        as_float32(alive * (1 - way.begins)),
        as_float32(alive * way.begins),
        as_float32(alive * (1 - way.stays)),
        as_float32(alive * way.stays),
    )


@compiled_helper
def begin(habits: Habits, cohort: int, calendars: Array, belief: Array) -> int:
    """List the cohort's calendars, weigh their types by its prior, and return how many."""
    count = 0
    for calendar in range(habits.priors.shape[1]):
        if habits.priors[cohort, calendar, 0] > 0:
            calendars[count] = calendar
            for shape in range(SHAPES):
                belief[count * SHAPES + shape] = habits.priors[cohort, calendar, shape]
            count += 1
    for k in range(count * SHAPES):
        belief[BROKE + k] = belief[ON_HOLD + k] = belief[BROKE_ON_HOLD + k] = 0
    return count


@compiled_helper
def forget(size: int, belief: Array, moment: Array) -> None:
    """Keep what is believed of the type and nothing else, as at a moment long ago."""
    total = ZERO
    for k in range(size):
        belief[k] += belief[BROKE + k] + belief[ON_HOLD + k] + belief[BROKE_ON_HOLD + k]
        total += belief[k]
    for k in range(size):
        belief[k] /= total
        belief[BROKE + k] = belief[ON_HOLD + k] = belief[BROKE_ON_HOLD + k] = 0
        moment[k], moment[WEAR + k] = HALF, -1e4
    for loss in range(LOSSES):
        belief[GONE + loss] = 0


@compiled_helper
def advance(
    size: int, belief: Array, then: Array, now: Array, way: Passage, keep: Causes, out: Array
) -> Causes:
    """Returns each cause's mass at `now`. `out` gets the belief there, times its cause's `keep`."""
    stay_free, get_held, get_free, stay_held = holds(way)
    keep_clear, keep_short, keep_held = (
        as_float32(keep[0]),
        as_float32(keep[1]),
        as_float32(keep[2]),
    )
    clear = short = held = ZERO
    for k in range(size):
        still, newly = funds_after(then[k], now[k], memory(now[WEAR + k] - then[WEAR + k]))
        free = belief[k] * still + belief[BROKE + k] * newly
        broke = belief[k] + belief[BROKE + k] - free
        stuck = belief[ON_HOLD + k] * still + belief[BROKE_ON_HOLD + k] * newly
        both = belief[ON_HOLD + k] + belief[BROKE_ON_HOLD + k] - stuck
        a, b = free * stay_free + stuck * get_free, broke * stay_free + both * get_free
        c, d = free * get_held + stuck * stay_held, broke * get_held + both * stay_held
        clear, short, held = clear + a, short + b, held + c + d
        out[k], out[BROKE + k] = a * keep_clear + _TINY, b * keep_short + _TINY
        out[ON_HOLD + k], out[BROKE_ON_HOLD + k] = c * keep_held + _TINY, d * keep_held + _TINY
    alive = (clear + short + held) / (stay_free + get_held)
    lost = (
        belief[GONE] + alive * way.losses[0],
        belief[GONE + 1] + alive * way.losses[1],
        belief[GONE + 2] + alive * way.losses[2],
    )
    for loss in range(LOSSES):
        out[GONE + loss] = lost[loss] * keep[LOST + loss]
    return as_float64(clear), as_float64(short), as_float64(held), lost[0], lost[1], lost[2]


@compiled_helper
def retreat(
    size: int,
    worth: Array,
    then: Array,
    now: Array,
    way: Passage,
    keep: Causes,
    gain: Causes,
    out: Array,
) -> None:
    """The reverse of `advance`: what each state is worth at `then`, given the `worth` after `now`.

    Each cause also earns its `gain` at `now`.
    """
    stay_free, get_held, get_free, stay_held = holds(way)
    keep_clear, keep_short, keep_held = (
        as_float32(keep[0]),
        as_float32(keep[1]),
        as_float32(keep[2]),
    )
    gain_clear, gain_short, gain_held = (
        as_float32(gain[0]),
        as_float32(gain[1]),
        as_float32(gain[2]),
    )
    if_lost = ZERO
    for loss in range(LOSSES):
        out[GONE + loss] = worth[GONE + loss] * keep[LOST + loss] + gain[LOST + loss]
        if_lost += as_float32(way.losses[loss] * out[GONE + loss])
    for k in range(size):
        still, newly = funds_after(then[k], now[k], memory(now[WEAR + k] - then[WEAR + k]))
        a, b = worth[k] * keep_clear + gain_clear, worth[BROKE + k] * keep_short + gain_short
        c = worth[ON_HOLD + k] * keep_held + gain_held
        d = worth[BROKE_ON_HOLD + k] * keep_held + gain_held
        broke, both = b * stay_free + d * get_held, b * get_free + d * stay_held
        rise = a * stay_free + c * get_held - broke
        held_rise = a * get_free + c * stay_held - both
        out[k], out[BROKE + k] = broke + still * rise + if_lost, broke + newly * rise + if_lost
        out[ON_HOLD + k] = both + still * held_rise + if_lost
        out[BROKE_ON_HOLD + k] = both + newly * held_rise + if_lost


@compiled_helper
def overlap(size: int, belief: Array, worth: Array) -> Causes:
    """Mass times worth, summed for each cause."""
    clear = short = held = ZERO
    for k in range(size):
        clear += belief[k] * worth[k]
        short += belief[BROKE + k] * worth[BROKE + k]
        held += belief[ON_HOLD + k] * worth[ON_HOLD + k]
        held += belief[BROKE_ON_HOLD + k] * worth[BROKE_ON_HOLD + k]
    return (
        as_float64(clear),
        as_float64(short),
        as_float64(held),
        as_float64(belief[GONE] * worth[GONE]),
        as_float64(belief[GONE + 1] * worth[GONE + 1]),
        as_float64(belief[GONE + 2] * worth[GONE + 2]),
    )


@compiled_helper
def fill(size: int, worth: Array, value: float) -> None:
    for k in range(size):
        worth[k] = worth[BROKE + k] = worth[ON_HOLD + k] = worth[BROKE_ON_HOLD + k] = value
    for loss in range(LOSSES):
        worth[GONE + loss] = value


@compiled_helper
def total(causes: Causes) -> float:
    return causes[0] + causes[1] + causes[2] + causes[3] + causes[4] + causes[5]


@compiled_helper
def dot(x: Causes, y: Causes) -> float:
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3] + x[4] * y[4] + x[5] * y[5]


@compiled_helper
def scaled(x: Causes, times: float, plus: float) -> Causes:
    return (
        x[0] * times + plus,
        x[1] * times + plus,
        x[2] * times + plus,
        x[3] * times + plus,
        x[4] * times + plus,
        x[5] * times + plus,
    )
