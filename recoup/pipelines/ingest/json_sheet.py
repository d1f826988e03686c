"""JSON objects as a table, with a column for each path of keys."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recoup.domain.errors import InvalidInputError
from recoup.pipelines.ingest.json_lines import flat_table
from recoup.pipelines.ingest.json_values import decoded, json_texts
from recoup.pipelines.ingest.sheet import TEXT, Sheet, batches, text_array
from recoup.providers.mapping.layout import normalise_name

# Where API lists, events and webhook bodies keep their records.
_ENVELOPES = (
    *("data", "object", "resources", "charges", "charge"),
    *("notificationItems", "NotificationRequestItem", "attempts", "transactions", "events"),
    *("_airbyte_data", "record"),
)
_OF_A_RECORD = {"amount", "currency", "event_id"}


def json_sheet(path: Path, known: Collection[str], encoding: str | None) -> Sheet:
    values = (decoded(path, *numbered) for numbered in json_texts(path, encoding))
    parts = batches(record for value in values for record in _records(path, value))
    head = list(islice(parts, 2))
    if len(head) < 2 or encoding or (table := flat_table(path, head[0])) is None:
        return _sheet_of(path, chain(head, parts), known)
    cells = dict(enumerate(table.columns))
    return Sheet(
        str(path),
        table.column_names,
        lambda wanted: {p: cells.pop(p) for p in wanted},
        unit="record",
    )


def _sheet_of(path: Path, parts: Iterable[list[dict[str, Any]]], known: Collection[str]) -> Sheet:
    stems = {name[:end] for name in known for end in range(1, len(name))}
    names: dict[str, str] = {}
    chunks: list[tuple[int, dict[str, Any]]] = []
    for batch in parts:
        cells: dict[str, Any] = {}
        for name, column in _columns(batch, "", stems):
            names.setdefault(plain := normalise_name(name), name)
            if plain in known:
                texts = text_array(column)
                cells[plain] = pc.coalesce(cells[plain], texts) if plain in cells else texts
        chunks.append((len(batch), cells))
    keys = list(names)

    def whole(name: str) -> Any:
        return pa.chunked_array([c.get(name, pa.nulls(size, TEXT)) for size, c in chunks], TEXT)

    return Sheet(
        str(path),
        list(names.values()),
        lambda wanted: {index: whole(keys[index]) for index in wanted},
        unit="record",
    )


def _records(path: Path, value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _records(path, item)
        return
    if not isinstance(value, dict):
        raise InvalidInputError(f"{path} holds a JSON value that is not an object")
    if _OF_A_RECORD.isdisjoint(value):
        for name in _ENVELOPES:
            if isinstance(value.get(name), list | dict):
                yield from _records(path, value[name])
                return
    yield value


def _columns(
    records: list[dict[str, Any]], prefix: str, stems: Collection[str]
) -> Iterator[tuple[str, list[Any]]]:
    """A key may hold an id in one record and the whole object in the next."""
    for name in (*records[0], *sorted(set().union(*records) - set(records[0]))):
        column = [record.get(name) for record in records]
        if not {dict, list}.isdisjoint(map(type, column)):
            if normalise_name(prefix + name) in stems:
                inner = [value if isinstance(value, dict) else {} for value in column]
                yield from _columns(inner, f"{prefix}{name}.", stems)
            column = [None if isinstance(value, dict | list) else value for value in column]
        yield prefix + name, column
