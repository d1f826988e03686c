"""Simulates a merchant's billing, month by month."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log
from recoup.numeric.arrays import Array
from recoup.simulation.dunning import (
    EntryKind,
    Journal,
    charge,
    is_approved,
    is_attempt,
    is_first_attempt,
    run_dunning,
)
from recoup.simulation.merchant import Merchant
from recoup.simulation.records import attempt_frame, attempt_table, events_of
from recoup.simulation.truth import GroundTruth, is_hard_decline
from recoup.simulation.worlds import world_named

FIRST_MONTH = "2024-07"
MAX_MONTHS, MAX_INVOICES = 24, 30_000_000
# The share of customers who stay subscribed after an invoice that was never paid.
RETAINED_UNPAID_SHARE = 0.55


@dataclass(frozen=True)
class Simulation:
    """A simulated billing history.

    `entries` holds all that happened before `ends_at`, in time order. `next_invoices` are the
    following month's invoices, which a `Backtest` collects.
    """

    truth: GroundTruth
    merchant: Merchant
    entries: Array
    ends_at: int
    next_invoices: Array

    @property
    def attempts(self) -> int:
        return int(is_attempt(self.entries).sum())

    def before(self, month: int) -> "Simulation":
        """Rewind to the start of a month of the log, so that a backtest can replay that month."""
        starts_at, ends_at = self.truth.month_start(month), self.truth.month_start(month + 1)
        billed = self.entries[is_first_attempt(self.entries)]
        billed = billed[(billed["at"] >= starts_at) & (billed["at"] < ends_at)]
        billed = billed[np.argsort(billed["customer"])]
        invoices = self.truth.invoices(billed["customer"], month)
        invoices["card"] = billed["card"]
        earlier = self.entries[self.entries["at"] < starts_at]
        return Simulation(self.truth, self.merchant, earlier, starts_at, invoices)

    @cached_property
    def log(self) -> Log:
        table = attempt_table(self.truth, self.entries, self.ends_at)
        return Log(attempt_frame(table), events_of(self.entries))


def simulate(
    customers: int = 5000,
    *,
    months: int = 12,
    seed: int = 0,
    world: str = "default",
    merchant: Merchant | None = None,
) -> Simulation:
    """Simulate monthly subscriptions. About one invoice in twelve fails at its first attempt."""
    if not (customers >= 1 and 1 <= months <= MAX_MONTHS and customers * months <= MAX_INVOICES):
        raise InvalidInputError(
            f"a simulation must have 1 to {MAX_MONTHS} months and 1 to {MAX_INVOICES:,} invoices"
            " (customers times months)"
        )
    if not 0 <= seed < 2**32:
        raise InvalidInputError(f"the seed must be between 0 and {2**32 - 1}")
    truth = GroundTruth.create(world_named(world), customers, FIRST_MONTH, months, seed)
    merchant, monthly_entries = merchant or Merchant(), []
    subscribed, cards = np.ones(customers, bool), np.zeros(customers, np.int32)

    def issue_invoices(month: int) -> Array:
        billed = np.flatnonzero(subscribed & (truth.customers.signup_month <= month))
        invoices = truth.invoices(billed, month)
        invoices["card"] = cards[billed]
        return invoices

    for month in range(months):
        monthly_entries.append(_collect(truth, merchant, issue_invoices(month)))
        _update_subscriptions(truth, monthly_entries[-1], subscribed, cards)
    entries, ends_at = np.concatenate(monthly_entries), truth.month_start(months)
    order = np.argsort(entries["at"], kind="stable")
    order = order[entries["at"][order] < ends_at]
    return Simulation(truth, merchant, entries.take(order), ends_at, issue_invoices(months))


def _collect(truth: GroundTruth, merchant: Merchant, invoices: Array) -> Array:
    """Charge one month's invoices, retry those that fail, and return the entries."""

    def next_retry(unpaid: Array, journal: Journal) -> Array:
        return merchant.next_retry(truth, unpaid)

    journal = Journal()
    failed = charge(truth, invoices, invoices["due_at"], journal)
    run_dunning(truth, failed, next_retry, merchant.window_days, journal)
    return journal.entries()


def _update_subscriptions(
    truth: GroundTruth, entries: Array, subscribed: Array, cards: Array
) -> None:
    """Apply one month's card updates and churn to `cards` and `subscribed`, in place."""
    kind, customer = entries["kind"], entries["customer"]
    cards[customer[kind == EntryKind.CARD_UPDATE]] += 1
    billed = entries[is_first_attempt(entries)]
    retained = truth.random.uniform("forgiven", billed["number"]) < RETAINED_UNPAID_SHARE
    # Each of these lines overrides the ones before it.
    subscribed[billed["customer"]] = retained
    subscribed[customer[is_approved(entries)]] = True
    subscribed[customer[is_hard_decline(entries["cause"])]] = False
    subscribed[customer[kind == EntryKind.CARD_UPDATE]] = True
    subscribed[customer[(kind == EntryKind.CANCELLATION) | (kind == EntryKind.DISPUTE)]] = False
