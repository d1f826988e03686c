"""Builds the rows that describe attempts in audits and policy diffs."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recoup.domain.log import plain_values
from recoup.domain.output import FORMULA
from recoup.domain.records import DECLINE_CODES
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE

_ATTEMPT_COLUMNS = (
    *("attempt_id", "payment_id", "payment_method_id", "attempted_at", "status"),
    *("amount_minor", "currency", "method", "network"),
)
_CAUSE_COLUMNS = ("attempt_id", *DECLINE_CODES)


def describe_attempts(attempts: pd.DataFrame, rows: Array) -> pd.DataFrame:
    """The attempts at `rows`, in plain Python values, with times as text in UTC."""
    return pd.DataFrame({name: _cells(attempts[name], rows) for name in _ATTEMPT_COLUMNS})


def describe_breaches(attempts: pd.DataFrame, breaches: Array) -> pd.DataFrame:
    """Describe each breach's attempt, and the earlier attempt that it should not have followed."""
    causes = {f"after_{name}": _cells(attempts[name], breaches["after"]) for name in _CAUSE_COLUMNS}
    return describe_attempts(attempts, breaches["row"]).assign(**causes)


def to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    columns = [table[name].tolist() for name in table]
    names = [str(name) for name in table.columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def write_for_spreadsheets(table: pd.DataFrame, path: Path) -> None:
    """Write a CSV file with formulas escaped, and the byte-order mark that Excel needs."""
    safe = table.map(lambda cell: FORMULA.sub(r"\1'\2", cell) if isinstance(cell, str) else cell)
    safe.to_csv(path, index=False, encoding="utf-8-sig")


def _cells(column: "pd.Series[Any]", rows: Array) -> "pd.Series[Any]":
    taken = column.take(rows)
    if column.name == "attempted_at":
        times = np.datetime_as_string(taken.to_numpy("datetime64[us]"), "s", "UTC")
        return pd.Series(times.tolist(), dtype=object)
    return pd.Series(plain_values(taken), dtype=object).where(rows != NONE, None)
