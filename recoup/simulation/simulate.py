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
from recoup.simulation.random_truth import RandomTruth
from recoup.simulation.random_world import RandomWorld, draw_world
from recoup.simulation.records import attempt_frame, attempt_table, events_of
from recoup.simulation.truth import GroundTruth, is_hard_decline
from recoup.simulation.worlds import RANDOM_WORLD, World, world_named

FIRST_MONTH = "2024-07"
MAX_MONTHS, MAX_INVOICES = 24, 30_000_000
# The share of customers who stay subscribed after an invoice that was never paid.
RETAINED_UNPAID_SHARE = 0.55


@dataclass(frozen=True)
class Simulation:
    """A simulated billing history.

    `entries` holds all that happened before `ends_at`, in time order. `next_invoices` are the
    following month's invoices, which a `Backtest` collects. `later_entries` are what will still
    happen to the invoices in `entries`.
    """

    truth: GroundTruth
    merchant: Merchant
    entries: Array
    ends_at: int
    next_invoices: Array
    later_entries: Array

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
        entries = np.concatenate([self.entries, self.later_entries])
        issued = entries[entries["number"] < month * len(self.truth.customers.market)]
        return _until(month, self.truth, self.merchant, issued, invoices)

    def after(self, retried: Array) -> "Simulation":
        """Move on a month, with the entries of a backtest in the log, as retraining would see it.

        Payments that the backtest left out follow the merchant's schedule.
        """
        truth, invoices, size = self.truth, self.next_invoices, len(self.truth.customers.market)
        month = int(
            (np.datetime64(self.ends_at, "us").astype("M8[M]") - truth.first_month).astype(int)
        )
        if month >= truth.months:
            raise InvalidInputError(
                f"only {truth.months} months were simulated; simulate more, then call before()"
            )
        others = invoices[np.isin(invoices["number"], retried["number"], invert=True)]
        entries = np.concatenate([_collect(truth, self.merchant, others), retried])
        subscribed, cards = truth.customers.signup_month > month, np.zeros(size, np.int32)
        cards[invoices["customer"]] = invoices["card"]
        _update_subscriptions(truth, entries, subscribed, cards)
        entries = np.concatenate([self.entries, self.later_entries, entries])
        next_invoices = _issue_invoices(truth, month + 1, subscribed, cards)
        return _until(month + 1, truth, self.merchant, entries, next_invoices)

    @cached_property
    def log(self) -> Log:
        table = attempt_table(self.truth, self.entries, self.ends_at)
        return Log(attempt_frame(table), events_of(self.entries))


def simulate(
    customers: int = 5000,
    *,
    months: int = 12,
    seed: int = 0,
    world: str | World = "default",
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
    if isinstance(world, str):
        world = draw_world(seed) if world == RANDOM_WORLD else world_named(world)
    truth_type = RandomTruth if isinstance(world, RandomWorld) else GroundTruth
    truth = truth_type.create(world, customers, FIRST_MONTH, months, seed)
    merchant, monthly_entries = merchant or Merchant(), []
    subscribed, cards = np.ones(customers, bool), np.zeros(customers, np.int32)
    for month in range(months):
        invoices = _issue_invoices(truth, month, subscribed, cards)
        monthly_entries.append(_collect(truth, merchant, invoices))
        _update_subscriptions(truth, monthly_entries[-1], subscribed, cards)
    next_invoices = _issue_invoices(truth, months, subscribed, cards)
    return _until(months, truth, merchant, np.concatenate(monthly_entries), next_invoices)


def _until(
    month: int, truth: GroundTruth, merchant: Merchant, entries: Array, next_invoices: Array
) -> Simulation:
    """Return the simulation at the start of `month`, given the entries of all earlier invoices."""
    ends_at = truth.month_start(month)
    entries = entries.take(np.argsort(entries["at"], kind="stable"))
    earlier, later = np.split(entries, [np.searchsorted(entries["at"], ends_at)])
    return Simulation(truth, merchant, earlier, ends_at, next_invoices, later)


def _issue_invoices(truth: GroundTruth, month: int, subscribed: Array, cards: Array) -> Array:
    billed = np.flatnonzero(subscribed & (truth.customers.signup_month <= month))
    invoices = truth.invoices(billed, month)
    invoices["card"] = cards[billed]
    return invoices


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
