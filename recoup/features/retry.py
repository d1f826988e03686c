"""The features of a retry at a given time, from the customer's own earlier attempts alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recoup.domain.money import currency_decimals
from recoup.domain.times import DAY, HOUR, NEVER, zone_of
from recoup.features.local_time import OFFSETS, day_in_month, hour_of, local, zone_index
from recoup.features.observations import APPROVED, FINAL
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled, compiled_helper
from recoup.numeric.parallel import map_chunks
from recoup.policy_gate.segments import PaymentProfile

# An "answer" is a place in ANSWERS. What is unknown is -1.
OF_PAYMENT = (
    "amount_usd",
    "declines",
    "first_answer",
    "last_answer",
    "earlier_approvals",
    "earlier_declines",
    "earlier_recoveries",
    "days_since_approval",
)
OF_TIME = (
    "hours_since_decline",
    "days_past_due",
    "local_hour",
    "weekday",
    "day_of_month",
    "days_to_month_end",
    "approvals_near_day_of_month",
    "declines_near_day_of_month",
    "approvals_near_day_of_fortnight",
    "declines_near_day_of_fortnight",
    "approvals_on_weekday",
    "declines_on_weekday",
)
FEATURES = OF_PAYMENT + OF_TIME
_TIME = len(OF_PAYMENT)
# Counts look this many attempts back, which bounds the work for one retry.
RECALL = 64
# A tally counts approvals and declines by day of the month, then by day of the fortnight.
_MONTH, _FORTNIGHT = 31, 14
TALLY_SHAPE = (2, _MONTH + _FORTNIGHT)
# A profile's row in OFFSETS, and the dollars in its minor unit.
LOCALE = np.dtype([("clock", "i8"), ("dollars", "f8")])


def locale_of(profile: PaymentProfile, usd_rates: Mapping[str, float]) -> tuple[int, float]:
    dollars = usd_rates.get(profile.currency, 0) / 10 ** currency_decimals(profile.currency)
    return zone_index(zone_of(profile.timezone, profile.country)), dollars


def retry_features(
    rows: Array,
    questions: Array,
    times: Array,
    profiles: Sequence[PaymentProfile],
    usd_rates: Mapping[str, float],
) -> Array:
    """One row of FEATURES for each question, about a retry at its time."""
    locales = np.array([locale_of(profile, usd_rates) for profile in profiles], LOCALE)
    table = np.empty((len(questions), len(FEATURES)), np.float32)

    def fill(part: slice) -> None:
        tally = np.empty(TALLY_SHAPE, np.float32)
        _fill(rows, questions[part], times[part], locales, OFFSETS, tally, table[part])

    map_chunks(fill, len(questions))
    return table


@compiled
def _fill(
    rows: Array,
    questions: Array,
    times: Array,
    locales: Array,
    offsets: Array,
    tally: Array,
    table: Array,
) -> None:
    for number in range(len(questions)):
        failure = rows[questions[number]["failure"]]
        locale = locales[failure["profile"]]
        clock = offsets[locale["clock"]]
        describe_payment(rows, questions[number], clock, locale["dollars"], tally, table[number])
        describe_time(failure, times[number], clock, tally, table[number])


@compiled_helper
def describe_payment(
    rows: Array, question: Any, clock: Array, dollars: float, tally: Array, out: Array
) -> None:
    """Write the features OF_PAYMENT, and the tally that `describe_time` reads."""
    failure = rows[question["failure"]]
    for column in range(_MONTH + _FORTNIGHT):
        tally[0, column] = tally[1, column] = 0
    declines = approvals = earlier_declines = recoveries = 0
    first_answer, approved_at = failure["answer"], NEVER
    for number in range(
        max(failure["first"], question["failure"] - RECALL), question["failure"] + 1
    ):
        row = rows[number]
        if row["known_at"] > question["known_by"]:
            continue
        if row["answer"] == APPROVED:
            approvals, approved_at = approvals + 1, row["at"]
            recoveries += row["at"] > row["opened_at"]
        elif row["payment"] == failure["payment"]:
            first_answer = first_answer if declines else row["answer"]
            declines += 1
        else:
            earlier_declines += 1
        if row["answer"] < FINAL:
            day, side = local(clock, row["at"]) // DAY, int(row["answer"] != APPROVED)
            tally[side, day_in_month(day)[0] - 1] += 1
            tally[side, _MONTH + day % _FORTNIGHT] += 1
    out[0] = failure["amount"] * dollars if dollars else -1
    out[1], out[2], out[3] = declines, first_answer, failure["answer"]
    out[4], out[5], out[6] = approvals, earlier_declines, recoveries
    out[7] = (failure["at"] - approved_at) / DAY if approvals else -1


@compiled_helper
def describe_time(failure: Any, at: int, clock: Array, tally: Array, out: Array) -> None:
    """Write the features OF_TIME."""
    here = local(clock, at)
    day = here // DAY
    date, days_left = day_in_month(day)
    out[_TIME] = (at - failure["at"]) / HOUR
    out[_TIME + 1] = (at - failure["opened_at"]) / DAY
    out[_TIME + 2], out[_TIME + 3] = hour_of(here), (day + 3) % 7
    out[_TIME + 4], out[_TIME + 5] = date, days_left
    for side in range(2):
        monthly = fortnightly = 0.0
        for shift in range(-1, 2):
            monthly += tally[side, (date - 1 + shift) % _MONTH]
            fortnightly += tally[side, _MONTH + (day + shift) % _FORTNIGHT]
        weekly = tally[side, _MONTH + day % 7] + tally[side, _MONTH + day % 7 + 7]
        out[_TIME + 6 + side], out[_TIME + 8 + side] = monthly, fortnightly
        out[_TIME + 10 + side] = weekly
