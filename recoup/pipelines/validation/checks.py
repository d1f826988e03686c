"""What is expected of a log. Each check is a measure of every row, and the bounds it must keep."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recoup.domain.log import codes_of, column_micros
from recoup.domain.records import DECLINE_CODES
from recoup.domain.times import DAY
from recoup.numeric.arrays import Array

# ISO 4217, with the currencies withdrawn since 2000.
_CURRENCIES = """
AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BOV BRL BSD BTN BWP BYN
BYR BZD CAD CDF CHE CHF CHW CLF CLP CNH CNY COP COU CRC CUC CUP CVE CYP CZK DJF DKK DOP DZD EEK EGP
ERN ETB EUR FJD FKP GBP GEL GHC GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK
JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LTL LVL LYD MAD MDL MGA MKD MMK
MNT MOP MRO MRU MTL MUR MVR MWK MXN MXV MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN
PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SIT SKK SLE SLL SOS SRD SSP STD STN SVC SYP SZL
THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD USN UYI UYU UYW UZS VED VEF VES VND VUV WST XAF XCD
XCG XOF XPF YER ZAR ZMK ZMW ZWG ZWL
"""


class Check(NamedTuple):
    """`measure` is NaN for the rows that the check is not about. `mostly` is the share to pass."""

    column: str
    remedy: str
    measure: Callable[[pd.DataFrame], Array]
    low: float | None = None
    high: float | None = None
    mostly: float = 1
    stops: bool = True


def _among(rows: Any, measure: Any) -> Array:
    return np.where(rows, measure, np.nan)


def _unlike_its_payment(name: str) -> Callable[[pd.DataFrame], Array]:
    """1 where a row differs from the first of its payment that gives a value."""

    def measure(attempts: pd.DataFrame) -> Array:
        payment, value = codes_of(attempts["payment_id"]), codes_of(attempts[name])
        first, given = np.full(int(payment.max()) + 1, -1), value >= 0
        first[payment[given][::-1]] = value[given][::-1]
        return _among(given, value != first[payment])

    return measure


def _days_to_resolve(attempts: pd.DataFrame) -> Array:
    waited = (
        column_micros(attempts["resolved_at"]) / DAY - column_micros(attempts["attempted_at"]) / DAY
    )
    return _among(attempts["resolved_at"].notna(), waited)


def _codes_of_a_failure(attempts: pd.DataFrame) -> Array:
    given = attempts[list(DECLINE_CODES)].notna().sum(axis=1)
    return _among(attempts["status"] == "failed", given)


def _twins(attempts: pd.DataFrame) -> Array:
    """1 where an earlier row has the same payment at the same instant."""
    at, payment = column_micros(attempts["attempted_at"]), codes_of(attempts["payment_id"])
    retried = np.flatnonzero(np.bincount(payment)[payment] > 1)
    twins = np.zeros(len(at))
    twins[retried] = pd.DataFrame({"at": at[retried], "payment": payment[retried]}).duplicated()
    return twins


CHECKS = (
    Check(
        "currency",
        "is not an ISO 4217 currency; correct the code",
        lambda attempts: attempts["currency"].isin(_CURRENCIES.split()).to_numpy(),
        low=1,
    ),
    Check(
        "currency",
        "differs within one payment; `payment_id` must name a single invoice",
        _unlike_its_payment("currency"),
        high=0,
    ),
    Check(
        "resolved_at",
        "comes before `attempted_at`; check that the two are not swapped or in different zones",
        _days_to_resolve,
        # Two systems' clocks may differ by a few minutes.
        low=-5 / (24 * 60),
    ),
    Check(
        "propensity",
        "is zero, but the time was chosen; leave it empty where it is not known",
        lambda attempts: attempts["propensity"].to_numpy(),
        low=float(np.finfo(float).tiny),
    ),
    Check(
        "customer_id",
        "differs within one payment; check that `payment_id` names a single invoice",
        _unlike_its_payment("customer_id"),
        high=0,
        stops=False,
    ),
    Check(
        "decline_code",
        "is empty on many failures, as are the other codes; Recoup retries no decline without one",
        _codes_of_a_failure,
        low=1,
        mostly=0.8,
        stops=False,
    ),
    Check(
        "decline_code",
        "is given for many successes; `status` must be each attempt's outcome, not the invoice's",
        lambda a: _among(a["status"] == "succeeded", a["decline_code"].notna()),
        high=0,
        mostly=0.95,
        stops=False,
    ),
    Check(
        "amount_minor",
        "is nothing; remove verifications, which are not attempts",
        lambda attempts: attempts["amount_minor"].to_numpy(),
        low=1,
        stops=False,
    ),
    Check(
        "attempted_at",
        "repeats within one payment; if it is one attempt, give both rows one `attempt_id`",
        _twins,
        high=0,
        stops=False,
    ),
)
