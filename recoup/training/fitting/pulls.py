"""The chain rule, through each part of one step of the habits' model."""

from typing import Any

import numpy as np

from recoup.domain.times import DAY
from recoup.features.local_time import hour_of
from recoup.features.observations import FUNDS, ISSUER_DOWN
from recoup.features.paydays import AGES
from recoup.model import habits as h
from recoup.model.answers import Obstacles, answer_chances, hidden, hiding, if_short
from recoup.model.chain import (
    BROKE,
    BROKE_ON_HOLD,
    GONE,
    HALF,
    ON_HOLD,
    ONE,
    ZERO,
    Causes,
    funds_after,
    holds,
    memory,
)
from recoup.model.habits import SHAPES, WEAR
from recoup.model.moments import Passage, curve_rows, locate, loss_rates
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float32, as_float64, as_int, compiled_helper


@compiled_helper
def pull_moments(
    size: int,
    belief: Array,
    worth: Array,
    then: Array,
    now: Array,
    way: Passage,
    keep: Causes,
    pull_then: Array,
    pull_now: Array,
) -> tuple[float, float, float]:
    """Returns the slopes in a hold's beginning and staying, and the mass that was not lost."""
    stay_free, get_held, get_free, stay_held = holds(way)
    keep_clear, keep_short, keep_held = (
        as_float32(keep[0]),
        as_float32(keep[1]),
        as_float32(keep[2]),
    )
    begins = stays = alive = ZERO
    for k in range(size):
        was, will, wear = then[k], now[k], max(now[WEAR + k] - then[WEAR + k], ZERO)
        kept = memory(wear)
        still, newly = funds_after(was, will, kept)
        a, b = worth[k] * keep_clear, worth[BROKE + k] * keep_short
        c, d = worth[ON_HOLD + k] * keep_held, worth[BROKE_ON_HOLD + k] * keep_held
        free, held = belief[k] + belief[BROKE + k], belief[ON_HOLD + k] + belief[BROKE_ON_HOLD + k]
        funded = belief[k] * still + belief[BROKE + k] * newly
        stuck = belief[ON_HOLD + k] * still + belief[BROKE_ON_HOLD + k] * newly
        begins += funded * (c - a) + (free - funded) * (d - b)
        stays += stuck * (c - a) + (held - stuck) * (d - b)
        alive += free + held
        rise = (a - b) * stay_free + (c - d) * get_held
        held_rise = (a - b) * get_free + (c - d) * stay_held
        by_still = (belief[k] * rise + belief[ON_HOLD + k] * held_rise) / was
        by_newly = (belief[BROKE + k] * rise + belief[BROKE_ON_HOLD + k] * held_rise) / (ONE - was)
        by_both = by_still - by_newly
        # Equal chances come from one cell of the curves, so either side may take the slope.
        falls = kept if will < was else ZERO
        pull_now[k] += by_newly + by_both * (falls + (ONE - kept) * was)
        pull_then[k] = (
            by_newly * newly - by_still * still + by_both * (kept - falls + (ONE - kept) * will)
        )
        fading = kept * kept * (ONE + wear * (ONE + wear * HALF))
        by_wear = by_both * (min(was, will) - was * will) * fading
        pull_now[WEAR + k] -= by_wear
        pull_then[WEAR + k] = by_wear
    return begins * (stay_free + get_held), stays * (stay_free + get_held), alive


@compiled_helper
def pull_passage(
    dials: Array,
    wait: int,
    last: int,
    way: Passage,
    moves: tuple[float, float, float],
    shares: Causes,
    earlier: Array,
    out: Array,
) -> None:
    (begins, stays, alive), days, kept = moves, wait / DAY, way.stays - way.begins
    out[h.HOLD_SHARE] += (begins + stays) * (1 - kept)
    by_kept = stays - (begins + stays) * dials[h.HOLD_SHARE]
    out[h.HOLD_FADES] -= by_kept * kept * h.FASTEST_FADE * days
    survives = 1 - way.losses[0] - way.losses[1] - way.losses[2]
    mean = shares[h.CLEAR] + shares[h.SHORT] + shares[h.HELD]
    for loss in range(h.LOSSES):
        mean += way.losses[loss] * alive * earlier[GONE + loss]
    for loss in range(h.LOSSES):
        by_rate = (alive * earlier[GONE + loss] - mean) * days * survives
        out[loss_rates(last) + loss] += by_rate


