"""Writes a timing dataset as Parquet or CSV."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from pipelines.writing import FORMULA, drafted
from policy_gate.errors import InvalidInputError

if TYPE_CHECKING:
    import pandas as pd

_SUFFIXES = (".parquet", ".csv")
# Ids, times and measures, which seldom repeat.
_VARIED = re.compile("_(id|at)$|_since_|_past_")


def check_destination(out: Path, overwrite: bool) -> None:
    if out.suffix.lower() not in _SUFFIXES:
        raise InvalidInputError(f"{out}: the name must end in {' or '.join(_SUFFIXES)}")
    # With several logs and a forgotten OUT, it would be the last of them.
    if out.exists() and out.stat().st_size and not overwrite and not _is_dataset(out):
        raise InvalidInputError(
            f"{out} exists and is not a timing dataset; choose another name, or pass --overwrite"
        )


def write_dataset(dataset: "pd.DataFrame", out: Path) -> None:
    columns = {str(name): pa.array(column) for name, column in dataset.items()}
    with drafted(out) as draft:
        (_write_parquet if out.suffix.lower() == ".parquet" else _write_csv)(columns, draft)


def _write_parquet(columns: dict[str, pa.Array], path: Path) -> None:
    # An id's dictionary has every id in the log, and would be written whole.
    plain = {name: _plain(column) for name, column in columns.items() if _VARIED.search(name)}
    repeating = [name for name in columns if name not in plain]
    options = {"use_dictionary": repeating, "write_statistics": ["attempted_at"]}
    parquet.write_table(pa.table(columns | plain), path, store_schema=False, **options)


def _write_csv(columns: dict[str, pa.Array], path: Path) -> None:
    csv.write_csv(pa.table({name: _as_text(_plain(one)) for name, one in columns.items()}), path)


def _plain(column: pa.Array) -> pa.Array:
    return column.cast(pa.large_string()) if pa.types.is_dictionary(column.type) else column


def _as_text(column: pa.Array) -> pa.Array:
    """A spreadsheet must show a cell, and never run it."""
    if not (pa.types.is_large_string(column.type) or pa.types.is_string(column.type)):
        return column
    return pc.replace_substring_regex(column, FORMULA.pattern, r"\1'\2")


def _is_dataset(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        with path.open("rb") as file:
            return b"hours_since_decline" in file.readline(4096)
    try:
        return "hours_since_decline" in parquet.read_schema(path).names
    except pa.ArrowInvalid:
        return False
