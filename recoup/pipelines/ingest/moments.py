"""A column of times as microseconds in UTC. The machine's own zone plays no part."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recoup.domain.records import EARLIEST, LATEST
from recoup.domain.times import DAY, SECOND, to_micros
from recoup.numeric.arrays import Array
from recoup.pipelines.ingest.column import Column, Failure, each, first_filled, text_column, trimmed
from recoup.pipelines.ingest.dates import (
    NOT_A_TIME,
    clock_time,
    day_start,
    evident_order,
    zone_named,
)
from recoup.pipelines.ingest.sheet import TEXT

MISSING = np.iinfo(np.int64).min

_PARTS = (
    r"^(?P<date>.*?)(?:[Tt\pZ,_]+(?P<clock>\d\d?:\d\d(?::\d\d)?|\d{6})(?:[.,](?P<fraction>\d+))?"
    r"[\s\pZ]*(?:(?P<half>[AaPp])\.?[Mm]\b\.?)?[\s\pZ]*(?P<zone>.*))?$"
)
_A_COUNT = r"^(\d{5}|\d{9,10}|\d{12,13}|\d{15,16})([.,]\d+)?$"
_SPREADSHEET_DAYS_TO_1970 = 25_569


class Habits(NamedTuple):
    """What holds where the values are silent. `day_first` is the user's word, and outranks them."""

    zone: str | None
    home: str | None
    day_first: bool | None
    usually_day_first: bool | None = None


class Moments(NamedTuple):
    at: Array
    failures: list[Failure]
    # Rows whose time could only be narrowed down, by what is in doubt.
    doubts: dict[str, Array]
    day_first: bool | None = None


def read_moments(cells: Any, zones: Column, habits: Habits) -> Moments:
    """`zones` holds the zones of times that name none themselves."""
    cells = _typed(cells)
    if pa.types.is_timestamp(cells.type):
        at = _whole_numbers(cells.cast(pa.timestamp("us", cells.type.tz), safe=False))
        read = Moments(at, [], {})
        if cells.type.tz is None:
            _to_utc(read, at != MISSING, zones, habits)
    else:
        read = _written(cells, zones, habits)
    outside = (read.at != MISSING) & (
        (read.at < to_micros(EARLIEST)) | (read.at >= to_micros(LATEST))
    )
    complaint = f"does not lie between the years {EARLIEST.year} and {LATEST.year}"
    failures = [*read.failures, Failure(np.flatnonzero(outside), complaint)]
    return read._replace(failures=[failure for failure in failures if len(failure.rows)])


def _typed(cells: Any) -> Any:
    """Timestamps where Arrow can tell them, as it can from ISO 8601 at a great pace; else text."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_timestamp(cells.type):
        return cells
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.decimal128(38, 10), safe=False)
    cells = cells if pa.types.is_string(cells.type) else cells.cast(TEXT)
    # A bare date is no time, and takes the long way so that the user hears of it.
    if (pc.min(pc.binary_length(cells)).as_py() or 0) > len("2026-03-04"):
        for zone in ("UTC", None):
            with suppress(pa.ArrowInvalid):
                # The first few say whether the rest are worth trying.
                cells[:100].cast(pa.timestamp("us", zone))
                return cells.cast(pa.timestamp("us", zone))
    return trimmed(cells)


def _written(texts: Any, zones: Column, habits: Habits) -> Moments:
    is_count = pc.match_substring_regex(texts, _A_COUNT).fill_null(False)
    parts = pc.extract_regex(pc.if_else(is_count, None, texts), _PARTS)
    date, clock, half, zone = (
        text_column(pc.struct_field(parts, name)) for name in ("date", "clock", "half", "zone")
    )
    orders = (habits.day_first, evident_order(date.values.to_pylist()), habits.usually_day_first)
    day_first = next((order for order in orders if order is not None), None)
    days, bad_days = each(partial(day_start, day_first=day_first), date)
    clocks, bad_clocks = each(clock_time, clock, half)
    fraction = pc.utf8_rpad(pc.struct_field(parts, "fraction").fill_null(""), 6, "0")
    local = (
        days.numbers() + clocks.numbers() + _whole_numbers(pc.utf8_slice_codeunits(fraction, 0, 6))
    )
    at = np.where(days.filled, local, MISSING)
    undated = ~date.filled & ~np.asarray(is_count) & np.asarray(texts.is_valid())
    failures = [*bad_days, *bad_clocks, Failure(np.flatnonzero(undated), NOT_A_TIME)]
    doubts = {"has no time of day; midnight was taken": days.filled & ~clock.filled}
    read = Moments(at, failures, doubts, day_first)
    is_local = days.filled
    counts = np.flatnonzero(np.asarray(is_count))
    at[counts], is_local[counts] = _counted(texts.filter(is_count))
    _to_utc(read, is_local, first_filled([zone, zones]), habits)
    return read


def _counted(texts: Any) -> tuple[Array, Array]:
    """Unix seconds, milliseconds or microseconds; or a spreadsheet's days, which are local."""
    count = pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_days = count < 1e5
    seconds = np.round((count - _SPREADSHEET_DAYS_TO_1970) * DAY / SECOND)
    scale = np.select([count < 1e11, count < 1e14], [SECOND, 1000], 1)
    return np.round(np.where(is_days, seconds * SECOND, count * scale)).astype(np.int64), is_days


def _to_utc(read: Moments, is_local: Array, zones: Column, habits: Habits) -> None:
    for code, text in enumerate([habits.zone, *zones.values.to_pylist()], -1):
        rows = np.flatnonzero(is_local & (zones.codes == code))
        try:
            if text is None:
                raise ValueError("names no zone; say which it is in, as in --timezone UTC")
            zone = text if code < 0 else zone_named(text, habits.home)
        except ValueError as error:
            read.failures.append(Failure(rows, str(error)))
            continue
        if isinstance(zone, int):
            read.at[rows] -= zone
        elif len(rows):
            _localise(read, rows, zone)


def _localise(read: Moments, rows: Array, zone: str) -> None:
    local = pd.DatetimeIndex(read.at[rows].view("datetime64[us]"))
    earlier, later = (
        local.tz_localize(zone, ambiguous=np.full(len(rows), summer), nonexistent="shift_forward")
        .tz_convert(None)
        .to_numpy("datetime64[us]")
        .view(np.int64)
        for summer in (True, False)
    )
    read.at[rows] = earlier
    doubt = "came twice when clocks went back; the first was taken"
    read.doubts.setdefault(doubt, np.zeros(len(read.at), bool))[rows] = earlier != later


def _whole_numbers(cells: Any) -> Array:
    return np.asarray(cells.cast(pa.int64()).fill_null(MISSING)).copy()
