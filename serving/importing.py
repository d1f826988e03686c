"""Adds a log's history to the ledger."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd
import sqlalchemy as sa

from ledger import schema
from ledger.book import Book
from policy_gate.frames import attempts_of
from policy_gate.records import Attempt, Event
from policy_gate.reports import identities
from serving.admission import admissible
from serving.desk import Desk
from serving.messages import News

# Large commits are quicker, but a service that uses the ledger has to wait for each.
_AT_ONCE, _AT_ONCE_IN_SERVICE = 25_000, 2000
_REPORTED_EVERY = 50_000


def import_history(
    desk: Desk, attempts: pd.DataFrame, events: Sequence[Event], progress: Callable[[str], None]
) -> int:
    """Returns how many facts were new. A log that conflicts with the ledger adds none."""
    # A card's attempts go in together, so no part has to read back the parts before it.
    rows = attempts.sort_values(["payment_method_id", "attempted_at"])
    size = _AT_ONCE_IN_SERVICE if _has_rows(desk, schema.decisions) else _AT_ONCE
    if _has_rows(desk, schema.facts):
        for part in _parts(rows, size, lambda done: progress(f"Checked {done}")):
            _check(desk, part)
    # Events go first: an attempt seen without the news that it was paid could earn a retry.
    stored = desk.record(News(events=list(events))).stored if events else 0
    parts = _parts(rows, size, lambda done: progress(f"Stored {done}"))
    return stored + sum(desk.record(News(attempts=part)).stored for part in parts)


def _parts(rows: pd.DataFrame, size: int, report: Callable[[str], None]) -> Iterator[list[Attempt]]:
    for start in range(0, len(rows), size):
        if start and start % _REPORTED_EVERY == 0:
            report(f"{start:,} of {len(rows):,} attempts")
        yield attempts_of(rows.iloc[start : start + size])


def _has_rows(desk: Desk, table: sa.Table) -> bool:
    with desk.ledger.reading() as connection:
        return connection.scalar(sa.func.max(table.c.id)) is not None


def _check(desk: Desk, attempts: list[Attempt]) -> None:
    keys = {key for attempt in attempts for key in identities(attempt)}
    with desk.ledger.reading() as connection:
        admissible(attempts, Book(connection, keys, desk.clock, locking=False, whole=False))
