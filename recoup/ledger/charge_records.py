"""Each of the worker's charges with what became of it, for timelines and reports."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import msgspec
import sqlalchemy as sa

from recoup.domain.decisions import Charge
from recoup.domain.records import Attempt, Fact, Status
from recoup.domain.times import to_datetime
from recoup.ledger import schema
from recoup.ledger.charges import read_charge
from recoup.ledger.rows import read_fact
from recoup.ledger.schema import charges, sends
from recoup.ledger.statements import rows_with

_AT_ONCE, _NO_LIMIT = 2000, 2**31 - 1
_ANSWERS = ("succeeded", "failed", "pending")


class Send(msgspec.Struct):
    """One call. It has no `result` while in flight, or if its worker died."""

    sent_at: datetime
    result: str | None
    latency_ms: float | None
    detail: str | None


class ChargeRecord(msgspec.Struct):
    """`latency_ms` is that of the call that the provider answered.

    `settled_by` says how the outcome became known: by the first call's `answer`, a `replay` of it,
    a `report` from a webhook or billing, or a `person`. `seconds_to_reconcile` runs from the
    confirmation until then, for a charge whose first call left the outcome unknown.
    """

    charge: Charge
    sends: list[Send]
    status: Status = "pending"
    latency_ms: float | None = None
    was_unknown: bool = False
    settled_by: Literal["answer", "replay", "report", "person"] | None = None
    seconds_to_reconcile: float | None = None


def charge_records(connection: sa.Connection, payment_id: str | None = None) -> list[ChargeRecord]:
    """Of one payment or of all, oldest first."""
    query = sa.select(charges.c.body)
    if payment_id is not None:
        query = query.where(charges.c.payment_id == payment_id)
    made = sorted(map(read_charge, connection.scalars(query)), key=lambda one: one.confirmed_at)
    parts = (made[start : start + _AT_ONCE] for start in range(0, len(made), _AT_ONCE))
    return [record for part in parts for record in _records(connection, part)]


def _records(connection: sa.Connection, made: Sequence[Charge]) -> list[ChargeRecord]:
    calls, news = defaultdict(list), defaultdict(list)
    keys = {"idempotency_key": [one.idempotency_key for one in made]}
    columns = "idempotency_key, number, sent_at, result, latency_ms, detail"
    for key, _, at, *rest in sorted(rows_with(connection, sends, columns, keys, _NO_LIMIT)):
        calls[key].append(Send(to_datetime(at), *rest))
    payments = {"payment_id": {one.payment_id for one in made}}
    columns = "id, payment_id, recorded_at, is_event, body"
    rows = rows_with(connection, schema.facts, columns, payments, _NO_LIMIT)
    for _, payment_id, at, is_event, body in sorted(rows):
        news[payment_id].append((to_datetime(at), read_fact(is_event, body)))
    return [_record(one, calls[one.idempotency_key], news[one.payment_id]) for one in made]


def _record(charge: Charge, calls: list[Send], news: list[tuple[datetime, Fact]]) -> ChargeRecord:
    record = ChargeRecord(charge, calls, was_unknown=calls[0].result not in (*_ANSWERS, "unsent"))
    record.latency_ms = next((one.latency_ms for one in calls if one.result in _ANSWERS), None)
    outcomes = [(at, fact) for at, fact in news if _settles(fact, charge)]
    if not outcomes:
        return record
    at, first = outcomes[0]
    succeeded = any(fact.status == "succeeded" for _, fact in outcomes)
    record.status = "succeeded" if succeeded else "failed"
    if not isinstance(first, Attempt):
        record.settled_by = "person"
    elif calls[0].result in ("succeeded", "failed", "unsent"):
        record.settled_by = "answer"
    else:
        record.settled_by = "replay" if calls[-1].result in ("succeeded", "failed") else "report"
    if record.was_unknown:
        record.seconds_to_reconcile = (at - charge.confirmed_at).total_seconds()
    return record


def _settles(fact: Fact, charge: Charge) -> bool:
    decided = isinstance(fact, Attempt) and fact.decision_id == charge.decision_id
    is_about = decided or fact.attempt_id == charge.attempt_id
    return is_about and fact.status in ("succeeded", "failed")
