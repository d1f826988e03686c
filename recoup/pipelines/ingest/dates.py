"""The parts of a written time: its date, its clock and its zone."""

import re
import unicodedata
from calendar import timegm
from collections.abc import Iterable
from datetime import UTC, date, datetime
from functools import cache
from zoneinfo import ZoneInfo

from recoup.domain.times import HOUR, MINUTE, SECOND, known_zone

NOT_A_TIME = "is not a time such as 2026-03-04T09:30:00Z"

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
_NUMERIC = re.compile(r"(\d\d?)([./ -]) ?(\d\d?)\2 ?(\d{4}|\d\d)\.?")
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?(?: \(?[A-Z]{3,5}\)?)?")
# Hours east of UTC. CST and BST are read as America's and Britain's; IST is left open.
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


def evident_order(dates: Iterable[str]) -> bool | None:
    """Whether the day comes first, if some date shows it and none says otherwise."""
    found = [numbers for text in dates if (numbers := _NUMERIC.fullmatch(_undecorated(text)))]
    shown = {int(n[1]) > 12 for n in found if max(int(n[1]), int(n[3])) > 12}
    if not shown and found and all(numbers[2] == "." for numbers in found):
        return True
    return shown.pop() if len(shown) == 1 else None


def day_start(text: str | None, day_first: bool | None) -> int | None:
    """Microseconds from 1970 to the start of that date, on a clock with no zone."""
    if text is None:
        return None
    year, month, day = _year_month_day(_undecorated(text), day_first)
    try:
        start = date(year + 2000 if year < 100 else year, month, day)
    except ValueError:
        raise ValueError(
            "is not a date in the calendar; check the order of day and month"
        ) from None
    return timegm(start.timetuple()) * SECOND


def clock_time(text: str | None, half: str | None) -> int:
    """Microseconds since midnight."""
    digits = re.findall(r"\d\d?", text or "")
    hour, minute, second = (*map(int, digits), 0, 0, 0)[:3]
    if hour > (12 if half else 23) or minute > 59 or second > 59:
        raise ValueError(NOT_A_TIME)
    if half:
        hour = hour % 12 + 12 * (half.lower() == "p")
    return hour * HOUR + minute * MINUTE + second * SECOND


def zone_named(text: str, home: str | None) -> int | str:
    """An offset in microseconds, or an IANA zone. `home` settles what an abbreviation means."""
    name = unicodedata.normalize("NFKC", text).upper().strip("()[] ")
    if found := _OFFSET.fullmatch(name):
        offset = int(found[2]) * HOUR + int(found[3] or 0) * MINUTE
        if offset <= 18 * HOUR:
            return -offset if found[1] == "-" else offset
    if home and name in _abbreviations_in(home):
        return _abbreviations_in(home)[name]
    if name in _ABBREVIATIONS:
        return int(_ABBREVIATIONS[name] * HOUR)
    zone = known_zone(name) or _AMERICAN_ZONES.get(name.partition(" (")[0])
    # A zone may go by its city alone.
    cities = (known_zone(f"{area}/{name.replace(' ', '_')}") for area in _AREAS)
    if zone := zone or next(filter(None, cities), None):
        return zone
    raise ValueError(
        "has a zone that is unknown or ambiguous; name it, as in --timezone Asia/Kolkata"
    )


_AREAS = ("Europe", "America", "Asia", "Australia", "Pacific", "Africa")


@cache
def _abbreviations_in(zone: str) -> dict[str | None, int]:
    year = datetime.now(UTC).year
    seasons = [datetime(year, month, 15, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    return {at.tzname(): (timegm(at.timetuple()) - int(at.timestamp())) * SECOND for at in seasons}


def _undecorated(text: str) -> str:
    return _WEEKDAY.sub("", unicodedata.normalize("NFKC", text)).removesuffix(" at").strip(" ,")


def _year_month_day(text: str, day_first: bool | None) -> tuple[int, int, int]:
    if found := _NUMERIC.fullmatch(text):
        first, second, year = int(found[1]), int(found[3]), int(found[4])
        if day_first is None and first != second:
            raise ValueError(
                "could have its day or its month first; pass --day-first or --month-first"
            )
        return (year, second, first) if day_first else (year, first, second)
    digits = re.findall(r"\d+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text))
    words = [word[:3] for word in re.findall(r"[a-z]{3,}", text.lower())]
    if len(digits) == 3 and len(digits[0]) == 4 and not words:
        return int(digits[0]), int(digits[1]), int(digits[2])
    if len(digits) == 2 and len(words) == 1 and words[0] in _MONTHS:
        day, year = map(int, reversed(digits) if len(digits[0]) == 4 else digits)
        return year, _MONTHS.index(words[0]) + 1, day
    raise ValueError(NOT_A_TIME)
