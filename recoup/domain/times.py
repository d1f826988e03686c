"""Times as whole microseconds since 1970, and conversions to and from local time."""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from time import time_ns
from zoneinfo import ZoneInfo

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# How far ahead of ours another system's clock may be.
CLOCK_SKEW = 5 * MINUTE
# Far beyond any real time, and far enough from the limits of 64 bits to add a duration to.
FOREVER = 2**61
NEVER = -FOREVER

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Where a country spans zones, the one that most of its people live in.
_MAIN_ZONES = {
    "AU": "Australia/Sydney",
    "BR": "America/Sao_Paulo",
    "CA": "America/Toronto",
    "RU": "Europe/Moscow",
    "UA": "Europe/Kyiv",
    "UZ": "Asia/Tashkent",
}


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(at: int) -> datetime:
    return _EPOCH + _MICROSECOND * int(at)


def local_date(at: int, zone: str) -> date:
    return to_datetime(at).astimezone(ZoneInfo(zone)).date()


@lru_cache(maxsize=65_536)
def local_instant(day: date, clock: time, zone: str) -> int:
    """The time at which clocks in `zone` show `clock` on `day`."""
    return to_micros(datetime.combine(day, clock, ZoneInfo(zone)))


def local_dates(start: int, end: int, zone: str) -> list[date]:
    first, last = local_date(start, zone), local_date(end, zone)
    return [first + timedelta(days) for days in range((last - first).days + 1)]


def zone_of(timezone: str | None, country: str | None) -> str:
    """The customer's time zone if known, or else their country's main zone, or else UTC."""
    return timezone or _country_zones().get(country or "", "UTC")


def known_zone(name: str) -> str | None:
    """The IANA spelling of a zone's name, or None if there is no such zone."""
    return _zone_spellings().get(name.lower())


@cache
def _zone_spellings() -> dict[str, str]:
    names = files("tzdata").joinpath("zones").read_text("utf-8").split()
    return {name.lower(): name for name in names}


@cache
def _country_zones() -> dict[str, str]:
    lines = files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8").splitlines()
    rows = [line.split("\t") for line in reversed(lines) if not line.startswith("#")]
    return {row[0]: row[2] for row in rows} | _MAIN_ZONES


def hours(count: float) -> int:
    return round(count * HOUR)


def days(count: float) -> int:
    return round(count * DAY)


def system_clock() -> int:
    return time_ns() // 1000
