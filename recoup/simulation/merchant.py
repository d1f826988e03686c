"""The simulated merchant's own retry schedule."""

from dataclasses import dataclass

import numpy as np

from recoup.domain.errors import InvalidInputError
from recoup.domain.times import DAY, FOREVER, HOUR, SECOND
from recoup.numeric.arrays import Array
from recoup.simulation.truth import FUNDS_ADVICE, Cause, GroundTruth, is_hard_decline

BANK_DEBIT_RETRIES = 2
# A tenth of the careless payments are retried every 12 hours, past the networks' retry limits.
EXCESSIVE_SHARE, EXCESSIVE_RETRIES = 0.1, 17


@dataclass(frozen=True)
class Merchant:
    """A static retry schedule.

    The merchant retries on the given `days` after a failure, or else spreads `retries` evenly over
    `window_days`. `explored` is the share of payments that it retries at random times instead.
    `careless` is the share that it retries against the networks' rules, for an audit to find.
    """

    retries: int = 8
    window_days: float = 14
    days: tuple[float, ...] = ()
    explored: float = 0.0
    careless: float = 0.0

    def __post_init__(self) -> None:
        if not (1 <= self.retries <= 19 and 1 <= self.window_days <= 60):
            raise InvalidInputError("a schedule must have 1 to 19 retries within 1 to 60 days")
        if not (0 <= self.explored <= 1 and 0 <= self.careless <= 1):
            raise InvalidInputError("the explored and careless shares must be between 0 and 1")
        in_order = list(self.days) == sorted(set(self.days))
        if not in_order or not all(0 < day <= self.window_days for day in self.days):
            raise InvalidInputError(
                f"the retry days must be in increasing order, above 0 and within the window of"
                f" {self.window_days:g} days"
            )

    @property
    def retry_days(self) -> tuple[float, ...]:
        evenly_spread = (self.window_days * (k + 1) / self.retries for k in range(self.retries))
        return self.days or tuple(evenly_spread)

    def next_retry(self, truth: GroundTruth, invoices: Array) -> Array:
        """Return the time of each unpaid invoice's next retry, or FOREVER for no retry."""
        uniform, number = truth.random.uniform, invoices["number"]
        due_at, last_at = invoices["due_at"], invoices["last_attempt_at"]
        days, retries_made = np.array(self.retry_days), invoices["attempts"] - 1
        next_day = days[np.minimum(retries_made, len(days) - 1)]
        scheduled_at = due_at + (next_day * DAY).astype(np.int64)

        # This is the earliest of n uniform times in the rest of the window, with n retries left.
        retries_left = np.maximum(len(days) - retries_made, 1)
        fraction = 1 - uniform("when", number, invoices["attempts"]) ** (1 / retries_left)
        time_left = due_at + round(self.window_days * DAY) - last_at
        random_at = last_at + (time_left * fraction).astype(np.int64)
        at = np.where(uniform("explores", number) < self.explored, random_at, scheduled_at)
        at = np.where(retries_made < len(days), at, FOREVER)

        careless_draw = uniform("careless", number)
        excessive_at = np.where(retries_made < EXCESSIVE_RETRIES, last_at + 12 * HOUR, FOREVER)
        at = np.where(careless_draw < self.careless * EXCESSIVE_SHARE, excessive_at, at)
        earliest = np.where(
            careless_draw < self.careless,
            invoices["known_at"] + HOUR,
            earliest_compliant_retry(truth, invoices),
        )
        return np.asarray(np.maximum(at // SECOND * SECOND, earliest))


def earliest_compliant_retry(truth: GroundTruth, invoices: Array) -> Array:
    """Return the earliest retry time that breaks no rule, or FOREVER if no retry is allowed."""
    customer, cause, attempts = invoices["customer"], invoices["cause"], invoices["attempts"]
    uses_bank_debit = truth.customers.uses_bank_debit[customer]
    advised_hours = np.array([advice.wait_hours for advice in FUNDS_ADVICE])
    advised_wait = advised_hours[truth.funds_advice(customer)] * (cause == Cause.INSUFFICIENT_FUNDS)
    card_wait = np.maximum(np.where(attempts < 3, 1, 12), advised_wait)
    wait_hours = np.where(uses_bank_debit, 24, card_wait)
    forbidden = is_hard_decline(cause) | (uses_bank_debit & (attempts > BANK_DEBIT_RETRIES))
    return np.where(forbidden, FOREVER, invoices["known_at"] + wait_hours * HOUR)
