"""Collects invoices round by round, under any timing. The log and every replay go through here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from recoup.domain.times import DAY, FOREVER, MINUTE
from recoup.numeric.arrays import Array
from recoup.simulation.truth import Cause, Truth

# One charge or piece of news. A charge by the customer is made with a card of their own choosing.
ENTRY = np.dtype(
    [
        *((name, "i8") for name in ("at", "known_at")),
        *((name, "i4") for name in ("number", "customer", "card")),
        ("step", "i2"),
        ("what", "i1"),
        ("cause", "i1"),
        ("new_details", "?"),
    ],
    align=True,
)


class What(IntEnum):
    CHARGE = 0
    OWN_PAYMENT = 1
    UPDATE = 2
    CANCELLATION = 3
    DISPUTE = 4


@dataclass
class Journal:
    parts: list[Array] = field(default_factory=list)

    def add(self, what: What, bills: Array, at: Array, new_details: Array | bool = False) -> None:
        entries = np.zeros(len(bills), ENTRY)
        for name in ("number", "customer", "card"):
            entries[name] = bills[name]
        entries["at"], entries["what"], entries["step"] = at, what, bills["tries"]
        entries["known_at"] = bills["known_at"] if what is What.CHARGE else at
        entries["cause"] = bills["cause"] if what is What.CHARGE else Cause.APPROVED
        entries["new_details"] = new_details
        self.parts.append(entries)

    def entries(self) -> Array:
        return np.concatenate([np.zeros(0, ENTRY), *self.parts])


# For each unpaid invoice, the time of its next retry, or FOREVER.
Timing: TypeAlias = Callable[[Array, Journal], Array]


def charge(truth: Truth, bills: Array, at: Array, journal: Journal) -> Array:
    """Charge each invoice, bring it up to date, and return those that are still unpaid."""
    new_details = bills["updated"] & (bills["cause"] >= Cause.EXPIRED)
    bills["cause"], bills["known_at"] = truth.charge(bills, at), truth.known_at(bills, at)
    bills["last_at"] = at
    bills["tries"] += 1
    journal.add(What.CHARGE, bills, at, new_details)
    told = (bills["cause"] >= Cause.EXPIRED) & (bills["updates_at"] == FOREVER)
    bills["updates_at"][told] = (bills["known_at"] + bills["updates_after"])[told]
    _dispute_some(truth, bills[bills["cause"] == Cause.APPROVED], journal)
    return np.extract(bills["cause"] != Cause.APPROVED, bills)


def collect(
    truth: Truth, bills: Array, timing: Timing, window_days: float, journal: Journal
) -> None:
    """Retry failed invoices until each is paid, cancelled or out of time."""
    while len(bills):
        ends = bills["due_at"] + round(window_days * DAY)
        retry_at = timing(bills, journal)
        update_at = np.where(bills["updated"], FOREVER, bills["updates_at"])
        # No one acts while a charge is on its way.
        pays_at, cancels_at, update_at = (
            np.maximum(at, bills["known_at"] + MINUTE)
            for at in (bills["pays_at"], bills["cancels_at"], update_at)
        )
        times = np.array([retry_at, update_at, pays_at, cancels_at, ends])
        first, at = times.argmin(axis=0), times.min(axis=0)
        for index, what in enumerate((What.UPDATE, What.OWN_PAYMENT, What.CANCELLATION), start=1):
            journal.add(what, bills[first == index], at[first == index])
        bills["updated"] |= first == 1
        bills["card"] += first == 1
        going_on = first <= 1
        bills = charge(truth, bills[going_on], (at + MINUTE * (first == 1))[going_on], journal)


def _dispute_some(truth: Truth, paid: Array, journal: Journal) -> None:
    probability = truth.world.disputed_a_recovery * np.where(paid["tries"] > 1, 1, 0.1)
    disputed = paid[truth.random.uniform("dispute", paid["number"]) < probability]
    later = (5 + disputed["number"].astype(np.int64) % 9) * DAY
    journal.add(What.DISPUTE, disputed, disputed["known_at"] + later)
