"""The checks that a log must pass."""

from collections.abc import Callable
from typing import Any, NamedTuple

import iso4217
import numpy as np
import pandas as pd

from recoup.domain.log import codes_of, column_micros
from recoup.domain.records import DECLINE_CODES
from recoup.domain.times import DAY
from recoup.numeric.arrays import Array

# Withdrawn codes that older logs may have, and CNH, the offshore yuan. The package lists none.
_OTHER_CURRENCIES = """
ANG BGN BYR CNH CUC CYP EEK GHC HRK LTL LVL MRO MTL SIT SKK SLL STD VEF ZMK ZWL
"""
# A code with no exponent, such as XAU for gold or XXX for no currency, cannot be charged.
_CURRENCIES = {
    *(currency.code for currency in iso4217.Currency if currency.exponent is not None),
    *_OTHER_CURRENCIES.split(),
}


class LogCheck(NamedTuple):
    """Passes if at least the share `mostly` of the rows measure between `low` and `high`.

    `measure` returns a number for each row, or NaN for a row that the check does not apply to.
    """

    column: str
    remedy: str
    measure: Callable[[pd.DataFrame], Array]
    low: float | None = None
    high: float | None = None
    mostly: float = 1
    warning_only: bool = False


def _only_where(rows: Any, measure: Any) -> Array:
    return np.where(rows, measure, np.nan)


def _differs_within_payment(name: str) -> Callable[[pd.DataFrame], Array]:
    """Make a measure that is 1 where a row's value differs from its payment's first value."""

    def measure(attempts: pd.DataFrame) -> Array:
        payment, value = codes_of(attempts["payment_id"]), codes_of(attempts[name])
        first, given = np.full(int(payment.max()) + 1, -1), value >= 0
        first[payment[given][::-1]] = value[given][::-1]
        return _only_where(given, value != first[payment])

    return measure


def _days_to_resolve(attempts: pd.DataFrame) -> Array:
    waited = (
        column_micros(attempts["resolved_at"]) / DAY - column_micros(attempts["attempted_at"]) / DAY
    )
    return _only_where(attempts["resolved_at"].notna(), waited)


def _codes_per_failure(attempts: pd.DataFrame) -> Array:
    given = attempts[list(DECLINE_CODES)].notna().sum(axis=1)
    return _only_where(attempts["status"] == "failed", given)


def _is_duplicate(attempts: pd.DataFrame) -> Array:
    """1 where an earlier row has the same payment at the same instant."""
    at, payment = column_micros(attempts["attempted_at"]), codes_of(attempts["payment_id"])
    retried = np.flatnonzero(np.bincount(payment)[payment] > 1)
    duplicates = np.zeros(len(at))
    duplicates[retried] = pd.DataFrame(
        {"at": at[retried], "payment": payment[retried]}
    ).duplicated()
    return duplicates


CHECKS = (
    LogCheck(
        "currency",
        "is not an ISO 4217 currency; correct the code",
        lambda attempts: attempts["currency"].isin(_CURRENCIES).to_numpy(),
        low=1,
    ),
    LogCheck(
        "currency",
        "differs within one payment; `payment_id` must name a single invoice",
        _differs_within_payment("currency"),
        high=0,
    ),
    LogCheck(
        "resolved_at",
        "comes before `attempted_at`; check that the two are not swapped or in different zones",
        _days_to_resolve,
        # Two systems' clocks may differ by a few minutes.
        low=-5 / (24 * 60),
    ),
    LogCheck(
        "propensity",
        "is zero, but a chosen time has a probability above zero; leave it empty if unknown",
        lambda attempts: attempts["propensity"].to_numpy(),
        low=float(np.finfo(float).tiny),
    ),
    LogCheck(
        "customer_id",
        "differs within one payment; check that `payment_id` names a single invoice",
        _differs_within_payment("customer_id"),
        high=0,
        warning_only=True,
    ),
    LogCheck(
        "decline_code",
        "is empty on many failures, as are the other codes; Recoup retries no decline without one",
        _codes_per_failure,
        low=1,
        mostly=0.8,
        warning_only=True,
    ),
    LogCheck(
        "decline_code",
        "is given for many successes; `status` must be each attempt's outcome, not the invoice's",
        lambda a: _only_where(a["status"] == "succeeded", a["decline_code"].notna()),
        high=0,
        mostly=0.95,
        warning_only=True,
    ),
    LogCheck(
        "amount_minor",
        "is zero; remove verifications, which are not attempts",
        lambda attempts: attempts["amount_minor"].to_numpy(),
        low=1,
        warning_only=True,
    ),
    LogCheck(
        "attempted_at",
        "repeats within one payment; if it is one attempt, give both rows one `attempt_id`",
        _is_duplicate,
        high=0,
        warning_only=True,
    ),
)
