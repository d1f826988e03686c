"""Attempts as they are read, a column at a time, and the frame that they become."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recoup.domain.log import COLUMN_TYPES, TIME_COLUMNS
from recoup.domain.problems import Origins
from recoup.numeric.arrays import Array
from recoup.pipelines.ingest.column import Column, side_by_side, stacked


class Part(NamedTuple):
    """`columns` and `times` have each field of an attempt, and what else its export told."""

    columns: dict[str, Column]
    times: dict[str, Array]
    origins: Origins

    @property
    def succeeded(self) -> Array:
        status = self.columns["status"]
        return status.spread(np.array(status.values.to_pylist(), str) == "succeeded", False)

    def take(self, rows: Array) -> "Part":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Part(columns, {n: at[rows] for n, at in self.times.items()}, self.origins.take(rows))


def combined(parts: Sequence[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    sizes = [len(part.origins.rows) for part in parts]
    return Part(
        {name: stacked([part.columns[name] for part in parts]) for name in parts[0].columns},
        {name: np.concatenate([part.times[name] for part in parts]) for name in parts[0].times},
        Origins(
            [part.origins.sheets[0] for part in parts],
            np.repeat(np.arange(len(parts), dtype=np.int32), sizes),
            np.concatenate([part.origins.rows for part in parts]),
        ),
    )


def frame_from(part: Part) -> pd.DataFrame:
    def series(name: str) -> "pd.Series[Any]":
        if name in TIME_COLUMNS:
            return pd.Series(part.times[name], dtype=COLUMN_TYPES[name], copy=False)
        return _series(part.columns[name], COLUMN_TYPES[name])

    columns = side_by_side(series, COLUMN_TYPES)
    return pd.DataFrame(dict(zip(COLUMN_TYPES, columns, strict=True)), copy=False)


def _series(column: Column, kind: Any) -> "pd.Series[Any]":
    if kind == "category":
        codes, values = column.compact()
        # The public constructor would copy millions of ids to prove again that they are distinct.
        dtype = pd.CategoricalDtype._from_fastpath(pd.Index(_text(values)), False)  # type: ignore[attr-defined]
        return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype, validate=False), copy=False)
    if kind == "str":
        return _text(column.cells())
    values = pd.array(column.values.to_pylist(), dtype=kind)
    taken = values.take(column.codes, allow_fill=not column.filled.all())
    return pd.Series(taken, dtype=kind, copy=False)


def _text(cells: Any) -> "pd.Series[Any]":
    return pd.Series(cells, dtype="str")
