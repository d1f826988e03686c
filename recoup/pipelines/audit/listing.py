"""Breaches as rows that a person can read."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recoup.domain.log import plain_values
from recoup.domain.output import FORMULA
from recoup.domain.records import DECLINE_CODES
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE

_OF_ATTEMPT = (
    *("attempt_id", "payment_id", "payment_method_id", "attempted_at", "status"),
    *("amount_minor", "currency", "method", "network"),
)
_OF_CAUSE = ("attempt_id", *DECLINE_CODES)


def described(attempts: pd.DataFrame, rows: Array) -> pd.DataFrame:
    """Those attempts in plain values, with times in UTC."""
    return pd.DataFrame({name: _cells(attempts[name], rows) for name in _OF_ATTEMPT})


def with_causes(attempts: pd.DataFrame, found: Array) -> pd.DataFrame:
    causes = {f"after_{name}": _cells(attempts[name], found["after"]) for name in _OF_CAUSE}
    return described(attempts, found["row"]).assign(**causes)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    columns = [table[name].tolist() for name in table]
    names = [str(name) for name in table.columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def write_for_spreadsheets(table: pd.DataFrame, path: Path) -> None:
    """The byte-order mark tells Excel that the file is UTF-8."""
    safe = table.map(lambda cell: FORMULA.sub(r"\1'\2", cell) if isinstance(cell, str) else cell)
    safe.to_csv(path, index=False, encoding="utf-8-sig")


def _cells(column: "pd.Series[Any]", rows: Array) -> "pd.Series[Any]":
    taken = column.take(rows)
    if column.name == "attempted_at":
        times = np.datetime_as_string(taken.to_numpy("datetime64[us]"), "s", "UTC")
        return pd.Series(times.tolist(), dtype=object)
    return pd.Series(plain_values(taken), dtype=object).where(rows != NONE, None)
