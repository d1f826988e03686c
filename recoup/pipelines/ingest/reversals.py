"""The refunds and disputes that an export reports, as events."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
from msgspec.structs import replace

from recoup.domain.output import pluralise
from recoup.domain.records import Event, EventType, refund_event_id
from recoup.domain.times import SECOND, to_datetime
from recoup.numeric.arrays import Array
from recoup.pipelines.ingest.column import EMPTY, Column, first_filled
from recoup.pipelines.ingest.moments import MISSING
from recoup.pipelines.ingest.part import Part, combined


def reversals(part: Part, refunds: Sequence[Part]) -> tuple[list[Event], list[str]]:
    """One event for each, however many exports report it, and notes."""
    disputed = _once_each(part, np.flatnonzero(part.times["disputed_at"] != MISSING))
    names = [f"dispute_of_{name}" for name in _values(part, "attempt_id", disputed)]
    at = part.times["disputed_at"][disputed]
    events = list(_events("payment_disputed", part, disputed, names, at, [None] * len(names)))
    own, notes = _own_rows(part, combined(refunds)) if refunds else ([], [])
    back = [*own, *_totals(part)]
    if back or events:
        found = f"{pluralise(len(back), 'refund')} and {pluralise(len(events), 'dispute')}"
        notes.insert(0, f"Found {found}, which count against net recovery")
    return [*events, *back], notes


def _totals(part: Part) -> Iterator[Event]:
    """Of charges whose own row says what has gone back. The latest export says the most."""
    said = [part.columns[name] for name in ("refunded_minor", "voided")]
    if not any(any(column.values.to_pylist()) for column in said):
        return iter(())
    total, voided = (column.numbers() for column in said)
    rows = np.flatnonzero(((total | voided) > 0) & part.succeeded)
    billed = part.columns["amount_minor"].take(rows).numbers()
    total[rows] = np.where(total[rows] > 0, total[rows], billed)
    rows = _once_each(part, rows[np.argsort(-total[rows], kind="stable")])
    amounts = total[rows].tolist()
    charges = _values(part, "attempt_id", rows)
    names = list(map(refund_event_id, charges, amounts))
    at = part.times["refunded_at"][rows]
    events = _events("payment_refunded", part, rows, names, at, amounts)
    return (
        replace(event, attempt_id=charge, refunded_total_minor=event.amount_minor)
        for event, charge in zip(events, charges, strict=True)
    )


def _own_rows(part: Part, refunds: Part) -> tuple[list[Event], list[str]]:
    """Of refunds that have a row each. One that names no charge goes by its invoice or order."""
    undone = refunds.columns["attempt_id"].codes[refunds.columns["voided"].numbers() > 0]
    made = refunds.succeeded & ~np.isin(refunds.columns["attempt_id"].codes, undone)
    refunds = refunds.take(_once_each(refunds, np.flatnonzero(made)))
    paid = np.flatnonzero(part.succeeded)
    named, charges = refunds.columns["refund_of"], part.columns
    by_charge = _found(named, first_filled([charges["refunded_as"], charges["attempt_id"]]), paid)
    by_payment = _found(refunds.columns["payment_id"], charges["payment_id"], paid)
    charge = np.where(named.filled, by_charge, by_payment)
    rows, lost = np.flatnonzero(charge != EMPTY), np.flatnonzero(charge == EMPTY)
    # Named as Adyen's webhook names it.
    names = [f"refundx{name}" for name in _values(refunds, "attempt_id", rows)]
    at, amounts = refunds.times["attempted_at"][rows], _values(refunds, "amount_minor", rows)
    events = list(_events("payment_refunded", part, charge[rows], names, at, amounts))
    note = f"Left out {pluralise(len(lost), 'refund')} of no charge in the log"
    return events, [f"{note} ({refunds.origins.where(lost)})"] if len(lost) else []


def _events(
    kind: EventType, part: Part, rows: Array, names: list[str], at: Array, amounts: list[Any]
) -> Iterator[Event]:
    """An event with no time, or only a date, still comes after its charge."""
    times = np.maximum(at, part.times["attempted_at"][rows] + SECOND).tolist()
    about = (_values(part, name, rows) for name in ("payment_id", "processor"))
    for name, time, amount, payment, processor in zip(names, times, amounts, *about, strict=True):
        yield Event(
            event_id=name[-255:],
            type=kind,
            occurred_at=to_datetime(time),
            payment_id=payment,
            amount_minor=amount,
            processor=processor,
        )


def _found(wanted: Column, among: Column, rows: Array) -> Array:
    """For each wanted value, the first of those `rows` that has it, or EMPTY."""
    indices = pc.index_in(wanted.values, among.take(rows).cells()).fill_null(EMPTY).to_numpy()
    found: Array = np.append(rows, EMPTY)[wanted.spread(indices, EMPTY)]
    return found


def _once_each(part: Part, rows: Array) -> Array:
    first: Array = rows[np.unique(part.columns["attempt_id"].codes[rows], return_index=True)[1]]
    return first


def _values(part: Part, name: str, rows: Array) -> list[Any]:
    return list(part.columns[name].take(rows).cells().to_pylist())
