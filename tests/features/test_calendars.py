from calendar import monthrange
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from recoup.domain.times import SECOND, to_micros
from recoup.features.local_time import OFFSETS, day_in_month, local, zone_index
from recoup.features.paydays import AGES, CALENDARS, payday_table, working_days

YEAR = range(2026, 2027)


@pytest.mark.parametrize(
    ("country", "description", "month", "days"),
    [
        ("GB", "the 25th of the month, or the working day before", 12, [24]),
        ("GB", "the 25th of the month, or the working day after", 12, [29]),
        ("GB", "the 25th of the month", 12, [25]),
        ("US", "the 15th and last day of the month, or the working day before", 2, [13, 27]),
        ("US", "every Friday", 7, [2, 10, 17, 24, 31]),
        ("US", "the 2nd Wednesday of the month", 3, [11]),
        ("BR", "the 5th working day of the month", 5, [8]),
        ("SA", "the 27th of the month, or the working day before", 2, [26]),
        ("??", "the last Friday of the month", 1, [30]),
    ],
)
def test_paydays_follow_the_countrys_weekends_and_holidays(country, description, month, days):
    column = [calendar.description for calendar in CALENDARS].index(description)
    cells = payday_table(YEAR, working_days(country, YEAR))[:, column]
    paid = [date(2026, 1, 1) + timedelta(int(day)) for day in np.flatnonzero(cells % AGES == 0)]
    assert [day.day for day in paid if day.month == month] == days
    assert np.array_equal(np.diff(cells // AGES) == 1, cells[1:] % AGES == 0)


def test_day_in_month_agrees_with_the_calendar():
    for day in range(10_957, 47_400, 3):
        real = date(1970, 1, 1) + timedelta(day)
        left = monthrange(real.year, real.month)[1] - real.day
        assert day_in_month.py_func(day) == (real.day, left), real


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_local_clocks_follow_summer_time(zone):
    for day in range(730):
        noon = datetime(2025, 1, 1, 12, tzinfo=UTC) + timedelta(day)
        ahead = noon.astimezone(ZoneInfo(zone)).utcoffset().total_seconds() * SECOND
        offsets = OFFSETS[zone_index(zone)].astype(int)
        assert local.py_func(offsets, to_micros(noon)) == to_micros(noon) + ahead
