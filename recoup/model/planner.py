"""Chooses the sequence of retries with the most expected value.

The value of a sequence is exact under the belief. The search adds the best retry until none pays,
then takes each out in turn and puts it back where it does most good, then tunes the first's hour.
"""

from typing import Any

import numpy as np

from recoup.domain.times import HOUR
from recoup.model.belief import Known, recall
from recoup.model.chain import dot, fill, overlap, retreat, scaled, total
from recoup.model.narrowing import narrow
from recoup.model.pad import MOST_STEPS, Pad, Payer, attempt, prepare
from recoup.model.scorer import score, seat
from recoup.model.slots import MOST_CELLS, cell_hours, pick_slots
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_int, compiled, compiled_helper

# The planner weighs at most this many of a customer's possible pay calendars.
MOST_CALENDARS = 24
_SWEEPS = 3
# Gains below this share of the value are rounding, and chasing them would never end.
_NOISE = 1e-5
_NOWHERE = -1


@compiled
def plan_retries(
    known: Known,
    trees: Array,
    questions: Array,
    briefs: Array,
    spans: Array,
    pad: Pad,
    times: Array,
    rhythms: Array,
) -> None:
    """For each BRIEF, write the plan's `times`, and each calendar's weight in `rhythms`."""
    shared, mind, span = as_int(0), pad.minds[4], 0
    pad.minds[0]["last"] = -1
    for number in range(len(questions)):
        question, brief = questions[number], briefs[number]
        current, shared = recall(known, question, pad.minds, shared)
        narrow(pad.minds[current], as_int(MOST_CALENDARS), pad.weights, mind)
        for member in range(pad.minds[current]["count"]):
            rhythms[number, pad.minds[current]["calendars"][member]] = pad.weights[member]
        own_spans, span = spans[span : span + brief["spans"]], span + brief["spans"]
        for step in range(_plan(known, trees, question, brief, own_spans, mind, pad)):
            times[number, step] = pad.slots[pad.steps[step + 1]]["at"]


