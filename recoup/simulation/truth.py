"""The ground truth: the outcome of any charge, given the seed, customer, time and earlier attempts.

Times are microseconds since the Unix epoch.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from recoup.domain.times import DAY, FOREVER, HOUR, NEVER, SECOND
from recoup.numeric.arrays import Array
from recoup.simulation.population import NETWORKS, Customers, generate_customers
from recoup.simulation.seeded_random import SeededRandom
from recoup.simulation.worlds import World

# Balances are simulated for this long before the first invoice, and after the log ends.
WARM_UP_DAYS, FOLLOW_UP_DAYS = 60, 130


class Advice(NamedTuple):
    """A Mastercard merchant advice code, and the wait that it asks for."""

    code: str | None
    wait_hours: int


# What an issuer may send with an insufficient-funds decline. Index 0 is no advice.
FUNDS_ADVICE = (
    Advice(None, 0),
    Advice("02", 0),
    Advice("24", 1),
    Advice("25", 24),
    Advice("26", 48),
)


class Cause(IntEnum):
    """Why a charge was declined, if it was. The hard declines come last, from EXPIRED on."""

    APPROVED = 0
    INSUFFICIENT_FUNDS = 1
    DO_NOT_HONOUR = 2
    DAILY_LIMIT = 3
    ISSUER_OUTAGE = 4
    GATEWAY_OUTAGE = 5
    EXPIRED = 6
    STOLEN = 7
    CLOSED = 8


def is_hard_decline(cause: Array) -> Array:
    return cause >= Cause.EXPIRED


INVOICE = np.dtype(
    [
        ("number", "i4"),
        ("customer", "i4"),
        ("card", "i4"),  # How many times the customer has replaced their card.
        ("due_at", "i8"),
        # What will happen if the invoice stays unpaid. These are drawn when it is issued.
        ("card_invalid_at", "i8"),
        ("card_invalid_cause", "i1"),
        ("card_update_delay", "i8"),  # Counted from the first hard decline.
        ("customer_pays_at", "i8"),
        ("cancels_at", "i8"),
        ("account_abandoned", "?"),
        # The state of collection, which each attempt updates.
        ("attempts", "i2"),
        ("cause", "i1"),
        ("last_attempt_at", "i8"),
        ("known_at", "i8"),  # When the merchant learns the last attempt's outcome.
        ("card_update_at", "i8"),
        ("card_updated", "?"),
        # In the random world, a charge succeeds if its chance is above the draw. Elsewhere, 0.
        ("draw", "f8"),
        ("chance", "f4"),
    ],
    align=True,
)


@dataclass(frozen=True)
class GroundTruth:
    """The simulated customers, and the rules that decide the outcome of charging them.

    `first_day` is day 0 of the customers' daily arrays, in days since the Unix epoch. `months` is
    how many months the log may cover.
    """

    world: World
    customers: Customers
    random: SeededRandom
    first_month: np.datetime64
    first_day: int
    months: int

    @classmethod
    def create(cls, world: World, size: int, start: str, months: int, seed: int) -> "GroundTruth":
        """Generate `size` customers, to be billed from the month `start`, such as "2024-07"."""
        first_month = np.datetime64(start, "M")
        dates = np.arange(
            first_month.astype("M8[D]") - WARM_UP_DAYS,
            (first_month + months).astype("M8[D]") + FOLLOW_UP_DAYS,
        )
        customers = generate_customers(world, size, months, dates, seed)
        first_day = int(dates[0].astype(np.int64))
        return cls(world, customers, SeededRandom(seed), first_month, first_day, months)

    def month_start(self, month: int) -> int:
        return int((self.first_month + month).astype("M8[us]").astype(np.int64))

    def due_at(self, customer: Array, month: Array | int) -> Array:
        starts_at = (self.first_month + np.asarray(month)).astype("M8[us]").astype(np.int64)
        day, time = self.customers.billing_day[customer], self.customers.billing_time[customer]
        return np.asarray(starts_at + day * DAY + time)

    def local_time(self, customer: Array, at: Array) -> Array:
        market = self.customers.market[customer]
        return np.asarray(at + self.customers.utc_offset[market, at // DAY - self.first_day])

    def delay(self, stream: str, rate_per_day: float, number: Array) -> Array:
        """Draw how long each invoice waits for something that happens at this rate."""
        return _days_to_micros(self.random.exponential(stream, rate_per_day, number))

    def attributes(self, entries: Array) -> dict[str, Array]:
        """Return the merchant's own columns, as they stood at each attempt."""
        return {}

    def invoices(self, customer: Array, month: int) -> Array:
        """Issue the month's INVOICE to each of these customers."""
        world, random = self.world, self.random
        number = month * len(self.customers.market) + customer
        due_at, delay = self.due_at(customer, month), partial(self.delay, number=number)
        invoices = np.zeros(len(customer), INVOICE)
        invoices["number"], invoices["customer"], invoices["due_at"] = number, customer, due_at
        already_invalid = random.uniform("bad card", number) < world.invalid_card_probability
        lost_at = due_at + delay("lost", world.card_losses_per_day)
        invoices["card_invalid_at"] = np.where(already_invalid, due_at, lost_at)
        hard_causes = np.array([Cause.EXPIRED, Cause.STOLEN, Cause.CLOSED])
        invoices["card_invalid_cause"] = hard_causes[
            np.digitize(random.uniform("how", number), [0.55, 0.75])
        ]
        invoices["card_update_delay"] = delay("updates", 0.07) + 13 * HOUR
        notified_at = due_at + HOUR
        invoices["customer_pays_at"] = notified_at + delay("pays", world.customer_payments_per_day)
        invoices["cancels_at"] = notified_at + delay("cancels", world.cancellations_per_day)
        invoices["account_abandoned"] = (
            random.uniform("abandoned", number) < world.abandoned_account_probability
        )
        invoices["last_attempt_at"], invoices["card_update_at"] = NEVER, FOREVER
        return invoices

    def authorise(self, invoices: Array, at: Array) -> None:
        """Set each invoice's cause to the outcome of charging it at `at`."""
        invoices["cause"] = self.outcome(invoices, at)

    def outcome(self, invoices: Array, at: Array) -> Array:
        """Return the Cause that each invoice would get if it were charged at `at`."""
        customer, same_card = invoices["customer"], ~invoices["card_updated"]
        by_card = ~self.customers.uses_bank_debit[customer]
        cause = self._soft_outcome(invoices, at)
        cause[invoices["account_abandoned"] & same_card] = Cause.INSUFFICIENT_FUNDS
        # A bank debit has no soft decline other than insufficient funds.
        cause = np.where(by_card | (cause == Cause.INSUFFICIENT_FUNDS), cause, Cause.APPROVED)
        generic_share = self.customers.issuers.generic_code_share[self.customers.issuer[customer]]
        generic = by_card & (self.random.uniform("hidden", invoices["number"]) < generic_share)
        cause[generic & (cause == Cause.INSUFFICIENT_FUNDS)] = Cause.DO_NOT_HONOUR
        hard_cause = np.where(by_card, invoices["card_invalid_cause"], Cause.CLOSED)
        return np.where((at >= invoices["card_invalid_at"]) & same_card, hard_cause, cause)

    def outcome_known_at(self, invoices: Array, at: Array) -> Array:
        """A card's outcome is known at once, and a bank debit's after two to four days."""
        days = 2 + 2 * self.random.uniform("settles", invoices["number"], invoices["attempts"])
        uses_bank_debit = self.customers.uses_bank_debit[invoices["customer"]]
        return np.where(uses_bank_debit, at + _days_to_micros(days), at)

    def funds_advice(self, customer: Array) -> Array:
        """Return the index in FUNDS_ADVICE of the advice that each customer's issuer sends."""
        customers = self.customers
        is_mastercard = customers.network[customer] == NETWORKS.index("mastercard")
        is_mastercard &= ~customers.uses_bank_debit[customer]
        advice = customers.issuers.funds_advice[customers.issuer[customer]]
        return np.where(is_mastercard, advice, 0)

    def _soft_outcome(self, invoices: Array, at: Array) -> Array:
        if self.world.timing_matters:
            return self._time_dependent_outcome(invoices, at)
        return self._time_independent_outcome(invoices)

    def _time_dependent_outcome(self, invoices: Array, at: Array) -> Array:
        customers, uniform, customer = self.customers, self.random.uniform, invoices["customer"]
        issuers, issuer = customers.issuers, customers.issuer[customer]
        market, local_time = customers.market[customer], self.local_time(customer, at)
        day, hour = local_time // DAY - self.first_day, local_time % DAY / HOUR

        # Pay arrives at the issuer's posting hour. Money is spent between 09:00 and 22:00.
        at_day_start = customers.has_funds[day - 1, customer]
        at_day_end = customers.has_funds[day, customer]
        spending_hour = 9 + 13 * uniform("shop", customer, day)
        change_hour = np.where(at_day_end, issuers.posting_hour[issuer], spending_hour)
        has_funds = np.where(hour < change_hour, at_day_start, at_day_end)

        in_strict_hours = (hour - issuers.strict_from_hour[issuer]) % 24 < 8
        time_factor = in_strict_hours + 0.4 * customers.is_bank_closed[market, day]
        # An issuer's fraud checks are much stricter on a card that it has just declined.
        retry_factor = np.where(invoices["attempts"] > 0, 2.0, 0.12)
        fraud_probability = issuers.strictness[issuer] * time_factor * retry_factor
        fraud_flagged = uniform("flag", customer, at // HOUR) < fraud_probability

        cooling_off = at - invoices["last_attempt_at"] < issuers.cool_off_hours[issuer] * HOUR
        # An outage is not the issuer's decision, so it starts no cool-off.
        cooling_off &= ~invoices["card_updated"] & (invoices["cause"] < Cause.ISSUER_OUTAGE)
        cooling_off &= uniform("cool", customer, invoices["attempts"], day) < 0.7
        # A temporary block on a card lasts from three to nine days.
        card_blocked = uniform("hold", customer, (day + customer) // (3 + customer % 7)) < 0.012

        processor = customers.processor[customer]
        # The first cause that applies is the outcome.
        applies = {
            Cause.GATEWAY_OUTAGE: uniform("gateway", processor, at // HOUR) < 0.002,
            Cause.ISSUER_OUTAGE: uniform("outage", issuer, at // (3 * HOUR)) < 0.004,
            Cause.INSUFFICIENT_FUNDS: ~has_funds,
            Cause.DO_NOT_HONOUR: card_blocked | fraud_flagged | cooling_off,
            Cause.DAILY_LIMIT: uniform("limit", customer, day) < 0.012 * hour / 24,
        }
        return np.select(list(applies.values()), list(applies), Cause.APPROVED)

    def _time_independent_outcome(self, invoices: Array) -> Array:
        number, attempts = invoices["number"], invoices["attempts"]
        probability = np.where(attempts == 0, 0.89, 0.5 * self.random.uniform("odds", number))
        approved = self.random.uniform("try", number, attempts) < probability
        return np.where(approved, Cause.APPROVED, Cause.INSUFFICIENT_FUNDS)


def _days_to_micros(days: Array) -> Array:
    """Convert days to microseconds, rounded down to whole seconds."""
    return (days * 86_400).astype(np.int64) * SECOND
