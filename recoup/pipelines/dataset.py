"""Builds a log's timing dataset, and writes it as Parquet or CSV."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from recoup.domain.attribute_columns import attribute_columns, column_from_values
from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log, plain_values
from recoup.domain.output import FORMULA, atomic_write
from recoup.features.dataset import timing_dataset
from recoup.policy_gate.log_history import history_of
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_file import load_policy

_SUFFIXES = (".parquet", ".csv")
# Matches the columns of ids, times and durations, whose values seldom repeat.
_MOSTLY_UNIQUE = re.compile("_(id|at)$|_since_|_past_")


def dataset_of(log: Log, policy: Policy | None = None) -> pd.DataFrame:
    """Build the timing dataset: a row of features and the outcome for each eligible retry.

    The policy provides the classification of decline codes and the exchange rates.
    """
    policy = load_policy(policy)
    return sort_dataset(timing_dataset(log.attempts, history_of(log, policy), policy.usd_rates))


def sort_dataset(dataset: pd.DataFrame) -> pd.DataFrame:
    """Sort by time and then id, so that the order does not depend on how the log was split."""
    keys = pa.table({name: pa.array(dataset[name]) for name in ("attempted_at", "attempt_id")})
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
    return _with_uniform_attributes(dataset.take(order.to_numpy()).reset_index(drop=True))


def _with_uniform_attributes(dataset: pd.DataFrame) -> pd.DataFrame:
    """A part of a split log may lack an attribute, or have numbers where another has text."""
    names = attribute_columns(dataset)
    mixed = (name for name in names if dataset[name].dtype in (object, "str"))
    dataset = dataset.assign(**{n: column_from_values(plain_values(dataset[n])) for n in mixed})
    last = [*names, "succeeded"]
    return dataset[[*dataset.columns.drop(last), *last]] if names else dataset


def check_destination(out: Path, overwrite: bool) -> None:
    """Refuse an unknown format, or an existing file that is not a timing dataset."""
    if out.suffix.lower() not in _SUFFIXES:
        raise InvalidInputError(f"{out}: the name must end in {' or '.join(_SUFFIXES)}")
    # If the user lists several logs and forgets OUT, the last log would be overwritten.
    if out.exists() and out.stat().st_size and not overwrite and not _is_dataset(out):
        raise InvalidInputError(
            f"{out} exists and is not a timing dataset; choose another name, or pass --overwrite"
        )


def write_dataset(dataset: pd.DataFrame, out: Path) -> None:
    columns = {str(name): pa.array(column) for name, column in dataset.items()}
    with atomic_write(out) as draft:
        (_write_parquet if out.suffix.lower() == ".parquet" else _write_csv)(columns, draft)


def _write_parquet(columns: dict[str, pa.Array], path: Path) -> None:
    # An id column's dictionary has every id in the log, and Parquet would store all of them.
    plain = {
        name: _decode_dictionary(column)
        for name, column in columns.items()
        if _MOSTLY_UNIQUE.search(name)
    }
    repeating = [name for name in columns if name not in plain]
    options = {"use_dictionary": repeating, "write_statistics": ["attempted_at"]}
    parquet.write_table(pa.table(columns | plain), path, store_schema=False, **options)


def _write_csv(columns: dict[str, pa.Array], path: Path) -> None:
    csv.write_csv(
        pa.table(
            {
                FORMULA.sub(r"\1'\2", name): _escape_formulas(_decode_dictionary(one))
                for name, one in columns.items()
            }
        ),
        path,
    )


def _decode_dictionary(column: pa.Array) -> pa.Array:
    return column.cast(pa.large_string()) if pa.types.is_dictionary(column.type) else column


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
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
