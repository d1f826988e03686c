"""Transition probabilities of funds, issuer blocks and card loss between two attempts.

The funds process is defined by its marginal P(funds) at each time and a coupling between two times.
A customer who is short stays short until that marginal rises or the correlation decays.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from recoup.domain.times import DAY
from recoup.features.local_time import hour_of
from recoup.features.observations import APPROVED
from recoup.features.paydays import AGES
from recoup.model.pay_cycle.parameters import (
    BLOCK_DECAY,
    BLOCKED_SHARE,
    CURVE_ROWS,
    DAILY_DECORRELATION,
    DECORRELATION,
    FUNDINGS,
    LOSS_RATE_NEW,
    LOSS_RATE_OVERDUE,
    LOSS_RATE_PAID,
    MAX_BLOCK_DECAY,
    MAX_PAYDAY_DECORRELATION,
    NEW_CARD,
    PAY_POSTED,
    PAYDAY_DECORRELATION,
    SHAPES,
    PayCycleParams,
)
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float32, as_int, compiled_helper

# The constants are single precision, because one double would halve the SIMD width.
ZERO, HALF, ONE, SIXTH = map(as_float32, (0, 1 / 2, 1, 1 / 6))
_FUNDINGS = len(FUNDINGS)


class Transition(NamedTuple):
    """The transition probabilities over one wait that are the same for every customer type."""

    block_starts: float
    block_stays: float
    losses: tuple[float, float, float]


@compiled_helper
def payday_cells(
    params: PayCycleParams, cohort: int, local_time: int
) -> tuple[Array, Array, float]:
    """The `paydays` rows of a local time's day and the day before, and the fraction of the day."""
    day = min(max(local_time // DAY - params.first_day, 1), params.paydays.shape[1] - 1)
    market = cohort // _FUNDINGS
    return params.paydays[market, day], params.paydays[market, day - 1], local_time % DAY / DAY


@compiled_helper
def curve_rows(layout: Any, today: int, yesterday: int, part: float) -> tuple[int, int]:
    """The row of `funds_curves` after any pay due today is posted, and the row before that."""
    age = today % AGES
    unpaid = age if age else yesterday % AGES + 1
    return (
        layout["row"] + min(int((age + part) * layout["rows_a_day"]), CURVE_ROWS - 1),
        layout["row"] + min(int((unpaid + part) * layout["rows_a_day"]), CURVE_ROWS - 1),
    )


@compiled_helper
def fill_marginals(
    params: PayCycleParams,
    cohort: int,
    issuer_params: Array,
    calendars: Array,
    local_time: int,
    marginals: Array,
) -> None:
    """Write each type's P(funds) and cumulative decorrelation at `local_time` to `marginals`.

    Type `k` has the calendar `calendars[k // SHAPES]` and the shape `k % SHAPES`.
    """
    today, yesterday, part = payday_cells(params, cohort, local_time)
    days = local_time / DAY - params.first_day
    unposted = as_float32(1 - issuer_params[PAY_POSTED + hour_of(local_time)])
    per_payday = MAX_PAYDAY_DECORRELATION * issuer_params[PAYDAY_DECORRELATION]
    for index in range(len(calendars)):
        calendar = calendars[index]
        layout, cell = params.calendar_layout[calendar], today[calendar]
        paid, unpaid = curve_rows(layout, cell, yesterday[calendar], part)
        paydays = cell // AGES - unposted * (cell % AGES == 0)
        decorrelation = (
            issuer_params[DAILY_DECORRELATION + layout["pace"]] * days + per_payday * paydays
        )
        after, before = params.funds_curves[np.uint32(paid)], params.funds_curves[np.uint32(unpaid)]
        for shape in range(SHAPES):
            marginals[index * SHAPES + shape] = after[shape] + unposted * (
                before[shape] - after[shape]
            )
            marginals[DECORRELATION + index * SHAPES + shape] = decorrelation


@compiled_helper
def loss_rate_index(last: int) -> int:
    """The index of the first of the loss rates that apply after the answer `last`."""
    if last == NEW_CARD:
        return LOSS_RATE_NEW
    return LOSS_RATE_PAID if last == APPROVED else LOSS_RATE_OVERDUE


@compiled_helper
def transition_over(issuer_params: Array, wait: int, last: int) -> Transition:
    """The block and loss probabilities over a wait that follows the answer `last`."""
    days, rates = wait / DAY, loss_rate_index(last)
    correlation = math.exp(-MAX_BLOCK_DECAY * issuer_params[BLOCK_DECAY] * days)
    block_starts = issuer_params[BLOCKED_SHARE] * (1 - correlation)
    one, two, three = issuer_params[rates], issuer_params[rates + 1], issuer_params[rates + 2]
    scale = days / (1 + (one + two + three) * days)
    return Transition(
        block_starts, block_starts + correlation, (one * scale, two * scale, three * scale)
    )


@compiled_helper
def day_off(params: PayCycleParams, cohort: int, local_time: int) -> int:
    """0 on a working day in the cohort's market, 1 on a weekend, and 2 on a holiday."""
    return as_int(payday_cells(params, cohort, local_time)[0][-1])


@compiled_helper
def funds_correlation(decorrelation: float) -> float:
    """The weight of the comonotone coupling: exp(-decorrelation), by a cubic approximation."""
    decorrelation = max(decorrelation, ZERO)
    return ONE / (ONE + decorrelation * (ONE + decorrelation * (HALF + decorrelation * SIXTH)))


@compiled_helper
def funds_transition(before: float, after: float, correlation: float) -> tuple[float, float]:
    """P(funds later | funds) and P(funds later | short), given the marginals at both times.

    The joint distribution mixes the comonotone coupling, with weight `correlation`, and
    independence. Both marginals are preserved.
    """
    both = before * after + correlation * (min(before, after) - before * after)
    scale = ONE / (before * (ONE - before))
    return both * (ONE - before) * scale, (after - both) * before * scale


@compiled_helper
def block_transition(transition: Transition) -> tuple[float, float, float, float]:
    """P(stay unblocked), P(get blocked), P(unblock) and P(stay blocked), times P(not lost)."""
    alive = 1 - transition.losses[0] - transition.losses[1] - transition.losses[2]
    return (
        as_float32(alive * (1 - transition.block_starts)),
        as_float32(alive * transition.block_starts),
        as_float32(alive * (1 - transition.block_stays)),
        as_float32(alive * transition.block_stays),
    )
