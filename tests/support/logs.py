"""Small logs and exports on disk."""

import csv
from pathlib import Path

from recoup.domain.log import attempts_of
from recoup.pipelines.ingest import ReadOptions, read_log

EXPORTS = Path(__file__).parents[1] / "pipelines" / "exports"
USUAL = {
    "attempt_id": "a",
    "payment_id": "inv",
    "payment_method_id": "pm",
    "attempted_at": "2026-03-04T09:30:00Z",
    "status": "failed",
    "amount": "20.00",
    "currency": "USD",
}


def write_log(path, *rows):
    """Each row is a declined attempt with an id of its own, unless it says otherwise."""
    full = [USUAL | {"attempt_id": f"a{number}"} | row for number, row in enumerate(rows)]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in full for name in row}))
        writer.writeheader()
        writer.writerows(full)
    return path


def read(source, **options):
    return attempts_of(read_log(source, ReadOptions(**options)).attempts)


def fields(attempts, names):
    return [tuple(getattr(attempt, name) for name in names.split()) for attempt in attempts]
