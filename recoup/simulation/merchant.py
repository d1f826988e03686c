"""The simulated merchant's own retry schedule."""

from dataclasses import dataclass

import numpy as np

from recoup.domain.errors import InvalidInputError
from recoup.domain.times import DAY, FOREVER, HOUR, SECOND
from recoup.numeric.arrays import Array
from recoup.simulation.truth import FUNDS_ADVICE, Cause, Truth

BANK_DEBIT_RETRIES = 2
# One careless payment in ten is also retried twice a day, past every network's limit.
HAMMERED_SHARE, HAMMERED_RETRIES = 0.1, 17


@dataclass(frozen=True)
class Merchant:
    """Retries on `days` after the failure; by default, `retries` spread over `window_days`.

    A share `explored` of payments is retried at random times instead. A share `careless` ignores
    what the networks say, which gives an audit something to find.
    """

    retries: int = 8
    window_days: float = 14
    days: tuple[float, ...] = ()
    explored: float = 0.0
    careless: float = 0.0

    def __post_init__(self) -> None:
        if not (1 <= self.retries <= 19 and 1 <= self.window_days <= 60):
            raise InvalidInputError("a schedule has 1 to 19 retries, within 1 to 60 days")
        if not (0 <= self.explored <= 1 and 0 <= self.careless <= 1):
            raise InvalidInputError("the explored and careless shares lie between 0 and 1")
        in_order = list(self.days) == sorted(set(self.days))
        if not in_order or not all(0 < day <= self.window_days for day in self.days):
            raise InvalidInputError(
                f"the days must rise, and lie within the window of {self.window_days:g} days"
            )

    @property
    def schedule(self) -> tuple[float, ...]:
        even = (self.window_days * (k + 1) / self.retries for k in range(self.retries))
        return self.days or tuple(even)

    def next_retry(self, truth: Truth, bills: Array) -> Array:
        days, done = np.array(self.schedule), bills["tries"] - 1
        ends = bills["due_at"] + round(self.window_days * DAY)
        fixed = bills["due_at"] + (days[np.minimum(done, len(days) - 1)] * DAY).astype(np.int64)
        # The earliest of as many random times as there are retries left.
        left = np.maximum(len(days) - done, 1)
        share = 1 - truth.random.uniform("when", bills["number"], bills["tries"]) ** (1 / left)
        drawn = bills["last_at"] + ((ends - bills["last_at"]) * share).astype(np.int64)
        explores = truth.random.uniform("explores", bills["number"]) < self.explored
        at = np.where(done < len(days), np.where(explores, drawn, fixed), FOREVER)

        care = truth.random.uniform("careless", bills["number"])
        hammered = np.where(done < HAMMERED_RETRIES, bills["last_at"] + 12 * HOUR, FOREVER)
        at = np.where(care < self.careless * HAMMERED_SHARE, hammered, at)
        earliest = np.where(care < self.careless, bills["known_at"] + HOUR, _allowed(truth, bills))
        return np.asarray(np.maximum(at // SECOND * SECOND, earliest))


def _allowed(truth: Truth, bills: Array) -> Array:
    """The earliest that a careful merchant would retry."""
    by_debit = truth.people.by_debit[bills["customer"]]
    advised = np.array([hours for _, hours in FUNDS_ADVICE])[truth.funds_advice(bills["customer"])]
    wait = np.maximum(
        np.where(bills["tries"] < 3, 1, 12), advised * (bills["cause"] == Cause.FUNDS)
    )
    stopped = (bills["cause"] >= Cause.EXPIRED) | by_debit & (bills["tries"] > BANK_DEBIT_RETRIES)
    return np.where(stopped, FOREVER, bills["known_at"] + np.where(by_debit, 24, wait) * HOUR)
