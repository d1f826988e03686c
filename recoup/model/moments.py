"""What the habits say of one moment, and of the wait between two."""

import math
from typing import Any, NamedTuple

import numpy as np

from recoup.domain.times import DAY
from recoup.features.local_time import hour_of
from recoup.features.observations import APPROVED
from recoup.features.paydays import AGES
from recoup.model.habits import (
    CURVE_ROWS,
    FASTEST_FADE,
    FUNDINGS,
    HOLD_FADES,
    HOLD_SHARE,
    LOST_NEW,
    LOST_OWING,
    LOST_PAID_UP,
    MOST_PAYDAY_WEAR,
    NEW,
    PAYDAY_WEAR,
    POSTED,
    SHAPES,
    WEAR,
    WEARS,
    Habits,
)
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float32, as_int, compiled_helper

_FUNDINGS = len(FUNDINGS)


class Passage(NamedTuple):
    """The chances, over one wait, that a hold begins or stays, and of each kind of loss."""

    begins: float
    stays: float
    losses: tuple[float, float, float]


@compiled_helper
def locate(habits: Habits, cohort: int, here: int) -> tuple[Array, Array, float]:
    """The payday cells of a local time's day and of the day before, and the part of the day."""
    day = min(max(here // DAY - habits.first_day, 1), habits.paydays.shape[1] - 1)
    market = cohort // _FUNDINGS
    return habits.paydays[market, day], habits.paydays[market, day - 1], here % DAY / DAY


@compiled_helper
def curve_rows(rhythm: Any, today: int, yesterday: int, part: float) -> tuple[int, int]:
    """The row of `curves` once any pay that is due today has arrived, and the row until then."""
    age = today % AGES
    unpaid = age if age else yesterday % AGES + 1
    return (
        rhythm["row"] + min(int((age + part) * rhythm["rows_a_day"]), CURVE_ROWS - 1),
        rhythm["row"] + min(int((unpaid + part) * rhythm["rows_a_day"]), CURVE_ROWS - 1),
    )


@compiled_helper
def fill_moment(
    habits: Habits, cohort: int, dials: Array, calendars: Array, here: int, moment: Array
) -> None:
    """Types are the shapes of each of `calendars` in turn."""
    today, yesterday, part = locate(habits, cohort, here)
    days, awaited = here / DAY - habits.first_day, as_float32(1 - dials[POSTED + hour_of(here)])
    a_payday = MOST_PAYDAY_WEAR * dials[PAYDAY_WEAR]
    for member in range(len(calendars)):
        calendar = calendars[member]
        rhythm, cell = habits.rhythms[calendar], today[calendar]
        paid, unpaid = curve_rows(rhythm, cell, yesterday[calendar], part)
        paydays = cell // AGES - awaited * (cell % AGES == 0)
        wear = dials[WEARS + rhythm["pace"]] * days + a_payday * paydays
        after, before = habits.curves[np.uint32(paid)], habits.curves[np.uint32(unpaid)]
        for shape in range(SHAPES):
            moment[member * SHAPES + shape] = after[shape] + awaited * (
                before[shape] - after[shape]
            )
            moment[WEAR + member * SHAPES + shape] = wear


@compiled_helper
def loss_rates(last: int) -> int:
    return LOST_NEW if last == NEW else LOST_PAID_UP if last == APPROVED else LOST_OWING  # type: ignore[no-any-return]


@compiled_helper
def passage(dials: Array, wait: int, last: int) -> Passage:
    days, rates = wait / DAY, loss_rates(last)
    kept = math.exp(-FASTEST_FADE * dials[HOLD_FADES] * days)
    begins = dials[HOLD_SHARE] * (1 - kept)
    one, two, three = dials[rates], dials[rates + 1], dials[rates + 2]
    scale = days / (1 + (one + two + three) * days)
    return Passage(begins, begins + kept, (one * scale, two * scale, three * scale))


@compiled_helper
def day_off(habits: Habits, cohort: int, here: int) -> int:
    return as_int(locate(habits, cohort, here)[0][-1])
