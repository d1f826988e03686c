"""Webhooks between their arrival and their effect."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from recoup.domain.times import to_datetime
from recoup.ledger import leases
from recoup.ledger.database import Ledger
from recoup.ledger.rows import body_of
from recoup.ledger.schema import webhooks
from recoup.ledger.statements import insert_new


class Arrival(NamedTuple):
    webhook_id: str
    provider: str
    body: object


class Stored(NamedTuple):
    webhook_id: str
    provider: str
    received_at: int
    body: dict[str, Any]


class Delay(NamedTuple):
    """`awaits` is an id that the ledger does not know yet."""

    next_at: int
    awaits: str | None
    error: str | None


class Unprocessed(msgspec.Struct):
    webhook_id: str
    received_at: datetime
    next_at: datetime
    awaits: str | None
    error: str | None


_SET = webhooks.update().where(
    webhooks.c.webhook_id == sa.bindparam("id"), webhooks.c.next_at.is_not(None)
)


def store(ledger: Ledger, arrivals: Sequence[Arrival], now: int) -> None:
    """A repeat changes nothing."""
    times = {"received_at": now, "next_at": now}
    rows = [
        times | {"webhook_id": one.webhook_id, "provider": one.provider, "body": body_of(one.body)}
        # In one order, so that two replicas cannot each wait for a row of the other's.
        for one in sorted(arrivals, key=lambda one: one.webhook_id)
    ]
    if rows:
        with ledger.writing() as connection:
            insert_new(connection, webhooks, rows)


def take(ledger: Ledger, now: int, until: int, limit: int, taken_too: bool) -> list[Stored]:
    """With `taken_too`, also those that another process took and has not finished."""
    is_due = webhooks.c.next_at <= now
    if taken_too:
        unread = webhooks.c.awaits.is_(None) & webhooks.c.error.is_(None)
        is_due = (webhooks.c.next_at <= until) & (is_due | unread)
    return [
        Stored(row.webhook_id, row.provider, row.received_at, msgspec.json.decode(row.body))
        for row in leases.take(ledger, webhooks, is_due, until, limit)
    ]


def settle(connection: sa.Connection, done: Sequence[str], delayed: Mapping[str, Delay]) -> None:
    if done:
        cleared = dict.fromkeys(("next_at", "awaits", "error", "body"))
        connection.execute(_SET, [cleared | {"id": name} for name in done])
    if delayed:
        connection.execute(_SET, [one._asdict() | {"id": name} for name, one in delayed.items()])


def wake(connection: sa.Connection, learnt: Collection[str], now: int) -> None:
    """Webhooks that waited for these ids need wait no longer."""
    waiting = webhooks.c.awaits.in_(learnt)
    connection.execute(
        webhooks.update().where(waiting).values(next_at=now, awaits=None, error=None)
    )


def unprocessed(connection: sa.Connection) -> list[Unprocessed]:
    query = sa.select(webhooks).where(webhooks.c.next_at.is_not(None))
    return [
        Unprocessed(
            r.webhook_id, to_datetime(r.received_at), to_datetime(r.next_at), r.awaits, r.error
        )
        for r in connection.execute(query.order_by(webhooks.c.received_at))
    ]
