"""Runs a merchant's billing, month by month."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log
from recoup.numeric.arrays import Array
from recoup.simulation.dunning import Journal, What, charge, collect
from recoup.simulation.merchant import Merchant
from recoup.simulation.records import attempt_frame, attempt_table, events_of
from recoup.simulation.truth import Cause, Truth
from recoup.simulation.worlds import world_named

FIRST_MONTH = "2024-07"
MAX_MONTHS, MAX_INVOICES = 24, 30_000_000
# The share of customers who stay on although an invoice was never paid.
FORGIVEN = 0.55


@dataclass(frozen=True)
class Simulation:
    """`entries` is the log. `upcoming` are the next month's invoices, which `play` collects."""

    truth: Truth
    merchant: Merchant
    entries: Array
    ends_at: int
    upcoming: Array

    @property
    def attempts(self) -> int:
        return int((self.entries["what"] <= What.OWN_PAYMENT).sum())

    def before(self, month: int) -> "Simulation":
        """As it stood when a month of the log began, so that the month can be played again."""
        entries, ends_at = self.entries, self.truth.month_start(month)
        billed = entries[(entries["what"] == What.CHARGE) & (entries["step"] == 1)]
        billed = billed[
            (billed["at"] >= ends_at) & (billed["at"] < self.truth.month_start(month + 1))
        ]
        billed = billed[np.argsort(billed["customer"])]
        bills = self.truth.invoices(billed["customer"], month)
        bills["card"] = billed["card"]
        return Simulation(
            self.truth, self.merchant, entries[entries["at"] < ends_at], ends_at, bills
        )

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
    """A customer makes about one attempt a month, and about one invoice in twelve fails."""
    if not (customers >= 1 and 1 <= months <= MAX_MONTHS and customers * months <= MAX_INVOICES):
        raise InvalidInputError(
            f"simulate 1 to {MAX_MONTHS} months and 1 to {MAX_INVOICES:,} invoices"
            " (customers times months)"
        )
    if not 0 <= seed < 2**32:
        raise InvalidInputError(f"the seed lies between 0 and {2**32 - 1}")
    truth = Truth.create(world_named(world), customers, FIRST_MONTH, months, seed)
    merchant, parts = merchant or Merchant(), []
    stays, cards = np.ones(customers, bool), np.zeros(customers, np.int32)
    for month in range(months + 1):
        billed = np.flatnonzero(stays & (truth.people.joins <= month))
        bills = truth.invoices(billed, month)
        bills["card"] = cards[billed]
        if month < months:
            parts.append(_bill(truth, merchant, bills))
            _move_on(truth, parts[-1], stays, cards)
    entries, ends_at = np.concatenate(parts), truth.month_start(months)
    order = np.argsort(entries["at"], kind="stable")
    order = order[entries["at"][order] < ends_at]
    return Simulation(truth, merchant, entries.take(order), ends_at, bills)


def _bill(truth: Truth, merchant: Merchant, bills: Array) -> Array:
    journal = Journal()
    failed = charge(truth, bills, bills["due_at"], journal)
    window = merchant.window_days
    collect(truth, failed, lambda unpaid, _: merchant.next_retry(truth, unpaid), window, journal)
    return journal.entries()


def _move_on(truth: Truth, entries: Array, stays: Array, cards: Array) -> None:
    """Note the month's new cards, and who has gone."""
    what, cause, who = entries["what"], entries["cause"], entries["customer"]
    cards[who[what == What.UPDATE]] += 1
    first = entries[(what == What.CHARGE) & (entries["step"] == 1)]
    stays[first["customer"]] = truth.random.uniform("forgiven", first["number"]) < FORGIVEN
    stays[who[(what <= What.OWN_PAYMENT) & (cause == Cause.APPROVED)]] = True
    stays[who[cause >= Cause.EXPIRED]] = False
    stays[who[what == What.UPDATE]] = True
    stays[who[what >= What.CANCELLATION]] = False
