"""Customers' local time, in a form that compiled loops can read."""

from datetime import datetime
from functools import cache
from itertools import count, pairwise
from zoneinfo import ZoneInfo

import numpy as np

from recoup.domain.times import DAY, HOUR, MINUTE
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled_helper

# The years 2000 to 2079. Times outside them keep the offset of the nearest day inside.
_FIRST_DAY, _DAYS = 10_957, 29_220
# Offsets are sampled this many days apart. No zone changes its clocks and back again so soon.
_STRIDE = 20
# Minutes ahead of UTC, by zone and day. A row uses no memory until `zone_index` fills it in.
OFFSETS = np.zeros((1024, _DAYS + 1), np.int16)
_zone_numbers = count()


@cache
def zone_index(zone: str) -> int:
    """The zone's row in OFFSETS. Each day has the offset in force at its noon in UTC."""
    number, info = next(_zone_numbers), ZoneInfo(zone)

    def offset(day: int) -> int:
        utc_offset = datetime.fromtimestamp((_FIRST_DAY + day) * 86_400 + 43_200, info).utcoffset()
        return int(utc_offset.total_seconds() // 60) if utc_offset else 0

    samples = [(day, offset(day)) for day in range(0, _DAYS + 1, _STRIDE)]
    for (start, before), (end, after) in pairwise(samples):
        changing = before != after
        days = range(start, end + 1)
        OFFSETS[number, start : end + 1] = [offset(day) for day in days] if changing else before
    return number


@compiled_helper
def local(offsets: Array, at: int) -> int:
    """Convert a UTC time to local time, both in microseconds since 1970."""
    return at + offsets[min(max(at // DAY - _FIRST_DAY, 0), _DAYS)] * MINUTE  # type: ignore[no-any-return]


@compiled_helper
def hour_of(local_at: int) -> int:
    return local_at % DAY // HOUR


@compiled_helper
def day_in_month(day: int) -> tuple[int, int]:
    """The day of the month, and the days left in the month. Correct from 1901 to 2099."""
    # Counting years from March puts the leap day last and makes month lengths regular.
    in_cycle = (day + 671) % 1461
    in_year = in_cycle - 365 * min(in_cycle // 365, 3)
    month = (5 * in_year + 2) // 153
    next_month = min((153 * month + 155) // 5, 365 + (in_cycle >= 1095))
    return in_year - (153 * month + 2) // 5 + 1, next_month - in_year - 1
