"""The rules. Each bars an open interval of time, and the first to leave none is the one cited.

A rule gets one request's standing, or a whole log's as columns. So it uses `&`, `|` and `pick`
on a standing, and keeps `if` for the terms.
"""

from calendar import monthrange
from collections.abc import Callable
from datetime import time, timedelta
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from recoup.domain.times import (
    FOREVER,
    NEVER,
    days,
    hours,
    local_date,
    local_instant,
    to_datetime,
    to_micros,
)
from recoup.policy_gate.history import NONE
from recoup.policy_gate.payment_state import PaymentState
from recoup.policy_gate.policy_schema import EffectivePolicy, Rail
from recoup.policy_gate.reasons import Reason
from recoup.policy_gate.vocabulary import BUCKET_INDEX, SOFT, Bucket

BlockedInterval: TypeAlias = tuple[Any, Any]
OPEN: BlockedInterval = (NEVER, NEVER)


class Rule(NamedTuple):
    """`binding` says whose it is: a network's or rail's always, when its limits are, or never."""

    id: str
    reason: Reason
    blocked: Callable[[PaymentState, EffectivePolicy], BlockedInterval]
    binding: Literal["always", "limit", "never"] = "never"
    action: Literal["stop", "hold"] = "stop"

    def name(self, effective: EffectivePolicy) -> str:
        return self.id.format(network=effective.network_name, method=effective.method)

    def binds(self, effective: EffectivePolicy) -> bool:
        return self.binding == "always" or (
            self.binding == "limit" and effective.limits_are_binding
        )


def pick(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, then, otherwise)
    return then if condition else otherwise


def always(condition: Any) -> BlockedInterval:
    return NEVER, pick(condition, FOREVER, NEVER)


def before(at: Any) -> BlockedInterval:
    return NEVER, at


def after(at: Any) -> BlockedInterval:
    return at, FOREVER


def gap_after(declines: Any, effective: EffectivePolicy) -> Any:
    """The least wait after an attempt, when the payment has been declined that many times."""
    schedule = effective.schedule
    usual, slow = hours(schedule.gap_hours), hours(max(schedule.gap_hours, schedule.slow_gap_hours))
    return pick(declines >= schedule.slow_from_decline, slow, usual)


def _is(s: PaymentState, bucket: Bucket) -> Any:
    return s.bucket == BUCKET_INDEX[bucket]


def _needs_customer(s: PaymentState, effective: EffectivePolicy) -> BlockedInterval:
    # A later success shows that the customer has done what was needed.
    return always(_is(s, Bucket.CUSTOMER_ACTION) & (s.manual == 0) & (s.succeeded_since == 0))


def _no_guidance(s: PaymentState, effective: EffectivePolicy) -> BlockedInterval:
    return always(_is(s, Bucket.UNRECOGNISED) | _is(s, Bucket.NEEDS_ADVICE))


def _provider_will_retry(s: PaymentState, effective: EffectivePolicy) -> BlockedInterval:
    slack = hours(effective.execution.provider_retry_slack_hours)
    return always(
        (s.provider_retry_at > NEVER) & (s.since_provider_notice < s.provider_retry_at - slack)
    )


def _gap(s: PaymentState, effective: EffectivePolicy) -> BlockedInterval:
    # New details are worth trying at once, so they get the usual gap and not the slow one.
    gap = gap_after(pick(s.just_updated, 0, s.declines), effective)
    return before(pick(s.manual, NEVER, s.last_at + gap))


def _on_rail(
    blocked: Callable[[PaymentState, EffectivePolicy, Rail], BlockedInterval],
) -> Callable[[PaymentState, EffectivePolicy], BlockedInterval]:
    return lambda s, effective: blocked(s, effective, effective.rail) if effective.rail else OPEN


def _each(function: Callable[[int], int], at: Any) -> Any:
    """Calendar arithmetic on a time or a column of them; "never" and "forever" stay as they are."""
    if isinstance(at, np.ndarray):
        return np.array([_each(function, one) for one in at.tolist()], np.int64)
    return function(at) if NEVER < at < FOREVER else at


def _midnight(at: Any, dates_later: int, zone: str) -> Any:
    later = timedelta(dates_later)
    return _each(lambda one: local_instant(local_date(one, zone) + later, time(), zone), at)


def _months_later(at: int, months: int) -> int:
    start = to_datetime(at)
    year, month = divmod(start.year * 12 + start.month - 1 + months, 12)
    day = min(start.day, monthrange(year, month + 1)[1])
    return to_micros(start.replace(year=year, month=month + 1, day=day))


def _rail_days(s: PaymentState, effective: EffectivePolicy, rail: Rail) -> BlockedInterval:
    return after(s.first_presented_at + days(rail.within_days)) if rail.within_days else OPEN


def _rail_months(s: PaymentState, effective: EffectivePolicy, rail: Rail) -> BlockedInterval:
    if not (months := rail.within_months):
        return OPEN
    return after(_each(lambda at: _months_later(at, months), s.first_presented_at))


def _rail_dates(s: PaymentState, effective: EffectivePolicy, rail: Rail) -> BlockedInterval:
    if rail.within_dates is None:
        return OPEN
    return after(_midnight(s.first_presented_at, rail.within_dates + 1, rail.timezone) - 1)


def _billing_period(s: PaymentState, effective: EffectivePolicy, rail: Rail) -> BlockedInterval:
    if not (rail.inside_billing_period and effective.billing_period_days):
        return OPEN
    return after(_midnight(s.first_presented_at, effective.billing_period_days, rail.timezone) - 1)


def _one_a_date(s: PaymentState, effective: EffectivePolicy, rail: Rail) -> BlockedInterval:
    return before(_midnight(s.last_presented_at, 1, rail.timezone)) if rail.one_a_date else OPEN


