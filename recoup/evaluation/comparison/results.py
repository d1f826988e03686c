"""What a comparison finds."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from recoup.evaluation.experiments.results import Interval, Verdict
from recoup.evaluation.experiments.sequential import Sizing
from recoup.training.calibration import Bin

# A model's estimate has a bias that no interval shows, so it must clear zero by this many points.
MARGIN_POINTS = 0.25
# The share of each timing's retries that must have their like in the log.
LEAST_SUPPORT = 0.8
LEAST_PAYMENTS, LEAST_RETRIES, LEAST_CUSTOMERS = 200, 300, 50
_LARGE_SHARE = 0.1


class Figures(Struct, frozen=True):
    """`recovery` is a percentage of the payments, and `retries` are for one payment.

    `net_value` is what is recovered less what the retries cost, in points of the failed value.
    """

    recovery: Interval
    retries: Interval
    net_value: Interval


class CohortComparison(Struct, frozen=True, kw_only=True):
    """`verdict` allows for the number of large cohorts, and is inconclusive for a small one."""

    kind: str
    name: str
    payments: int
    share: float
    net_value: Interval
    large: bool
    verdict: Verdict


class Side(Struct, kw_only=True):
    """`support` is the share of its retries that have their like in the log.

    The heat maps are shares of its retries, by local hours and by day.
    """

    name: str
    figures: Figures | None = None
    support: float | None = None
    by_days_since_failure: list[list[float]] = []
    by_day_of_month: list[list[float]] = []


class Comparison(Struct, kw_only=True):
    """`verdict` and `difference` are for B against A.

    Only `randomised` evidence measures lift; `model_based` evidence estimates it.
    """

    format: int = 1
    verdict: Verdict
    reason: str
    evidence: Literal["randomised", "model_based"]
    source: str = ""
    a: Side
    b: Side
    payments: int = 0
    first_failure_at: datetime | None = None
    last_failure_at: datetime | None = None
    difference: Figures | None = None
    cohorts: list[CohortComparison] = []
    evaluator_calibration: list[Bin] = []
    experiment: Sizing | None = None
    notes: list[str] = []
    report: str | None = None
    run_id: str | None = None

    @property
    def worse_cohorts(self) -> list[CohortComparison]:
        return [cohort for cohort in self.cohorts if cohort.verdict == "worse"]


def verdict_of(difference: Interval, margin: float = 0.0) -> Verdict:
    if difference.low > margin:
        return "better"
    return "worse" if difference.high < -margin else "inconclusive"


def is_large(payments: int, share: float) -> bool:
    return share >= _LARGE_SHARE and payments >= LEAST_PAYMENTS
