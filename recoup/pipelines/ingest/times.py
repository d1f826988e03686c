"""Parses a column of times into microseconds in UTC. The machine's own zone is never used.

General date parsers guess when a date is ambiguous or incomplete. This one refuses it instead.
"""

import re
import unicodedata
from calendar import timegm
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cache, partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recoup.domain.records import EARLIEST, LATEST
from recoup.domain.times import DAY, HOUR, MINUTE, SECOND, known_zone, to_micros
from recoup.numeric.arrays import Array
from recoup.pipelines.ingest.columns import (
    EMPTY,
    TEXT,
    Column,
    InvalidRows,
    coalesce,
    map_distinct,
    text_column,
    trim,
)

# The value of an empty cell. It is also how NumPy stores NaT.
NO_TIME = np.iinfo(np.int64).min

_NOT_A_TIME = "is not a time such as 2026-03-04T09:30:00Z"
_DATE_CLOCK_ZONE = (
    r"^(?P<date>.*?)(?:[Tt\pZ,_]+(?P<clock>\d\d?:\d\d(?::\d\d)?|\d{6})(?:[.,](?P<fraction>\d+))?"
    r"[\s\pZ]*(?:(?P<am_pm>[AaPp])\.?[Mm]\b\.?)?[\s\pZ]*(?P<zone>.*))?$"
)
# A spreadsheet's serial day, or Unix time in seconds, milliseconds or microseconds.
_NUMERIC_TIME = r"^(\d{5}|\d{9,10}|\d{12,13}|\d{15,16})([.,]\d+)?$"
_SPREADSHEET_DAYS_TO_1970 = 25_569


class TimeSettings(NamedTuple):
    # The zone of a time that has none: the layout's, or else the user's.
    default_zone: str | None
    # The `--timezone` zone, which also decides what an abbreviation such as IST means.
    user_zone: str | None
    # `--day-first` or `--month-first`, which overrides what the dates themselves show.
    day_first: bool | None
    # The order to use if neither the user nor the dates give one.
    default_day_first: bool | None


class ParsedTimes(NamedTuple):
    micros: Array
    invalid: list[InvalidRows]
    # For each assumption that had to be made, a mask of the rows that it applies to.
    assumptions: dict[str, Array]
    # The order of day and month that was used, if any.
    day_first: bool | None = None


def parse_times(cells: Any, zones: Column, settings: TimeSettings) -> ParsedTimes:
    """Parse an Arrow array. `zones` is the export's zone column, for times that have no zone."""
    cells = _timestamps_or_text(cells)
    if pa.types.is_timestamp(cells.type):
        micros = _to_integers(cells.cast(pa.timestamp("us", cells.type.tz), safe=False))
        times = ParsedTimes(micros, [], {})
        if cells.type.tz is None:
            _convert_to_utc(times, micros != NO_TIME, zones, settings)
    else:
        times = _parse_text(cells, zones, settings)
    out_of_range = (times.micros != NO_TIME) & (
        (times.micros < to_micros(EARLIEST)) | (times.micros >= to_micros(LATEST))
    )
    message = f"does not lie between the years {EARLIEST.year} and {LATEST.year}"
    invalid = [*times.invalid, InvalidRows(np.flatnonzero(out_of_range), message)]
    return times._replace(invalid=[fault for fault in invalid if len(fault.rows)])


