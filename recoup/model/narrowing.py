"""Cuts a belief down to a few calendars, so that planning costs the same for every customer."""

from typing import Any

from recoup.model.chain import GONE
from recoup.model.habits import LOSSES, SHAPES, TYPES, WEAR
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled_helper


@compiled_helper
def calendar_weights(mind: Any, weights: Array) -> float:
    """Write each of the mind's calendars' mass, and return their sum."""
    belief, alive = mind["belief"], 0.0
    for member in range(mind["count"]):
        weight = 0.0
        for k in range(member * SHAPES, (member + 1) * SHAPES):
            weight += belief[k] + belief[TYPES + k] + belief[2 * TYPES + k] + belief[3 * TYPES + k]
        weights[member], alive = weight, alive + weight
    return alive


@compiled_helper
def narrow(mind: Any, most: int, weights: Array, out: Any) -> None:
    """Write to `out` a mind of at most `most` calendars that stands for this one.

    Likely calendars are kept as they are. The rest are sampled at even steps of their mass, and
    each that is drawn takes a whole step's mass, so no kind of calendar is lost or inflated.
    """
    alive = calendar_weights(mind, weights)
    step = alive / most
    for _ in range(4):
        light, heavy = 0.0, 0
        for member in range(mind["count"]):
            light += weights[member] * (weights[member] < step)
            heavy += weights[member] >= step
        step = max(light / max(most - heavy, 1), alive * 0.004)
    count, passed = 0, step / 2
    for member in range(mind["count"]):
        weight = weights[member]
        passed += weight * (weight < step)
        if weight >= step or passed >= step:
            passed -= step * (weight < step)
            _copy_calendar(mind, member, max(step / weight, 1.0), out, count)
            count += 1
    for loss in range(LOSSES):
        out["belief"][GONE + loss] = mind["belief"][GONE + loss]
    out["count"], out["cohort"], out["last"] = count, mind["cohort"], mind["last"]
    out["mass"] = mind["mass"]


@compiled_helper
def _copy_calendar(mind: Any, member: int, scale: float, out: Any, place: int) -> None:
    out["calendars"][place] = mind["calendars"][member]
    for shape in range(SHAPES):
        source, target = member * SHAPES + shape, place * SHAPES + shape
        for start in range(0, GONE, TYPES):
            out["belief"][start + target] = mind["belief"][start + source] * scale
        out["moment"][target] = mind["moment"][source]
        out["moment"][WEAR + target] = mind["moment"][WEAR + source]
