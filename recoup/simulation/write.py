"""Writes a simulated log to a file, and its events to a second file beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from recoup.domain.attribute_columns import attribute_columns
from recoup.domain.attributes import PREFIX
from recoup.domain.errors import InvalidInputError
from recoup.domain.output import atomic_write
from recoup.simulation.records import attempt_table, events_of
from recoup.simulation.simulate import Simulation

SUFFIXES = (".csv", ".parquet", ".jsonl")
_ROWS_PER_CHUNK = 250_000


def events_path(out: Path) -> Path:
    return out.with_suffix(".events.jsonl")


def check_destination(out: Path, overwrite: bool) -> None:
    """Refuse an unknown file type, or an existing file that might be a real log."""
    if out.suffix.lower() not in SUFFIXES:
        raise InvalidInputError(f"{out}: the file name must end in one of {', '.join(SUFFIXES)}")
    for path in (out, events_path(out)):
        if path.exists() and path.stat().st_size and not overwrite:
            raise InvalidInputError(f"{path} exists; choose another name, or pass --overwrite")


def write_log(simulation: Simulation, out: Path) -> None:
    """Write the attempts in the format that the file's extension names, and write the events."""
    entries, suffix = simulation.entries, out.suffix.lower()
    tables = (
        attempt_table(
            simulation.truth, entries[start : start + _ROWS_PER_CHUNK], simulation.ends_at
        )
        for start in range(0, max(len(entries), 1), _ROWS_PER_CHUNK)
    )
    with atomic_write(out) as temporary:
        if suffix == ".parquet":
            _write_tables(tables, parquet.ParquetWriter, temporary)
        elif suffix == ".csv":
            unquoted = csv.WriteOptions(quoting_style="none")
            _write_tables(
                map(_times_as_text, tables), csv.CSVWriter, temporary, write_options=unquoted
            )
        else:
            _write_json_lines(map(_times_as_text, tables), temporary)
        events_path(out).write_bytes(msgspec.json.Encoder().encode_lines(events_of(entries)))


def _write_tables(tables: Iterator[Any], writer: Any, path: Path, **options: Any) -> None:
    first = next(tables)
    with writer(str(path), first.schema, **options) as file:
        file.write_table(first)
        for table in tables:
            file.write_table(table)


def _write_json_lines(tables: Iterator[Any], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for table in tables:
            frame = table.to_pandas()
            if names := attribute_columns(frame):
                # A JSON record has its attributes in one object.
                attributes = frame[names].rename(columns=lambda name: name.removeprefix(PREFIX))
                frame = frame.drop(columns=names).assign(attributes=attributes.to_dict("records"))
            frame.to_json(file, orient="records", lines=True)


def _times_as_text(table: Any) -> Any:
    """Format the time columns as ISO 8601, such as 2024-07-01T09:30:00Z."""
    for name in ("attempted_at", "resolved_at"):
        # Casting is several times faster than strftime.
        plain = table[name].cast(pa.timestamp("s")).cast(pa.string())
        text = pc.binary_join_element_wise(pc.binary_replace_slice(plain, 10, 11, "T"), "Z", "")
        table = table.set_column(table.schema.get_field_index(name), name, text)
    return table
