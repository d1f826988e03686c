"""The chance of each answer to an attempt, under each cause."""

from typing import NamedTuple

from recoup.domain.times import DAY, HOUR
from recoup.features.local_time import hour_of
from recoup.features.observations import APPROVED, FUNDS, GENERIC, ISSUER_DOWN, NOT_SENT
from recoup.model.habits import (
    CLEAR,
    DAYS_OFF,
    DOWN,
    GAP_HOURS,
    GAPS,
    HELD,
    HIDES,
    HURRIED,
    LOST,
    MASKS,
    REFUSED,
    REFUSES,
    REPEATS,
    SEQUELS,
    SHORT,
    WARY,
)
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled_helper


class Obstacles(NamedTuple):
    """What may settle an answer before its cause is reached, in turn.

    The `last` answer repeats, the issuer is down, or it refuses. The ranges are the dials that
    were met.
    """

    last: int
    repeat: float
    down: float
    refusal: float
    masks: float
    hides: float
    repeats: range
    hurried: range
    hours: range
    days_off: range


@compiled_helper
def obstacles(dials: Array, here: int, off: int, wait: int, last: int) -> Obstacles:
    """For an attempt at local time `here`, whose `day_off` is `off`."""
    gap, watched = 0, APPROVED < last < NOT_SENT
    for edge in GAP_HOURS:
        gap += wait >= edge * HOUR
    if wait <= here % DAY or wait < 3 * HOUR:
        sequel = min(gap, 2)
    else:
        sequel = 3 + (wait >= 12 * HOUR) + (wait >= DAY) + (wait >= 3 * DAY)
    ladder = REPEATS + (last - 1) * SEQUELS
    repeats = range(ladder + (sequel if last > APPROVED else SEQUELS), ladder + SEQUELS)
    hurried = range(HURRIED + (gap if watched else GAPS), HURRIED + GAPS)
    hours = range(REFUSES + hour_of(here), DAYS_OFF if watched else WARY, 24)
    days_off = range(DAYS_OFF, DAYS_OFF + off * watched)
    refusal = 1 - _passes(dials, hurried) * _passes(dials, hours) * _passes(dials, days_off)
    repeat, down = 1 - _passes(dials, repeats), dials[DOWN] * 1.0
    masks, hides = dials[MASKS] * 1.0, dials[hiding(last)] * 1.0
    return Obstacles(last, repeat, down, refusal, masks, hides, repeats, hurried, hours, days_off)


@compiled_helper
def _passes(dials: Array, rungs: range) -> float:
    chance = 1.0
    for rung in rungs:
        chance *= 1 - dials[rung]
    return chance


@compiled_helper
def hiding(last: int) -> int:
    return HIDES + (last if APPROVED <= last <= GENERIC else APPROVED)  # type: ignore[no-any-return]


@compiled_helper
def hidden(answer: int) -> int:
    """Whether hiding takes from this answer or adds to it."""
    return int(answer == GENERIC) - int(answer == FUNDS)


@compiled_helper
def if_short(answers: Array, met: Obstacles, answer: int) -> float:
    return answers[SHORT, answer] + hidden(answer) * met.hides * answers[SHORT, FUNDS]  # type: ignore[no-any-return]


@compiled_helper
def answer_chances(answers: Array, met: Obstacles, answer: int) -> tuple[float, ...]:
    """The chance of this answer under each cause."""
    repeat = met.repeat * (answer == met.last)
    if answer >= ISSUER_DOWN:
        down = repeat + (1 - met.repeat) * met.down
        return down, down, down, down, down, down
    up, refused = (1 - met.repeat) * (1 - met.down), answers[REFUSED, answer]
    clear, short, held = (
        answers[CLEAR, answer],
        if_short(answers, met, answer),
        answers[HELD, answer],
    )
    return (
        repeat + up * (clear + met.refusal * (refused - clear)),
        repeat + up * (short + met.refusal * met.masks * (refused - short)),
        repeat + up * (held + met.refusal * (refused - held)),
        repeat + up * answers[LOST, answer],
        repeat + up * answers[LOST + 1, answer],
        repeat + up * answers[LOST + 2, answer],
    )
