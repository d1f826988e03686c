"""Scores the times at which one payment could be retried: the habits' chance, then XGBoost's."""

import math
from typing import Any

from recoup.domain.times import DAY, NEVER
from recoup.features.local_time import local
from recoup.features.observations import FUNDS, GENERIC
from recoup.features.retry import describe_payment, describe_time
from recoup.model.belief import Known, recall
from recoup.model.chain import BELIEF, dot, total
from recoup.model.habits import CLEAR, FUNDINGS, HELD, MOMENT, SHAPES, SHORT
from recoup.model.moments import day_off, fill_moment
from recoup.model.pad import MARGIN, Pad, Payer, attempt
from recoup.model.trees import add_margins
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float32, as_int, compiled, compiled_helper

# The trees saw only next retries, so their say over later ones is kept within bounds.
_LEAST_BOOST, _MOST_BOOST = 0.5, 1.25
_FUNDINGS = len(FUNDINGS)


@compiled_helper
def seat(known: Known, question: Any, mind: Any, pad: Pad) -> Payer:
    """Put a mind on the pad as slot 0 and belief 0, with the payment's features."""
    failure, last = known.rows[question["failure"]], known.rows[mind["last"]]
    setting, size = known.settings[failure["profile"]], mind["count"] * SHAPES
    for k in range(BELIEF):
        pad.beliefs[0, k] = mind["belief"][k] * as_float32(1 / mind["mass"])
    for k in range(MOMENT):
        pad.moments[0, k] = mind["moment"][k]
    pad.slots[0]["at"] = last["at"]
    pad.slots[0]["answer"] = last["answer"]
    clock, issuer = known.offsets[setting["clock"]], setting["issuer"]
    describe_payment(known.rows, question, clock, setting["dollars"], pad.tally, pad.table[0])
    habits = known.habits
    return Payer(size, habits.dials[issuer], habits.answers[issuer], pad.slots, pad.moments)


@compiled_helper
def score(
    known: Known, trees: Array, question: Any, mind: Any, payer: Payer, pad: Pad, slots: range
) -> None:
    """Fill in the slots whose `at` is set, with their moments and features."""
    failure = known.rows[question["failure"]]
    clock = known.offsets[known.settings[failure["profile"]]["clock"]]
    calendars, cohort = mind["calendars"][: mind["count"]], mind["cohort"]
    expected = FUNDS if failure["answer"] == FUNDS else GENERIC
    for number in slots:
        slot, row = pad.slots[number], pad.table[number]
        here = local(clock, slot["at"])
        slot["here"], slot["answer"], slot["boost"] = here, expected, 1
        slot["day_off"] = day_off(known.habits, cohort, here)
        slot["open"] = math.exp(known.habits.closing_rate * (failure["at"] - slot["at"]) / DAY)
        fill_moment(known.habits, cohort, payer.dials, calendars, here, pad.moments[number])
        masses, retry = attempt(payer, pad.beliefs[0], as_int(0), number, pad.beliefs[1])
        whole = total(masses)
        chance = slot["chance"] = min(max(dot(masses, retry.wins) / whole, 1e-5), 1 - 1e-5)
        for column in range(MARGIN):
            row[column] = pad.table[0, column]
        describe_time(failure, slot["at"], clock, pad.tally, row)
        row[MARGIN] = pad.margins[number] = math.log(chance / (1 - chance))
        row[MARGIN + 1], row[MARGIN + 2] = masses[SHORT] / whole, masses[HELD] / whole
        row[MARGIN + 3] = 1 - (masses[CLEAR] + masses[SHORT] + masses[HELD]) / whole
        row[MARGIN + 4] = retry.refusal
        row[MARGIN + 5], row[MARGIN + 6] = cohort // _FUNDINGS, cohort % _FUNDINGS
        row[MARGIN + 7] = slot["day_off"]
    low, high = slots.start, slots.stop
    add_margins(trees, pad.table[low:high], pad.nodes, pad.margins[low:high])
    _boost(pad, slots)


@compiled_helper
def _boost(pad: Pad, slots: range) -> None:
    """What the trees say of all the slots alike is about the payer, and goes to slot 0.

    Spread over the slots, it would pass for luck that another retry could beat.
    """
    before = after = 0.0
    for number in slots:
        slot, chance = pad.slots[number], 1 / (1 + math.exp(-pad.margins[number]))
        before, after = before + slot["chance"], after + chance
        slot["boost"], slot["chance"] = chance / slot["chance"], chance
    if slots.start == 1:
        pad.slots[0]["boost"] = after / before
    for number in slots:
        relative = pad.slots[number]["boost"] / pad.slots[0]["boost"]
        pad.slots[number]["boost"] = min(max(relative, _LEAST_BOOST), _MOST_BOOST)


@compiled
def score_schedules(
    known: Known,
    trees: Array,
    questions: Array,
    times: Array,
    pad: Pad,
    table: Array,
    reached: Array,
    chances: Array,
) -> None:
    """For each question's row of `times`: the first's features, and the chances of every step."""
    shared = as_int(0)
    pad.minds[0]["last"] = -1
    for number in range(len(questions)):
        question, steps = questions[number], 0
        current, shared = recall(known, question, pad.minds, shared)
        payer = seat(known, question, pad.minds[current], pad)
        while steps < times.shape[1] and times[number, steps] != NEVER:
            pad.slots[steps + 1]["at"], steps = times[number, steps], steps + 1
        score(known, trees, question, pad.minds[current], payer, pad, range(1, steps + 1))
        for column in range(table.shape[1]):
            table[number, column] = pad.table[1, column]
        if steps:
            reached[number, 0], chances[number, 0] = pad.slots[1]["open"], pad.slots[1]["chance"]
        for step in range(steps if steps > 1 else 0):
            belief, out = pad.beliefs[step % 2], pad.beliefs[1 - step % 2]
            masses, retry = attempt(payer, belief, step, step + 1, out)
            if step:
                reached[number, step] = max(total(masses), 0.0) * pad.slots[step + 1]["open"]
                chance = pad.slots[0]["boost"] * dot(masses, retry.wins) / max(total(masses), 1e-9)
                chances[number, step] = min(max(chance, 0.0), 1.0)
