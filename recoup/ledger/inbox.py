"""Stores webhooks from the time they are received until they are processed."""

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


class IncomingWebhook(NamedTuple):
    webhook_id: str
    provider: str
    body: object


class StoredWebhook(NamedTuple):
    webhook_id: str
    provider: str
    received_at: int
    body: dict[str, Any]


class WebhookDeferral(NamedTuple):
    """When to try a webhook again, and why: it `awaits` an unknown id, or raised an `error`."""

    next_at: int
    awaits: str | None
    error: str | None


class UnprocessedWebhook(msgspec.Struct):
    webhook_id: str
    received_at: datetime
    next_at: datetime
    awaits: str | None
    error: str | None


_UPDATE_UNPROCESSED = webhooks.update().where(
    webhooks.c.webhook_id == sa.bindparam("id"), webhooks.c.next_at.is_not(None)
)


def store(ledger: Ledger, incoming: Sequence[IncomingWebhook], now: int) -> None:
    """Store new webhooks. A redelivery of a known one changes nothing."""
    times = {"received_at": now, "next_at": now}
    rows = [
        times | {"webhook_id": one.webhook_id, "provider": one.provider, "body": body_of(one.body)}
        # Inserting in a fixed order keeps two replicas from deadlocking.
        for one in sorted(incoming, key=lambda one: one.webhook_id)
    ]
    if rows:
        with ledger.writing() as connection:
            insert_new(connection, webhooks, rows)


def claim(
    ledger: Ledger, now: int, lease_until: int, limit: int, include_leased: bool
) -> list[StoredWebhook]:
    """Lease due webhooks. `include_leased` adds those that another process has not finished."""
    is_due = webhooks.c.next_at <= now
    if include_leased:
        never_tried = webhooks.c.awaits.is_(None) & webhooks.c.error.is_(None)
        is_due = (webhooks.c.next_at <= lease_until) & (is_due | never_tried)
    return [
        StoredWebhook(row.webhook_id, row.provider, row.received_at, msgspec.json.decode(row.body))
        for row in leases.claim(ledger, webhooks, is_due, lease_until, limit)
    ]


def finish(
    connection: sa.Connection, processed: Sequence[str], deferred: Mapping[str, WebhookDeferral]
) -> None:
    """Clear the bodies of processed webhooks, and reschedule the deferred ones."""
    if processed:
        cleared = dict.fromkeys(("next_at", "awaits", "error", "body"))
        connection.execute(
            _UPDATE_UNPROCESSED, [cleared | {"id": webhook_id} for webhook_id in processed]
        )
    if deferred:
        connection.execute(
            _UPDATE_UNPROCESSED,
            [one._asdict() | {"id": webhook_id} for webhook_id, one in deferred.items()],
        )


def resume_waiting(connection: sa.Connection, new_ids: Collection[str], now: int) -> None:
    """Make the webhooks that were waiting for any of `new_ids` due now."""
    waiting = webhooks.c.awaits.in_(new_ids)
    connection.execute(
        webhooks.update().where(waiting).values(next_at=now, awaits=None, error=None)
    )


def unprocessed(connection: sa.Connection) -> list[UnprocessedWebhook]:
    query = sa.select(webhooks).where(webhooks.c.next_at.is_not(None))
    return [
        UnprocessedWebhook(
            r.webhook_id, to_datetime(r.received_at), to_datetime(r.next_at), r.awaits, r.error
        )
        for r in connection.execute(query.order_by(webhooks.c.received_at))
    ]
