"""Lets several processes share a queue table, such as the outbox or the stored webhooks."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from recoup.ledger.database import Ledger


def claim(
    ledger: Ledger, table: sa.Table, is_due: sa.ColumnElement[bool], lease_until: int, limit: int
) -> Sequence[Any]:
    """Lease the earliest due rows. If the caller dies, they are due again at `lease_until`."""
    (key,) = table.primary_key
    due = sa.select(table).where(is_due).order_by(table.c.next_at)
    # Most polls find nothing, and those should not wait for SQLite's single write lock.
    with ledger.reading() as connection:
        if connection.execute(due.limit(1)).first() is None:
            return []
    with ledger.writing() as connection:
        rows = connection.execute(due.limit(limit).with_for_update(skip_locked=True)).all()
        claimed = key.in_([getattr(row, key.name) for row in rows])
        connection.execute(table.update().where(claimed).values(next_at=lease_until))
    return rows
