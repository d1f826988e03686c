"""The features of a retry at a given time, computed from the customer's own earlier attempts."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Annotated, Any, NamedTuple, get_type_hints

import numpy as np

from recoup.domain.money import currency_decimals
from recoup.domain.times import DAY, HOUR, NEVER, zone_of
from recoup.features.local_time import OFFSETS, day_in_month, hour_of, local, zone_index
from recoup.features.observations import APPROVED, FINAL
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled, compiled_helper
from recoup.numeric.parallel import map_chunks
from recoup.policy_gate.segments import PaymentProfile


class FeatureType(Enum):
    """How a feature appears in the dataset. The model gets every feature as a float."""

    COUNT = auto()
    MEASURE = auto()
    # The value is never negative, except that it is MISSING where it is unknown.
    OPTIONAL_MEASURE = auto()
    # The value is an index into OUTCOMES.
    ANSWER = auto()


MISSING = -1


class FeatureColumns(NamedTuple):
    """The features, in the order of their columns. docs/timing.md describes them."""

    # Written by `describe_payment`.
    amount_usd: Annotated[int, FeatureType.OPTIONAL_MEASURE]
    declines: Annotated[int, FeatureType.COUNT]
    first_answer: Annotated[int, FeatureType.ANSWER]
    last_answer: Annotated[int, FeatureType.ANSWER]
    earlier_approvals: Annotated[int, FeatureType.COUNT]
    earlier_declines: Annotated[int, FeatureType.COUNT]
    earlier_recoveries: Annotated[int, FeatureType.COUNT]
    days_since_approval: Annotated[int, FeatureType.OPTIONAL_MEASURE]
    # Written by `describe_time`.
    hours_since_decline: Annotated[int, FeatureType.MEASURE]
    days_past_due: Annotated[int, FeatureType.MEASURE]
    local_hour: Annotated[int, FeatureType.COUNT]
    weekday: Annotated[int, FeatureType.COUNT]
    day_of_month: Annotated[int, FeatureType.COUNT]
    days_to_month_end: Annotated[int, FeatureType.COUNT]
    approvals_near_day_of_month: Annotated[int, FeatureType.COUNT]
    declines_near_day_of_month: Annotated[int, FeatureType.COUNT]
    approvals_near_day_of_fortnight: Annotated[int, FeatureType.COUNT]
    declines_near_day_of_fortnight: Annotated[int, FeatureType.COUNT]
    approvals_on_weekday: Annotated[int, FeatureType.COUNT]
    declines_on_weekday: Annotated[int, FeatureType.COUNT]


FEATURES: tuple[str, ...] = FeatureColumns._fields
FEATURE_TYPES: dict[str, FeatureType] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(FeatureColumns, include_extras=True).items()
}
_COLUMN = FeatureColumns._make(range(len(FEATURES)))

# Counts look this many attempts back, which bounds the work for one retry.
_LOOKBACK_ATTEMPTS = 64
# A tally has a row for approvals and one for declines. Its columns are the days of the month,
# followed by the days of the fortnight.
_MONTH, _FORTNIGHT = 31, 14
_APPROVALS, _DECLINES = 0, 1
TALLY_SHAPE = (2, _MONTH + _FORTNIGHT)
# A profile's row in OFFSETS, and its exchange rate, which is 0 if unknown.
LOCALE = np.dtype([("zone", "i8"), ("usd_per_minor_unit", "f8")])


def locale_of(profile: PaymentProfile, usd_rates: Mapping[str, float]) -> tuple[int, float]:
    usd_per_minor_unit = usd_rates.get(profile.currency, 0) / 10 ** currency_decimals(
        profile.currency
    )
    return zone_index(zone_of(profile.timezone, profile.country)), usd_per_minor_unit


def retry_features(
    rows: Array,
    queries: Array,
    times: Array,
    profiles: Sequence[PaymentProfile],
    usd_rates: Mapping[str, float],
) -> Array:
    """A row of FEATURES for each query, for a retry at the corresponding entry of `times`."""
    locales = np.array([locale_of(profile, usd_rates) for profile in profiles], LOCALE)
    table = np.empty((len(queries), len(FEATURES)), np.float32)

    def fill(part: slice) -> None:
        tally = np.empty(TALLY_SHAPE, np.float32)
        _fill(rows, queries[part], times[part], locales, OFFSETS, tally, table[part])

    map_chunks(fill, len(queries))
    return table


@compiled
def _fill(
    rows: Array,
    queries: Array,
    times: Array,
    locales: Array,
    offsets: Array,
    tally: Array,
    table: Array,
) -> None:
    for number in range(len(queries)):
        failure = rows[queries[number]["failure"]]
        locale = locales[failure["profile"]]
        zone_offsets = offsets[locale["zone"]]
        describe_payment(
            rows, queries[number], zone_offsets, locale["usd_per_minor_unit"], tally, table[number]
        )
        describe_time(failure, times[number], zone_offsets, tally, table[number])


@compiled_helper
def describe_payment(
    rows: Array,
    query: Any,
    zone_offsets: Array,
    usd_per_minor_unit: float,
    tally: Array,
    out: Array,
) -> None:
    """Write the features that do not depend on the retry's time, and fill in the tally."""
    failure = rows[query["failure"]]
    for column in range(_MONTH + _FORTNIGHT):
        tally[_APPROVALS, column] = tally[_DECLINES, column] = 0
    declines = approvals = earlier_declines = recoveries = 0
    first_answer, approved_at = failure["answer"], NEVER
    for number in range(
        max(failure["first"], query["failure"] - _LOOKBACK_ATTEMPTS), query["failure"] + 1
    ):
        row = rows[number]
        if row["known_at"] > query["known_by"]:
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
            day = local(zone_offsets, row["at"]) // DAY
            side = _APPROVALS if row["answer"] == APPROVED else _DECLINES
            tally[side, day_in_month(day)[0] - 1] += 1
            tally[side, _MONTH + day % _FORTNIGHT] += 1
    out[_COLUMN.amount_usd] = (
        failure["amount"] * usd_per_minor_unit if usd_per_minor_unit else MISSING
    )
    out[_COLUMN.declines] = declines
    out[_COLUMN.first_answer] = first_answer
    out[_COLUMN.last_answer] = failure["answer"]
    out[_COLUMN.earlier_approvals] = approvals
    out[_COLUMN.earlier_declines] = earlier_declines
    out[_COLUMN.earlier_recoveries] = recoveries
    out[_COLUMN.days_since_approval] = (failure["at"] - approved_at) / DAY if approvals else MISSING


