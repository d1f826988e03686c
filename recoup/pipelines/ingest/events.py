"""A file of events, in any format that a log may have."""

import unicodedata
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np

from recoup.domain.errors import ConflictError, InvalidInputError
from recoup.domain.masking import mask
from recoup.domain.output import pluralise
from recoup.domain.problems import InvalidLogError, Problem
from recoup.domain.records import Event, EventType
from recoup.domain.times import to_datetime
from recoup.pipelines.ingest.cells import Cells
from recoup.pipelines.ingest.files import sheets_in
from recoup.pipelines.ingest.moments import MISSING
from recoup.pipelines.ingest.options import ReadOptions
from recoup.pipelines.ingest.sheet import Loading
from recoup.providers.mapping.amounts import minor_units
from recoup.providers.mapping.fields import flag, one_of
from recoup.providers.mapping.layout import TIME_FIELDS, built_in_layouts

_FIELDS = Event.__struct_fields__
_LAYOUT = msgspec.structs.replace(
    built_in_layouts()["events"], columns={name: name for name in _FIELDS}
)
_READERS: dict[str, Callable[[str], Any]] = {
    "type": one_of(get_args(EventType)),
    "status": one_of(("failed", "succeeded")),
    "verified": flag,
    **dict.fromkeys(
        ("amount_minor", "refunded_total_minor"),
        partial(minor_units, _LAYOUT, None, major=None, currency="USD"),
    ),
}


def read_events(path: Path, options: ReadOptions, pool: Executor) -> tuple[list[Event], list[str]]:
    events, notes = list[Event](), []
    is_empty = path.is_file() and not path.stat().st_size
    sheets = [] if is_empty else sheets_in(path, _LAYOUT.keys, options.encoding)
    sheets = [sheet for sheet in sheets if sheet.keys]
    if sheets and not any(_LAYOUT.fits(sheet.keys) for sheet in sheets):
        lacking = ", ".join(_LAYOUT.lacks(sheets[0].keys))
        raise InvalidInputError(f"{path} lacks what every event has: {lacking}")
    for sheet in sheets:
        if not _LAYOUT.fits(sheet.keys):
            notes.append(f"Skipped {sheet.name}: it holds no events")
            continue
        cells = Cells(Loading(sheet, _LAYOUT, pool), options)
        events += _events(cells)
        notes += [*cells.notes, *cells.unread()]
    return events, [f"Read {pluralise(len(events), 'event')} from {path}", *notes]


def each_once(events: Iterable[Event]) -> list[Event]:
    by_id: dict[str, Event] = {}
    for event in events:
        if by_id.setdefault(event.event_id, event) != event:
            raise ConflictError(f"two events that differ have the id {event.event_id}")
    return list(by_id.values())


def _events(cells: Cells) -> list[Event]:
    cells.drop_all_but_records("type", "occurred_at")
    columns = {name: _values(cells, name) for name in _FIELDS if cells.has(name)}
    if cells.problems:
        raise InvalidLogError(cells.problems)
    events, failed = [], dict[str, list[int]]()
    for index, row in enumerate(zip(*columns.values(), strict=True)):
        fields = {name: v for name, v in zip(columns, row, strict=True) if v is not None}
        try:
            events.append(msgspec.convert(fields, Event))
        except msgspec.ValidationError as error:
            failed.setdefault(mask(str(error)), []).append(index)
    for cause, rows in failed.items():
        where = cells.origins.where(np.array(rows))
        cells.problems.append(Problem("event", len(rows), where, None, f"is invalid: {cause}"))
    if cells.problems:
        raise InvalidLogError(cells.problems)
    return events


def _values(cells: Cells, name: str) -> list[Any]:
    if name in TIME_FIELDS:
        times = cells.times(name, may_be_ahead=name == "retry_at").tolist()
        return [None if at == MISSING or cells.problems else to_datetime(at) for at in times]
    read = _READERS.get(name, partial(unicodedata.normalize, "NFC"))
    return list(cells.read(name, lambda text: text and read(text)).cells().to_pylist())
