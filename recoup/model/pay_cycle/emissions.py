"""Emission probabilities: how likely each answer to an attempt is under each hidden cause."""

from typing import NamedTuple

from recoup.domain.times import DAY, HOUR
from recoup.features.local_time import hour_of
from recoup.features.observations import APPROVED, FUNDS, GENERIC, ISSUER_DOWN, NOT_SENT
from recoup.model.pay_cycle.parameters import (
    BLOCKED,
    CLEAR,
    DAY_OFF_RISK,
    FUNDS_AS_GENERIC,
    LOST,
    OUTAGE,
    REPEAT_BUCKETS,
    REPEAT_DECLINE,
    RETRY_RISK_BY_HOUR,
    RISK_BY_HOUR,
    RISK_DECLINED,
    RISK_WHEN_SHORT,
    SHORT,
    SHORT_WAIT_RISK,
    WAIT_BUCKETS,
    WAIT_HOURS,
)
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled_helper


class EmissionTerms(NamedTuple):
    """Probabilities of the events that can decide an answer, whatever the hidden state.

    They apply in order: the `last` answer repeats, the issuer has an outage, or it declines for
    risk. The ranges index the issuer parameters behind `repeat` and `risk`, for the gradient.
    """

    last: int
    repeat: float
    outage: float
    risk: float
    risk_when_short: float
    as_generic: float
    repeats: range
    short_waits: range
    hours: range
    days_off: range


@compiled_helper
def emission_terms(
    issuer_params: Array, local_time: int, off: int, wait: int, last: int
) -> EmissionTerms:
    """The terms for an attempt made `wait` after the answer `last`. `off` is from `day_off`."""
    bucket, is_retry = 0, APPROVED < last < NOT_SENT
    for edge in WAIT_HOURS:
        bucket += wait >= edge * HOUR
    if wait <= local_time % DAY or wait < 3 * HOUR:
        repeat_bucket = min(bucket, 2)
    else:
        repeat_bucket = 3 + (wait >= 12 * HOUR) + (wait >= DAY) + (wait >= 3 * DAY)
    first_repeat = REPEAT_DECLINE + (last - 1) * REPEAT_BUCKETS
    repeats = range(
        first_repeat + (repeat_bucket if last > APPROVED else REPEAT_BUCKETS),
        first_repeat + REPEAT_BUCKETS,
    )
    short_waits = range(
        SHORT_WAIT_RISK + (bucket if is_retry else WAIT_BUCKETS), SHORT_WAIT_RISK + WAIT_BUCKETS
    )
    hours = range(
        RISK_BY_HOUR + hour_of(local_time), DAY_OFF_RISK if is_retry else RETRY_RISK_BY_HOUR, 24
    )
    days_off = range(DAY_OFF_RISK, DAY_OFF_RISK + off * is_retry)
    no_risk = _none_occurs(issuer_params, short_waits) * _none_occurs(issuer_params, hours)
    risk = 1 - no_risk * _none_occurs(issuer_params, days_off)
    repeat, outage = 1 - _none_occurs(issuer_params, repeats), issuer_params[OUTAGE] * 1.0
    risk_when_short = issuer_params[RISK_WHEN_SHORT] * 1.0
    as_generic = issuer_params[as_generic_index(last)] * 1.0
    return EmissionTerms(
        last,
        repeat,
        outage,
        risk,
        risk_when_short,
        as_generic,
        repeats,
        short_waits,
        hours,
        days_off,
    )


@compiled_helper
def _none_occurs(issuer_params: Array, indices: range) -> float:
    """The probability that none of the independent events at `indices` occurs."""
    probability = 1.0
    for index in indices:
        probability *= 1 - issuer_params[index]
    return probability


@compiled_helper
def as_generic_index(last: int) -> int:
    """The index of the FUNDS_AS_GENERIC parameter that applies after the answer `last`."""
    return FUNDS_AS_GENERIC + (last if APPROVED <= last <= GENERIC else APPROVED)


@compiled_helper
def as_generic_sign(answer: int) -> int:
    """The sign of the change in this answer's probability when FUNDS is reported as GENERIC."""
    return int(answer == GENERIC) - int(answer == FUNDS)


@compiled_helper
def short_emission(emissions: Array, terms: EmissionTerms, answer: int) -> float:
    """P(answer | SHORT), given no repeat, outage or risk decline."""
    moved = as_generic_sign(answer) * terms.as_generic * emissions[SHORT, FUNDS]
    return emissions[SHORT, answer] + moved  # type: ignore[no-any-return]


@compiled_helper
def emission_probabilities(
    emissions: Array, terms: EmissionTerms, answer: int
) -> tuple[float, ...]:
    """P(answer | cause) for each cause."""
    repeat = terms.repeat * (answer == terms.last)
    if answer >= ISSUER_DOWN:
        outage = repeat + (1 - terms.repeat) * terms.outage
        return outage, outage, outage, outage, outage, outage
    up, if_risk = (1 - terms.repeat) * (1 - terms.outage), emissions[RISK_DECLINED, answer]
    clear = emissions[CLEAR, answer]
    short = short_emission(emissions, terms, answer)
    blocked = emissions[BLOCKED, answer]
    return (
        repeat + up * (clear + terms.risk * (if_risk - clear)),
        repeat + up * (short + terms.risk * terms.risk_when_short * (if_risk - short)),
        repeat + up * (blocked + terms.risk * (if_risk - blocked)),
        repeat + up * emissions[LOST, answer],
        repeat + up * emissions[LOST + 1, answer],
        repeat + up * emissions[LOST + 2, answer],
    )