@compiled_helper
def describe_time(failure: Any, at: int, zone_offsets: Array, tally: Array, out: Array) -> None:
    """Write the features that depend on the retry's time, using `describe_payment`'s tally."""
    local_at = local(zone_offsets, at)
    day = local_at // DAY
    date, days_left = day_in_month(day)
    out[_COLUMN.hours_since_decline] = (at - failure["at"]) / HOUR
    out[_COLUMN.days_past_due] = (at - failure["opened_at"]) / DAY
    out[_COLUMN.local_hour] = hour_of(local_at)
    # 1 January 1970 was a Thursday.
    out[_COLUMN.weekday] = (day + 3) % 7
    out[_COLUMN.day_of_month] = date
    out[_COLUMN.days_to_month_end] = days_left
    monthly, fortnightly, weekly = _counts_near(tally[_APPROVALS], day, date)
    out[_COLUMN.approvals_near_day_of_month] = monthly
    out[_COLUMN.approvals_near_day_of_fortnight] = fortnightly
    out[_COLUMN.approvals_on_weekday] = weekly
    monthly, fortnightly, weekly = _counts_near(tally[_DECLINES], day, date)
    out[_COLUMN.declines_near_day_of_month] = monthly
    out[_COLUMN.declines_near_day_of_fortnight] = fortnightly
    out[_COLUMN.declines_on_weekday] = weekly


@compiled_helper
def _counts_near(counts: Array, day: int, date: int) -> tuple[float, float, float]:
    """Attempts within a day of this day of the month, and of the fortnight, and on this weekday."""
    monthly = fortnightly = 0.0
    for shift in range(-1, 2):
        monthly += counts[(date - 1 + shift) % _MONTH]
        fortnightly += counts[_MONTH + (day + shift) % _FORTNIGHT]
    return monthly, fortnightly, counts[_MONTH + day % 7] + counts[_MONTH + day % 7 + 7]
