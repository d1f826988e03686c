"""When a difference in net value counts."""

from recoup.evaluation.experiments.results import Interval, Verdict

# A model's estimate has a bias that no interval shows, so it must clear zero by this many points.
MARGIN_POINTS = 0.25
# The share of each timing's retries that must have their like in the log.
LEAST_SUPPORT = 0.8
LEAST_PAYMENTS, LEAST_RETRIES, LEAST_CUSTOMERS = 200, 300, 50
_LARGE_SHARE = 0.1


def verdict_of(difference: Interval, margin: float = 0.0) -> Verdict:
    if difference.low > margin:
        return "better"
    return "worse" if difference.high < -margin else "inconclusive"


def is_large(payments: int, share: float) -> bool:
    return share >= _LARGE_SHARE and payments >= LEAST_PAYMENTS
