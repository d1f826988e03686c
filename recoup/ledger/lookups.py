"""Stored decisions, policies and incidents, and the queues that a billing system polls."""

import json
from collections.abc import Collection
from datetime import datetime
from typing import Any, Literal, TypeAlias

import msgspec
import sqlalchemy as sa

from recoup.domain.decisions import Decision
from recoup.domain.errors import InvalidInputError
from recoup.domain.times import to_datetime
from recoup.ledger import schema
from recoup.ledger.rows import body_of, read_decision
from recoup.ledger.statements import insert_new, rows_with
from recoup.policy_gate.policy import Policy

Queue: TypeAlias = Literal["due", "contact", "overdue"]
MAX_PAGE = 1000

_payments, _decisions = schema.payments, schema.decisions
_QUEUES = {
    "due": _payments.c.retry_at,
    "contact": _payments.c.contact_since,
    "overdue": _payments.c.overdue_at,
}


class Page(msgspec.Struct):
    """One page of decisions. Pass `cursor` as `after` to get the next page."""

    decisions: list[Decision]
    cursor: str | None


class Incident(msgspec.Struct):
    """A problem with a payment that a person should look into, such as a duplicate charge."""

    payment_id: str
    kind: str
    noticed_at: datetime
    detail: str


class StoredPolicy(msgspec.Struct):
    """A policy as it was applied. `text` is the file, and `document` adds the built-in defaults."""

    digest: str
    version: str
    text: str
    document: dict[str, Any]


def decisions_by_id(connection: sa.Connection, ids: Collection[str]) -> dict[str, Decision]:
    rows = rows_with(connection, _decisions, "decision_id, body", {"decision_id": ids}, len(ids))
    return {decision_id: read_decision(body) for decision_id, body in rows}


def changes(connection: sa.Connection, after: str | None, limit: int) -> Page:
    """Each decision that became a payment's current one, oldest first."""
    start = _cursor_number(after or "0")
    query = sa.select(_decisions.c.id, _decisions.c.body).where(
        _decisions.c.id > start, ~_decisions.c.aside
    )
    rows = connection.execute(query.order_by(_decisions.c.id).limit(limit)).all()
    return Page([read_decision(body) for _, body in rows], str(rows[-1][0] if rows else start))


def queue(connection: sa.Connection, name: Queue, now: int, after: str | None, limit: int) -> Page:
    """The current decisions of the payments that wait in a queue, longest waiting first."""
    since, payment = _QUEUES[name], _payments.c.payment_id
    joined = _payments.join(_decisions, _payments.c.decision_id == _decisions.c.decision_id)
    query = sa.select(since, payment, _decisions.c.body).select_from(joined).where(since <= now)
    if name == "due":
        query = query.where(_payments.c.lapses_at > now)
    if after:
        at, _, last = after.partition(".")
        query = query.where(
            sa.tuple_(since, payment) > (_cursor_number(at), _cursor_payment_id(last))
        )
    rows = connection.execute(query.order_by(since, payment).limit(limit)).all()
    cursor = f"{rows[-1][0]}.{rows[-1][1].encode().hex()}" if len(rows) == limit else None
    return Page([read_decision(row[2]) for row in rows], cursor)


def lapsed(connection: sa.Connection, now: int, limit: int) -> list[str]:
    """The ids of payments whose retry was not confirmed in time."""
    query = sa.select(_payments.c.payment_id).where(
        _payments.c.retry_at <= now, _payments.c.lapses_at <= now
    )
    return list(connection.scalars(query.limit(limit)))


def next_retries(connection: sa.Connection, now: int, limit: int) -> list[str]:
    """The ids of payments with a live retry, soonest first."""
    query = sa.select(_payments.c.payment_id).where(
        _payments.c.retry_at.is_not(None), _payments.c.lapses_at > now
    )
    return list(connection.scalars(query.order_by(_payments.c.retry_at).limit(limit)))


def store_policy(connection: sa.Connection, policy: Policy, now: int) -> None:
    names = {"digest": policy.digest, "version": policy.version, "first_used_at": now}
    content = {"text": policy.text, "document": body_of(policy.document)}
    insert_new(connection, schema.policies, [names | content])


def stored_policies(connection: sa.Connection, digests: Collection[str]) -> list[StoredPolicy]:
    query = sa.select(schema.policies).where(schema.policies.c.digest.in_(digests))
    rows = connection.execute(query.order_by(schema.policies.c.first_used_at))
    return [StoredPolicy(r.digest, r.version, r.text, json.loads(r.document)) for r in rows]


def record_incident(
    connection: sa.Connection, payment_id: str, kind: str, now: int, detail: str
) -> None:
    """Records at most one incident of each kind for a payment."""
    row = {"payment_id": payment_id, "kind": kind, "noticed_at": now, "detail": detail}
    insert_new(connection, schema.incidents, [row])


def incidents(connection: sa.Connection, payment_id: str | None = None) -> list[Incident]:
    query = sa.select(schema.incidents).order_by(schema.incidents.c.noticed_at)
    if payment_id is not None:
        query = query.where(schema.incidents.c.payment_id == payment_id)
    rows = connection.execute(query)
    return [Incident(r.payment_id, r.kind, to_datetime(r.noticed_at), r.detail) for r in rows]


def _cursor_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise InvalidInputError("`after` is not a cursor from an earlier page")
    return int(text)


def _cursor_payment_id(text: str) -> str:
    try:
        return bytes.fromhex(text).decode().replace("\0", "")
    except ValueError:
        raise InvalidInputError("`after` is not a cursor from an earlier page") from None
