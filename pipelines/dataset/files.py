"""Builds a log's timing dataset, and writes it as Parquet or CSV."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from features.dataset import timing_dataset
from pipelines.log import Log
from pipelines.writing import FORMULA, drafted
from policy_gate.errors import InvalidInputError
from policy_gate.policy import Policy
from policy_gate.policy_file import load_policy

_SUFFIXES = (".parquet", ".csv")


def dataset_of(log: Log, policy: Policy | None = None) -> pd.DataFrame:
    """The policy says how decline codes are read, and what currencies are worth."""
    policy = policy or load_policy()
    return in_order(timing_dataset(log.attempts, log.history(policy), policy.usd_rates))


def in_order(dataset: pd.DataFrame) -> pd.DataFrame:
    """By time and then id, so that the order does not depend on how the log was split."""
    keys = pa.table({name: pa.array(dataset[name]) for name in ("attempted_at", "attempt_id")})
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
    return dataset.take(order.to_numpy()).reset_index(drop=True)


def check_destination(out: Path, overwrite: bool) -> None:
    if out.suffix.lower() not in _SUFFIXES:
        raise InvalidInputError(f"{out}: the name must end in {' or '.join(_SUFFIXES)}")
    # With several logs and a forgotten OUT, it would be the last of them.
    if out.exists() and out.stat().st_size and not overwrite and not _is_dataset(out):
        raise InvalidInputError(
            f"{out} exists and is not a timing dataset; choose another name, or pass --overwrite"
        )


def write_dataset(dataset: pd.DataFrame, out: Path) -> None:
    table = pa.table({name: _plain(pa.array(dataset[name])) for name in dataset})
    with drafted(out) as draft:
        if out.suffix.lower() == ".parquet":
            parquet.write_table(table, draft)
        else:
            csv.write_csv(pa.table([_as_text(c) for c in table.columns], table.column_names), draft)


def _plain(column: pa.Array) -> pa.Array:
    """A category's dictionary holds every id in the log, and would be written whole."""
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