def _rail_wait(s: PaymentState, effective: EffectivePolicy, rail: Rail) -> BlockedInterval:
    return before(s.last_known_at + hours(rail.wait_hours)) if rail.wait_hours else OPEN


def _rail_gap(s: PaymentState, effective: EffectivePolicy, rail: Rail) -> BlockedInterval:
    return before(s.last_presented_at + hours(rail.gap_hours))


def _rail_retries(s: PaymentState, effective: EffectivePolicy, rail: Rail) -> BlockedInterval:
    return always(s.presented > effective.rail_retries)


def _rail_return(s: PaymentState, effective: EffectivePolicy, rail: Rail) -> BlockedInterval:
    return always((s.bucket >= len(SOFT)) & s.binding)


def _rail_manual(s: PaymentState, effective: EffectivePolicy, rail: Rail) -> BlockedInterval:
    return OPEN if rail.manual else always(s.manual)


NO_FAILURE = Rule(
    "payment.no_failure", Reason.NO_FAILURE, lambda s, t: always(s.first_failed_at == FOREVER)
)

# What ends a payment comes first, and then doubt: while money may have moved, nothing is final.
RULES = (
    Rule("payment.paid", Reason.PAID, lambda s, t: always(s.paid)),
    Rule("payment.closed", Reason.CLOSED, lambda s, t: always(s.closed)),
    Rule("payment.dunning_ended", Reason.DUNNING_ENDED, lambda s, t: after(s.dunning_ends_at)),
    Rule(
        "payment.pending", Reason.OUTCOME_UNKNOWN, lambda s, t: always(s.unresolved), action="hold"
    ),
    NO_FAILURE,
    Rule(
        "decline.never_retry",
        Reason.HARD_DECLINE,
        lambda s, t: always(s.block_is_binding),
        "always",
    ),
    Rule(
        "decline.hard",
        Reason.HARD_DECLINE,
        lambda s, t: always((s.block != NONE) & (s.block_is_binding == 0)),
    ),
    Rule("{method}.return_code", Reason.RETURN_NOT_RETRYABLE, _on_rail(_rail_return), "limit"),
    Rule("decline.customer_action", Reason.CUSTOMER_ACTION, _needs_customer),
    Rule(
        "decline.authentication",
        Reason.AUTHENTICATION,
        lambda s, t: always(_is(s, Bucket.AUTHENTICATION) & (s.manual == 0)),
    ),
    Rule(
        "decline.merchant_fix",
        Reason.MERCHANT_FIX,
        lambda s, t: always(_is(s, Bucket.MERCHANT_FIX)),
    ),
    Rule("decline.no_guidance", Reason.NO_GUIDANCE, _no_guidance),
    # A stop on the card that may have been charged must not send the debt to another card.
    Rule(
        "payment.may_have_charged",
        Reason.OUTCOME_UNKNOWN,
        lambda s, t: always(s.may_have_charged & (s.unresolved == 0)),
        action="hold",
    ),
    Rule("{method}.manual", Reason.MANUAL_NOT_OFFERED, _on_rail(_rail_manual), "limit"),
    Rule("payment.provider_retry", Reason.PROVIDER_WILL_RETRY, _provider_will_retry, action="hold"),
    Rule("{method}.max_retries", Reason.RAIL_LIMIT, _on_rail(_rail_retries), "limit"),
    Rule(
        "schedule.max_retries",
        Reason.BUDGET_SPENT,
        lambda s, t: always((s.retries >= t.schedule.max_retries) & (s.last != NONE)),
    ),
    Rule(
        "ceiling.max_attempts",
        Reason.CEILING_REACHED,
        lambda s, t: always(s.attempts >= t.ceiling.max_attempts),
    ),
    Rule(
        "schedule.window_days",
        Reason.WINDOW_CLOSED,
        lambda s, t: after(s.first_failed_at + days(t.schedule.window_days)),
    ),
    Rule(
        "ceiling.window_days",
        Reason.WINDOW_CLOSED,
        lambda s, t: after(s.first_failed_at + days(t.ceiling.window_days)),
    ),
    Rule("{method}.within_days", Reason.WINDOW_CLOSED, _on_rail(_rail_days), "limit"),
    Rule("{method}.within_months", Reason.WINDOW_CLOSED, _on_rail(_rail_months), "limit"),
    Rule("{method}.within_dates", Reason.WINDOW_CLOSED, _on_rail(_rail_dates), "limit"),
    Rule("{method}.billing_period", Reason.WINDOW_CLOSED, _on_rail(_billing_period), "limit"),
    Rule(
        "{network}.max_declines_30d",
        Reason.COUNTER_FULL,
        lambda s, t: (s.full_30d_from, s.full_30d_until),
        "limit",
    ),
    Rule(
        "{network}.max_declines_24h",
        Reason.COUNTER_FULL,
        lambda s, t: (s.full_24h_from, s.full_24h_until),
        "limit",
    ),
    Rule(
        "mastercard.advice_wait",
        Reason.ADVICE_WAIT,
        lambda s, t: before(s.binding_wait_until),
        "always",
    ),
    Rule(
        "decline.wait",
        Reason.ADVICE_WAIT,
        lambda s, t: before(pick(s.wait_until > s.binding_wait_until, s.wait_until, NEVER)),
    ),
    Rule("{method}.wait_hours", Reason.RAIL_TIMING, _on_rail(_rail_wait), "limit"),
    Rule("{method}.gap_hours", Reason.RAIL_TIMING, _on_rail(_rail_gap), "limit"),
    Rule("{method}.one_a_date", Reason.RAIL_TIMING, _on_rail(_one_a_date), "limit"),
    Rule("schedule.gap_hours", Reason.TOO_SOON, _gap),
)
