"""The main reasons for a planned time, in plain words."""

from collections.abc import Iterator

import numpy as np

from recoup.domain.times import DAY, local_date
from recoup.features.paydays import AGES
from recoup.model.interface import Plan
from recoup.model.pay_cycle.parameters import FUNDINGS
from recoup.model.storage import Parts
from recoup.numeric.arrays import Array
from recoup.policy_gate.gate import Permit

_EPOCH_ORDINAL = 719_163
# Pay counts as fresh on its day and the two that follow.
_FRESH_DAYS = 3
_WORTH_SAYING = 0.2


def reasons_for(parts: Parts, cohort: int, permit: Permit, plan: Plan, weights: Array) -> list[str]:
    """`weights` are those of the customer's possible pay calendars."""
    return [
        *_payday(parts, cohort, permit, plan, weights / weights.sum()),
        *_causes(plan),
        _sequence(permit, plan),
    ]


def _payday(parts: Parts, cohort: int, permit: Permit, plan: Plan, shares: Array) -> Iterator[str]:
    day = local_date(plan.times[0], permit.effective.zone).toordinal() - _EPOCH_ORDINAL
    cells = parts.pay_cycle.paydays[cohort // len(FUNDINGS), day - parts.pay_cycle.first_day, :-1]
    ages, waited = cells % AGES, (plan.times[0] - permit.state.last_at) / DAY
    fresh = shares * ((ages < _FRESH_DAYS) & (ages <= waited))
    if fresh.sum() >= _WORTH_SAYING:
        likeliest = int(np.argmax(fresh))
        yield (
            f"There is a {fresh.sum():.0%} chance that the customer has just been paid by then, "
            f"going by their attempts and their market's. The likeliest such payday is "
            f"{parts.calendars[likeliest]}."
        )


def _causes(plan: Plan) -> Iterator[str]:
    hour, wait, short, held, lost, refused = (
        plan.features[name] or 0.0
        for name in (
            *("local_hour", "hours_since_decline"),
            *("chance_short", "chance_held", "chance_lost", "chance_refused"),
        )
    )
    if lost >= _WORTH_SAYING:
        yield f"There is a {lost:.0%} chance that this payment method will not work again."
    if short >= _WORTH_SAYING:
        yield f"There is a {short:.0%} chance that the customer is still short of funds then."
    if held >= _WORTH_SAYING:
        yield f"There is a {held:.0%} chance that the issuer is still holding charges then."
    if max(lost, short, held) < _WORTH_SAYING:
        yield "Whatever caused the decline has probably passed by then."
    waited = f"{wait:.0f} hours" if wait < 48 else f"{wait / 24:.0f} days"
    yield (
        f"In the hour from {hour:02.0f}:00 local time, {waited} after the decline, the issuer is "
        f"expected to refuse {refused:.0%} of good charges."
    )


def _sequence(permit: Permit, plan: Plan) -> str:
    recovery = 1 - np.prod(1 - np.array(plan.probabilities))
    planned, allowed = len(plan.times), permit.retries_left
    saved = "; more would cost more than they recover" if planned < allowed else ""
    return (
        f"The plan uses {planned} of the {allowed} retries left, with at most a {recovery:.0%} "
        f"chance of recovery in all{saved}."
    )