@compiled_helper
def pull_mending(priors: Array, mind: Any, mends: float, worth: Array, out: Array) -> float:
    """Undo `mend` in the mind and in its `worth`, and return the slope in `mends`."""
    belief, cohort, lost, mended, slope = mind["belief"], mind["cohort"], 0.0, 0.0, 0.0
    for loss in range(h.LOSSES):
        belief[GONE + loss] /= 1 - mends
        lost += belief[GONE + loss]
    for k in range(mind["count"] * SHAPES):
        calendar, shape = mind["calendars"][k // SHAPES], k % SHAPES
        belief[k] -= mends * lost * priors[cohort, calendar, shape]
        mended += worth[k] * priors[cohort, calendar, shape]
        out[cohort, calendar, shape] += mends * lost * worth[k]
    for loss in range(h.LOSSES):
        slope += belief[GONE + loss] * (mended - worth[GONE + loss])
        worth[GONE + loss] += mends * (mended - worth[GONE + loss])
    return slope


@compiled_helper
def pull_curves(
    habits: h.Habits, mind: Any, dials: Array, here: int, pull: Array, curves: Array, out: Array
) -> None:
    """The reverse of `fill_moment`."""
    today, yesterday, part = locate(habits, mind["cohort"], here)
    posted = h.POSTED + hour_of(here)
    days, awaited = here / DAY - habits.first_day, 1 - dials[posted]
    for member in range(mind["count"]):
        calendar, by_wear = mind["calendars"][member], 0.0
        rhythm, cell = habits.rhythms[calendar], today[calendar]
        paid, unpaid = curve_rows(rhythm, cell, yesterday[calendar], part)
        for shape in range(SHAPES):
            by_wear += pull[WEAR + member * SHAPES + shape]
            curves[np.uint32(paid), shape] += pull[member * SHAPES + shape]
        out[h.WEARS + rhythm["pace"]] += by_wear * days
        paydays = cell // AGES - awaited * (cell % AGES == 0)
        out[h.PAYDAY_WEAR] += by_wear * h.MOST_PAYDAY_WEAR * paydays
        if cell % AGES == 0:
            out[posted] += by_wear * h.MOST_PAYDAY_WEAR * dials[h.PAYDAY_WEAR]
            for shape in range(SHAPES):
                slope = pull[member * SHAPES + shape]
                curves[paid, shape] -= slope * awaited
                curves[unpaid, shape] += slope * awaited
                out[posted] += slope * (habits.curves[paid, shape] - habits.curves[unpaid, shape])


@compiled_helper
def pull_answer(
    answers: Array, met: Obstacles, answer: int, shares: Causes, dials: Array, out: Array
) -> tuple[float, float]:
    """The reverse of `answer_chances`. `shares` are the causes' weights, given the whole run.

    Returns the slopes in the log of the chance of meeting no repeat, and no refusal.
    """
    chances, by_anew, by_passing = answer_chances(answers, met, as_int(answer)), 0.0, 0.0
    same, anew = answer == met.last, 1 - met.repeat
    for cause in range(h.REFUSED):
        if chances[cause] == 0:
            continue
        slope, own = shares[cause] / chances[cause], chances[cause] - same * met.repeat
        by_anew += slope * (own - same * anew)
        dials[h.DOWN] += slope * own / (met.down if answer >= ISSUER_DOWN else met.down - 1)
        if answer >= ISSUER_DOWN:
            continue
        slope *= anew * (1 - met.down)
        exposed = met.masks if cause == h.SHORT else 1.0 if cause < h.LOST else 0.0
        heard, usual = slope * (1 - met.refusal * exposed), as_float64(answers[cause, answer])
        out[cause, answer] += heard
        out[h.REFUSED, answer] += slope - heard
        if cause == h.SHORT:
            usual = if_short(answers, met, as_int(answer))
            out[cause, FUNDS] += heard * hidden(answer) * met.hides
            dials[hiding(met.last)] += heard * hidden(answer) * answers[cause, FUNDS]
            dials[h.MASKS] += slope * met.refusal * (answers[h.REFUSED, answer] - usual)
        by_passing += slope * exposed * (usual - answers[h.REFUSED, answer])
    return by_anew, by_passing * (1 - met.refusal)
