"""The dunning loop, which retries failed invoices. Simulated logs and backtests both use it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from recoup.domain.times import DAY, FOREVER, MINUTE
from recoup.numeric.arrays import Array
from recoup.simulation.truth import Cause, GroundTruth, is_hard_decline

# One charge attempt or event in the life of an invoice.
ENTRY = np.dtype(
    [
        ("at", "i8"),
        ("known_at", "i8"),
        ("number", "i4"),  # The invoice's number.
        ("customer", "i4"),
        ("card", "i4"),
        ("chance", "f4"),  # As in INVOICE.
        ("attempts", "i2"),  # How many times the merchant has charged the invoice so far.
        ("kind", "i1"),
        ("cause", "i1"),
        ("details_changed", "?"),
    ],
    align=True,
)


class EntryKind(IntEnum):
    """The kind of an ENTRY. The first two are charge attempts, and the others are events."""

    CHARGE = 0
    CUSTOMER_PAYMENT = 1  # The customer pays the invoice themselves, with another card.
    CARD_UPDATE = 2
    CANCELLATION = 3
    DISPUTE = 4


def is_attempt(entries: Array) -> Array:
    return np.isin(entries["kind"], (EntryKind.CHARGE, EntryKind.CUSTOMER_PAYMENT))


def is_first_attempt(entries: Array) -> Array:
    return np.asarray((entries["kind"] == EntryKind.CHARGE) & (entries["attempts"] == 1))


def is_approved(entries: Array) -> Array:
    return np.asarray(is_attempt(entries) & (entries["cause"] == Cause.APPROVED))


@dataclass
class Journal:
    """Collects ENTRY rows in the batches in which they were simulated."""

    batches: list[Array] = field(default_factory=list)

    def add(
        self, kind: EntryKind, invoices: Array, at: Array, details_changed: Array | bool = False
    ) -> None:
        entries = np.zeros(len(invoices), ENTRY)
        for name in ("number", "customer", "card", "chance"):
            entries[name] = invoices[name]
        entries["at"], entries["kind"], entries["attempts"] = at, kind, invoices["attempts"]
        entries["known_at"] = invoices["known_at"] if kind is EntryKind.CHARGE else at
        entries["cause"] = invoices["cause"] if kind is EntryKind.CHARGE else Cause.APPROVED
        entries["details_changed"] = details_changed
        self.batches.append(entries)

    def entries(self) -> Array:
        return np.concatenate([np.zeros(0, ENTRY), *self.batches])


# Returns the time of each unpaid invoice's next retry, or FOREVER for no retry.
NextRetry: TypeAlias = Callable[[Array, Journal], Array]


def charge(truth: GroundTruth, invoices: Array, at: Array, journal: Journal) -> Array:
    """Charge each invoice and update it in place. Return the invoices that are still unpaid."""
    details_changed = invoices["card_updated"] & is_hard_decline(invoices["cause"])
    truth.authorise(invoices, at)
    invoices["known_at"] = truth.outcome_known_at(invoices, at)
    invoices["last_attempt_at"] = at
    invoices["attempts"] += 1
    journal.add(EntryKind.CHARGE, invoices, at, details_changed)
    first_hard = is_hard_decline(invoices["cause"]) & (invoices["card_update_at"] == FOREVER)
    card_update_at = invoices["known_at"] + invoices["card_update_delay"]
    invoices["card_update_at"][first_hard] = card_update_at[first_hard]
    _add_disputes(truth, invoices[invoices["cause"] == Cause.APPROVED], journal)
    return np.extract(invoices["cause"] != Cause.APPROVED, invoices)


def run_dunning(
    truth: GroundTruth, invoices: Array, next_retry: NextRetry, window_days: float, journal: Journal
) -> None:
    """Retry failed invoices until each is paid or cancelled, or its retry window ends."""
    while len(invoices):
        retry_at = next_retry(invoices, journal)
        window_ends_at = invoices["due_at"] + round(window_days * DAY)
        pending_update_at = np.where(invoices["card_updated"], FOREVER, invoices["card_update_at"])
        # A customer does nothing while the outcome of a charge is pending.
        update_at, pays_at, cancels_at = (
            np.maximum(at, invoices["known_at"] + MINUTE)
            for at in (pending_update_at, invoices["customer_pays_at"], invoices["cancels_at"])
        )
        # Only the earliest of these happens in this round. A tie goes to the first one listed.
        times = np.array([retry_at, update_at, pays_at, cancels_at, window_ends_at])
        at, earliest = times.min(axis=0), times.argmin(axis=0)
        retried, updated, paid, cancelled, _ = (earliest == row for row in range(len(times)))
        journal.add(EntryKind.CARD_UPDATE, invoices[updated], at[updated])
        journal.add(EntryKind.CUSTOMER_PAYMENT, invoices[paid], at[paid])
        journal.add(EntryKind.CANCELLATION, invoices[cancelled], at[cancelled])
        invoices["card_updated"] |= updated
        invoices["card"] += updated
        # The merchant charges an updated card a minute later.
        charged = retried | updated
        invoices = charge(truth, invoices[charged], (at + MINUTE * updated)[charged], journal)


def _add_disputes(truth: GroundTruth, paid: Array, journal: Journal) -> None:
    """A payment that was recovered by a retry is ten times as likely to be disputed."""
    probability = truth.world.dispute_probability * np.where(paid["attempts"] > 1, 1, 0.1)
    disputed = paid[truth.random.uniform("dispute", paid["number"]) < probability]
    delay = (5 + disputed["number"].astype(np.int64) % 9) * DAY
    journal.add(EntryKind.DISPUTE, disputed, disputed["known_at"] + delay)
