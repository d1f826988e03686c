"""The worker's record of each charge, and of each call that it made for it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from recoup.domain.decisions import Charge
from recoup.ledger import leases
from recoup.ledger.database import Ledger
from recoup.ledger.rows import body_of
from recoup.ledger.schema import charges, outbox, sends
from recoup.ledger.statements import insert, rows_with


class Ending(NamedTuple):
    """How a call ended. With no `next_at`, the charge leaves the outbox."""

    key: str
    call: int
    result: str
    latency_ms: float
    detail: str | None
    next_at: int | None


read_charge = msgspec.json.Decoder(Charge).decode

_END_SEND = sends.update().where(
    sends.c.idempotency_key == sa.bindparam("key"), sends.c.number == sa.bindparam("call")
)
_IN_OUTBOX = outbox.c.idempotency_key == sa.bindparam("key")


def open_charge(connection: sa.Connection, charge: Charge, now: int, until: int) -> bool:
    """Record a charge and its first call, unless another charge has had its key."""
    key = charge.idempotency_key
    if by_key(connection, [key]):
        return False
    insert(connection, charges, [(key, charge.payment_id, body_of(charge))])
    insert(connection, outbox, [(key, charge.sender, until)])
    begin_send(connection, key, 1, now)
    return True


def begin_send(connection: sa.Connection, key: str, number: int, now: int) -> None:
    insert(connection, sends, [(key, number, now, None, None, None)])


def end_sends(connection: sa.Connection, endings: Sequence[Ending]) -> None:
    if endings:
        names = ("key", "call", "result", "latency_ms", "detail")
        connection.execute(_END_SEND, [{n: getattr(one, n) for n in names} for one in endings])
        reschedule(connection, {one.key: one.next_at for one in endings})


def reschedule(connection: sa.Connection, times: dict[str, int | None]) -> None:
    if done := [{"key": key} for key, at in times.items() if at is None]:
        connection.execute(outbox.delete().where(_IN_OUTBOX), done)
    if later := [{"key": key, "next_at": at} for key, at in times.items() if at is not None]:
        connection.execute(outbox.update().where(_IN_OUTBOX), later)


def by_key(connection: sa.Connection, keys: Collection[str]) -> list[Charge]:
    rows = rows_with(connection, charges, "body", {"idempotency_key": keys}, len(keys))
    return [read_charge(body) for (body,) in rows]


def take_unanswered(
    ledger: Ledger, senders: Collection[str], now: int, until: int, limit: int
) -> list[str]:
    is_due = (outbox.c.next_at <= now) & outbox.c.sender.in_(senders)
    return [row.idempotency_key for row in leases.take(ledger, outbox, is_due, until, limit)]


def last_send(connection: sa.Connection, key: str) -> tuple[int, str | None]:
    """Its number and its result."""
    query = sa.select(sends.c.number, sends.c.result).where(sends.c.idempotency_key == key)
    number, result = connection.execute(query.order_by(sends.c.number.desc()).limit(1)).one()
    return number, result
