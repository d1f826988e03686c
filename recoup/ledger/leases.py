"""What the outbox and the stored webhooks share: rows that several processes take in turn."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from recoup.ledger.database import Ledger


def take(
    ledger: Ledger, table: sa.Table, is_due: sa.ColumnElement[bool], until: int, limit: int
) -> Sequence[Any]:
    """The first rows by `next_at`. If their taker dies, they come up again at `until`."""
    (key,) = table.primary_key
    due = sa.select(table).where(is_due).order_by(table.c.next_at)
    # Most looks find nothing, and those must not queue for SQLite's one writer.
    with ledger.reading() as connection:
        if connection.execute(due.limit(1)).first() is None:
            return []
    with ledger.writing() as connection:
        rows = connection.execute(due.limit(limit).with_for_update(skip_locked=True)).all()
        taken = key.in_([getattr(row, key.name) for row in rows])
        connection.execute(table.update().where(taken).values(next_at=until))
    return rows
