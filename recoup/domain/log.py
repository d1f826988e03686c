"""An attempt log that has been read and checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from recoup.domain.problems import Origins
from recoup.domain.records import Attempt, Event
from recoup.numeric.arrays import Array


@dataclass(frozen=True)
class Log:
    """`attempts` has the columns of `COLUMN_TYPES`, and one row an attempt.

    Its reports are joined, and returns and resolutions applied. `notes` are for the user.
    """

    attempts: pd.DataFrame
    events: list[Event] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    read_from: Origins | None = None

    @property
    def origins(self) -> Origins:
        """Each attempt's file and row, or else its place in `attempts`."""
        size = len(self.attempts)
        if self.read_from is not None and len(self.read_from.rows) == size:
            return self.read_from
        return Origins(["attempt"], np.zeros(size, np.int8), np.arange(1, size + 1))


TIME_COLUMNS = ("attempted_at", "resolved_at")


_TYPES = {
    "attempted_at": "datetime64[us, UTC]",
    "resolved_at": "datetime64[us, UTC]",
    "attempt_id": "str",
    "provider_reference": "str",
    "decision_id": "str",
    "amount_minor": "int64",
    "details_changed": "bool",
    "mandate_forbids_retry": "bool",
    "propensity": "float64",
    "billing_period_days": "Int64",
}


# A log's frame has every field, each attempt once, and values as `Attempt` keeps them.
COLUMN_TYPES: dict[str, Any] = {
    name: _TYPES.get(name, "category") for name in Attempt.__struct_fields__
}


def frame_of(attempts: Sequence[Attempt]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: pd.Series([getattr(attempt, name) for attempt in attempts], dtype=object).astype(
                kind
            )
            for name, kind in COLUMN_TYPES.items()
        }
    )


def attempts_of(frame: pd.DataFrame) -> list[Attempt]:
    names = [name for name in COLUMN_TYPES if frame[name].notna().any()]
    rows = zip(*(plain_values(frame[name]) for name in names), strict=True)
    return [Attempt(**dict(zip(names, row, strict=True))) for row in rows]


def column_micros(column: "pd.Series[Any]") -> Array:
    """Microseconds; a missing time is below every other."""
    return column.to_numpy("datetime64[us]").view(np.int64)


def codes_of(column: "pd.Series[Any]") -> Array:
    """A number for each value, and NONE for the missing."""
    if isinstance(column.array, pd.Categorical):
        return column.array.codes
    return column.to_numpy() if column.dtype == bool else pd.factorize(column, size_hint=64)[0]


def plain_values(column: "pd.Series[Any]") -> list[Any]:
    """Plain Python values, with None for the missing."""
    if isinstance(column.array, pd.Categorical):
        # Converting a categorical would convert all of its categories.
        which, used = pd.factorize(column.array.codes)
        words = column.array.categories.array.take(used, allow_fill=True)
        return list(np.array(plain_values(pd.Series(words)), object)[which].tolist())
    plain = column.dt.to_pydatetime() if column.name in TIME_COLUMNS else column
    return list(np.where(column.isna(), np.array(None), np.array(plain, object)).tolist())