def _timestamps_or_text(cells: Any) -> Any:
    """Return timestamps if the cells are timestamps or all in ISO 8601, and otherwise text."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_timestamp(cells.type):
        return cells
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.decimal128(38, 10), safe=False)
    cells = cells if pa.types.is_string(cells.type) else cells.cast(TEXT)
    # A date with no time stays text, so that the user is told that midnight was assumed.
    if (pc.min(pc.binary_length(cells)).as_py() or 0) > len("2026-03-04"):
        for zone in ("UTC", None):
            with suppress(pa.ArrowInvalid):
                # A failing cast still visits every cell, so try a few first.
                cells[:100].cast(pa.timestamp("us", zone))
                return cells.cast(pa.timestamp("us", zone))
    return trim(cells)


def _parse_text(texts: Any, zones: Column, settings: TimeSettings) -> ParsedTimes:
    """Split each time into its date, clock and zone, which have few distinct values to parse."""
    is_numeric = pc.match_substring_regex(texts, _NUMERIC_TIME).fill_null(False)
    parts = pc.extract_regex(pc.if_else(is_numeric, None, texts), _DATE_CLOCK_ZONE)
    dates, clocks, am_pm, own_zones = (
        text_column(pc.struct_field(parts, name)) for name in ("date", "clock", "am_pm", "zone")
    )
    inferred = _infer_day_first(dates.values.to_pylist())
    orders = (settings.day_first, inferred, settings.default_day_first)
    day_first = next((order for order in orders if order is not None), None)
    midnights, bad_dates = map_distinct(partial(_parse_date, day_first=day_first), dates)
    since_midnight, bad_clocks = map_distinct(_parse_clock, clocks, am_pm)
    fractions = pc.utf8_rpad(pc.struct_field(parts, "fraction").fill_null(""), 6, "0")
    local = midnights.to_integers() + since_midnight.to_integers()
    local += _to_integers(pc.utf8_slice_codeunits(fractions, 0, 6))
    no_date = ~dates.filled & ~np.asarray(is_numeric) & np.asarray(texts.is_valid())
    times = ParsedTimes(
        np.where(midnights.filled, local, NO_TIME),
        [*bad_dates, *bad_clocks, InvalidRows(np.flatnonzero(no_date), _NOT_A_TIME)],
        {"has no time of day; midnight was assumed": midnights.filled & ~clocks.filled},
        day_first,
    )
    is_local, numeric = midnights.filled, np.flatnonzero(np.asarray(is_numeric))
    times.micros[numeric], is_local[numeric] = _parse_numeric(texts.filter(is_numeric))
    _convert_to_utc(times, is_local, coalesce([own_zones, zones]), settings)
    return times


def _parse_numeric(texts: Any) -> tuple[Array, Array]:
    """Return microseconds, and a mask of the spreadsheet days, which are in local time."""
    number = pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_days = number < 1e5
    from_days = np.round((number - _SPREADSHEET_DAYS_TO_1970) * DAY / SECOND) * SECOND
    from_unix = number * np.select([number < 1e11, number < 1e14], [SECOND, 1000], 1)
    return np.round(np.where(is_days, from_days, from_unix)).astype(np.int64), is_days


def _to_integers(cells: Any) -> Array:
    return np.asarray(cells.cast(pa.int64()).fill_null(NO_TIME)).copy()


# Dates and clocks

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
# A date such as 3/4/26, in which either the day or the month is first.
_YEAR_LAST = re.compile(
    r"(?P<first>\d\d?)(?P<mark>[./ -]) ?(?P<second>\d\d?)(?P=mark) ?(?P<year>\d{4}|\d\d)\.?"
)


def _infer_day_first(texts: Iterable[str]) -> bool | None:
    """Infer the order from numbers over 12, or else from dots. None if it is unknown or mixed."""
    matches = [match for text in texts if (match := _YEAR_LAST.fullmatch(_bare_date(text)))]
    pairs = [(int(match["first"]), int(match["second"])) for match in matches]
    orders = {first > 12 for first, second in pairs if max(first, second) > 12}
    if not orders and matches and all(match["mark"] == "." for match in matches):
        return True
    return orders.pop() if len(orders) == 1 else None


def _parse_date(text: str | None, day_first: bool | None) -> int | None:
    """Microseconds from 1970 to the start of the date, in local time."""
    if text is None:
        return None
    year, month, day = _year_month_day(_bare_date(text), day_first)
    try:
        start = date(year + 2000 if year < 100 else year, month, day)
    except ValueError:
        raise ValueError(
            "is not a date in the calendar; check the order of day and month"
        ) from None
    return timegm(start.timetuple()) * SECOND


def _bare_date(text: str) -> str:
    """Remove a leading weekday and a trailing "at"."""
    return _WEEKDAY.sub("", unicodedata.normalize("NFKC", text)).removesuffix(" at").strip(" ,")


def _year_month_day(text: str, day_first: bool | None) -> tuple[int, int, int]:
    if match := _YEAR_LAST.fullmatch(text):
        first, second, year = map(int, match.group("first", "second", "year"))
        if day_first is None and first != second:
            raise ValueError(
                "could have its day or its month first; pass --day-first or --month-first"
            )
        return (year, second, first) if day_first else (year, first, second)
    numbers = re.findall(r"\d+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text))
    words = [word[:3] for word in re.findall(r"[a-z]{3,}", text.lower())]
    if len(numbers) == 3 and len(numbers[0]) == 4 and not words:
        return int(numbers[0]), int(numbers[1]), int(numbers[2])
    if len(numbers) == 2 and len(words) == 1 and words[0] in _MONTHS:
        day, year = map(int, reversed(numbers) if len(numbers[0]) == 4 else numbers)
        return year, _MONTHS.index(words[0]) + 1, day
    raise ValueError(_NOT_A_TIME)


def _parse_clock(text: str | None, am_pm: str | None) -> int:
    """Microseconds since midnight. `am_pm` is the first letter of AM or PM, if either is given."""
    numbers = re.findall(r"\d\d?", text or "")
    hour, minute, second = (*map(int, numbers), 0, 0, 0)[:3]
    if hour > (12 if am_pm else 23) or minute > 59 or second > 59:
        raise ValueError(_NOT_A_TIME)
    if am_pm:
        hour = hour % 12 + 12 * (am_pm.lower() == "p")
    return hour * HOUR + minute * MINUTE + second * SECOND


# Zones

_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?(?: \(?[A-Z]{3,5}\)?)?")
# Hours east of UTC. CST is read as America's and BST as Britain's. IST is too ambiguous to list.
_ABBREVIATIONS = {
    name: hours
    for hours, names in {
        -10: "HST",
        -9: "AKST",
        -8: "PST AKDT",
        -7: "MST PDT",
        -6: "CST MDT",
        -5: "EST CDT COT PET",
        -4: "EDT CLT",
        -3: "BRT ART ADT CLST",
        0: "Z UTC GMT WET",
        1: "CET BST WEST WAT",
        2: "CEST EET SAST CAT",
        3: "EEST MSK TRT EAT",
        7: "ICT WIB",
        8: "SGT HKT AWST MYT PHT",
        9: "JST KST",
        9.5: "ACST",
        10: "AEST",
        10.5: "ACDT",
        11: "AEDT",
        12: "NZST",
        13: "NZDT",
    }.items()
    for name in names.split()
}
_AMERICAN_ZONES = {
    "EASTERN TIME": "America/New_York",
    "CENTRAL TIME": "America/Chicago",
    "MOUNTAIN TIME": "America/Denver",
    "PACIFIC TIME": "America/Los_Angeles",
}
_IANA_AREAS = ("Europe", "America", "Asia", "Australia", "Pacific", "Africa")


def _convert_to_utc(
    times: ParsedTimes, is_local: Array, zones: Column, settings: TimeSettings
) -> None:
    """Convert the local times in place, each from its row's zone or else the default zone."""
    zone_names = {EMPTY: settings.default_zone} | dict(enumerate(zones.values.to_pylist()))
    for code, name in zone_names.items():
        rows = np.flatnonzero(is_local & (zones.codes == code))
        try:
            if name is None:
                raise ValueError("has no time zone; give one, as in --timezone UTC")
            zone = name if code == EMPTY else _parse_zone(name, settings.user_zone)
        except ValueError as error:
            times.invalid.append(InvalidRows(rows, str(error)))
            continue
        if isinstance(zone, int):
            times.micros[rows] -= zone
        elif len(rows):
            _convert_from_zone(times, rows, zone)