@compiled_helper
def _plan(
    known: Known, trees: Array, question: Any, brief: Any, spans: Array, mind: Any, pad: Pad
) -> int:
    """Leaves the plan's slots in `pad.steps`, after slot 0, and returns how many they are."""
    payer, slots = seat(known, question, mind, pad), pad.slots
    clock = known.offsets[known.settings[known.rows[question["failure"]]["profile"]]["clock"]]
    earliest, latest = spans[0, 0], spans[-1, 1]
    width, closes = cell_hours(latest - earliest, brief["retries"]), brief["closes"]
    coarse, whole = slots[: MOST_CELLS + 5], (earliest, latest - 1)
    count = pick_slots(spans, whole, width, closes, clock, payer.dials, coarse, as_int(1)) + 1
    slots[count - 1]["at"] = latest
    score(known, trees, question, mind, payer, pad, range(1, count))
    size, value = _search(payer, brief, pad, range(1, count))
    if size and width > 1:
        first, reach = pad.steps[1], (width // 2 + 2) * HOUR
        near = slots[first]["at"] - reach, slots[first]["at"] + reach
        end = pick_slots(spans, near, max(width // 8, 1), closes, clock, payer.dials, slots, count)
        score(known, trees, question, mind, payer, pad, range(count, end))
        _remove(pad.steps, size, as_int(1))
        _, tuned, slot = _best_addition(payer, brief, pad, size - 1, range(count, end))
        _insert(pad, size - 1, slot if tuned > value else first)
    return size


@compiled_helper
def _search(payer: Payer, brief: Any, pad: Pad, slots: range) -> tuple[int, float]:
    size, value, settled, place = as_int(0), -np.inf, 0, 0
    for _ in range((_SWEEPS + 1) * brief["retries"]):
        # Turn 0 tries one more retry, and each other turn tries to move or drop that step.
        place = 0 if place > size else place
        place += place == 0 and size == brief["retries"]
        old, others = pad.steps[place], size - (place > 0)
        if place:
            _remove(pad.steps, size, place)
        without, best, slot = _best_addition(payer, brief, pad, others, slots)
        better = max(without, best) > value + _NOISE
        if better:
            old, value = _NOWHERE if without >= best else slot, max(without, best)
        size = others
        if old > 0:
            _insert(pad, others, old)
            size += 1
        settled = 1 if better else settled + 1
        if not (better and place == 0):
            place += 1
        if settled > size + (size < brief["retries"]):
            break
    return size, value


@compiled_helper
def _best_addition(
    payer: Payer, brief: Any, pad: Pad, size: int, slots: range
) -> tuple[float, float, int]:
    """The value of the plan as it is, and with the best of `slots` added, and that slot."""
    steps, beliefs, cost = pad.steps, pad.beliefs, brief["cost"] / pad.slots[0]["boost"]
    _weigh(payer, pad, size, cost)
    once, twice = beliefs[MOST_STEPS + 1], beliefs[MOST_STEPS + 2]
    ends_at = payer.slots[steps[size]]["at"]
    best, chosen, place = -np.inf, _NOWHERE, 0
    for slot in slots:
        at = payer.slots[slot]["at"]
        while place < size and payer.slots[steps[place + 1]]["at"] <= at:
            place += 1
        if (
            (place > 0 and at - payer.slots[steps[place]]["at"] < brief["gap"])
            or (place < size and payer.slots[steps[place + 1]]["at"] - at < brief["gap"])
            or not _is_whole(brief, size + 1, max(at, ends_at) if size else at)
        ):
            continue
        value = pad.gained[place] + _gain(payer, beliefs[place], steps[place], slot, cost, once)
        if place < size:
            value += _gain(payer, once, slot, steps[place + 1], cost, twice)
            value += total(overlap(payer.size, twice, pad.worths[place + 1]))
        if value > best:
            best, chosen = value, slot
    return pad.gained[size] if size and _is_whole(brief, size, ends_at) else -np.inf, best, chosen


@compiled_helper
def _is_whole(brief: Any, size: int, ends_at: int) -> bool:
    closes = brief["closes_alone"] if size == 1 else brief["closes"]
    return bool(size == brief["retries"] or ends_at > closes)


@compiled_helper
def _gain(payer: Payer, belief: Array, before: int, slot: int, cost: float, out: Array) -> float:
    masses, retry = attempt(payer, belief, before, slot, out)
    return (dot(masses, retry.wins) - cost * total(masses)) * payer.slots[slot]["open"]  # type: ignore[no-any-return]


@compiled_helper
def _weigh(payer: Payer, pad: Pad, size: int, cost: float) -> None:
    """For each step: the belief and the gain once it has failed, and what the rest is worth."""
    steps, beliefs, worths = pad.steps, pad.beliefs, pad.worths
    for step in range(size):
        gain = _gain(payer, beliefs[step], steps[step], steps[step + 1], cost, beliefs[step + 1])
        pad.gained[step + 1] = pad.gained[step] + gain
    fill(payer.size, worths[size], 0.0)
    for step in range(size - 1, 0, -1):
        retry = prepare(payer, steps[step], steps[step + 1])
        then, now = payer.moments[steps[step]], payer.moments[steps[step + 1]]
        still_open = payer.slots[steps[step + 1]]["open"]
        gains = scaled(retry.wins, still_open, -cost * still_open)
        retreat(
            payer.size, worths[step + 1], then, now, retry.way, retry.goes_on, gains, worths[step]
        )


@compiled_helper
def _remove(steps: Array, size: int, place: int) -> None:
    for step in range(place, size):
        steps[step] = steps[step + 1]


@compiled_helper
def _insert(pad: Pad, size: int, slot: int) -> None:
    place = size
    while place and pad.slots[pad.steps[place]]["at"] > pad.slots[slot]["at"]:
        pad.steps[place + 1], place = pad.steps[place], place - 1
    pad.steps[place + 1] = slot