def _convert_from_zone(times: ParsedTimes, rows: Array, zone: str) -> None:
    local = pd.DatetimeIndex(times.micros[rows].view("datetime64[us]"))
    earlier, later = (
        local.tz_localize(zone, ambiguous=np.full(len(rows), is_dst), nonexistent="shift_forward")
        .tz_convert(None)
        .to_numpy("datetime64[us]")
        .view(np.int64)
        for is_dst in (True, False)
    )
    times.micros[rows] = earlier
    assumption = "came twice when clocks went back; the first was assumed"
    ambiguous = times.assumptions.setdefault(assumption, np.zeros(len(times.micros), bool))
    ambiguous[rows] = earlier != later


def _parse_zone(text: str, user_zone: str | None) -> int | str:
    """Return a fixed offset in microseconds, or the name of an IANA zone."""
    name = unicodedata.normalize("NFKC", text).upper().strip("()[] ")
    if match := _OFFSET.fullmatch(name):
        sign, hours, minutes = match.groups()
        offset = int(hours) * HOUR + int(minutes or 0) * MINUTE
        if offset <= 18 * HOUR:
            return -offset if sign == "-" else offset
    if user_zone and name in _abbreviations_in(user_zone):
        return _abbreviations_in(user_zone)[name]
    if name in _ABBREVIATIONS:
        return int(_ABBREVIATIONS[name] * HOUR)
    zone = known_zone(name) or _AMERICAN_ZONES.get(name.partition(" (")[0])
    by_city = (known_zone(f"{area}/{name.replace(' ', '_')}") for area in _IANA_AREAS)
    if zone := zone or next(filter(None, by_city), None):
        return zone
    raise ValueError(
        "has a zone that is unknown or ambiguous; name it, as in --timezone Asia/Kolkata"
    )


@cache
def _abbreviations_in(zone: str) -> dict[str | None, int]:
    """The zone's abbreviations for this winter and summer, with their offsets in microseconds."""
    year = datetime.now(UTC).year
    seasons = [datetime(year, month, 15, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    return {at.tzname(): (timegm(at.timetuple()) - int(at.timestamp())) * SECOND for at in seasons}
