"""The pay calendars that a customer may be on. Training learns which of them a market uses."""

from calendar import day_name
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from recoup.numeric.arrays import Array

Roll = Literal["preceding", "following"]
_DAYS_PER_MONTH = 365.25 / 12
_ROLLS: dict[Roll | None, str] = {
    None: "",
    "preceding": ", or the working day before",
    "following": ", or the working day after",
}
_TWICE_MONTHLY_DAYS = ((1, 15), (15, 31), (1, 16), (5, 20), (7, 22), (10, 25))
# A cell of a payday table packs two numbers: paydays so far * AGES + days since the last one.
AGES = 64
NEVER_PAID = AGES - 1


class Calendar(NamedTuple):
    """A pattern of paydays.

    `days` depends on the family. It holds days of the month (monthly, twice_monthly), an index
    among the month's working days (working_day), an index and a weekday (weekday), or a day in a
    cycle of weeks. `roll` says where a payday moves if it falls on a day off.
    """

    family: str
    description: str
    period_days: float = 0
    days: tuple[int, ...] = ()
    roll: Roll | None = None


def _ordinal(number: int) -> str:
    ending = "th" if 10 < number < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"


def _date(day: int) -> str:
    return "last day" if day == 31 else _ordinal(day)


def _from_either_end(index: int) -> str:
    return (
        _ordinal(index + 1) if index >= 0 else "last" if index == -1 else f"{_ordinal(-index)} last"
    )


def _undated() -> Iterator[Calendar]:
    yield Calendar("steady", "seldom short of money")
    for pace in ("days", "a week or so", "weeks"):
        yield Calendar("irregular", f"short of money for {pace} at a time")


def _by_month() -> Iterator[Calendar]:
    for day in range(1, 32):
        for roll, moved in _ROLLS.items():
            yield Calendar(
                "monthly", f"the {_date(day)} of the month{moved}", _DAYS_PER_MONTH, (day,), roll
            )
    for index in (1, 2, 3, 4, -3, -2):
        description = f"the {_from_either_end(index)} working day of the month"
        yield Calendar("working_day", description, _DAYS_PER_MONTH, (index,))
    for index, weekday in ((1, 2), (2, 2), (3, 2), (-1, 3), (-1, 4)):
        description = f"the {_from_either_end(index)} {day_name[weekday]} of the month"
        yield Calendar("weekday", description, _DAYS_PER_MONTH, (index, weekday))
    for days in _TWICE_MONTHLY_DAYS:
        for roll in (None, "preceding"):
            description = f"the {_date(days[0])} and {_date(days[1])} of the month{_ROLLS[roll]}"
            yield Calendar("twice_monthly", description, _DAYS_PER_MONTH / 2, days, roll)


def _by_week() -> Iterator[Calendar]:
    for family, every, weeks in (
        ("weekly", "every", 1),
        ("fortnightly", "every other", 2),
        ("four_weekly", "every fourth", 4),
    ):
        for day in range(7 * weeks):
            if weeks < 4 or day % 7 < 5:
                yield Calendar(family, f"{every} {day_name[day % 7]}", 7 * weeks, (day,))


CALENDARS = (*_undated(), *_by_month(), *_by_week())


def working_days(country: str | None, years: range) -> np.busdaycalendar:
    """The country's weekends and public holidays, or Monday to Friday if it is unknown."""
    import holidays

    try:
        known = holidays.country_holidays(country or "", years=years)
    except NotImplementedError:
        return np.busdaycalendar()
    week = [day not in known.weekend for day in range(7)]
    return np.busdaycalendar(week, sorted(known))


def payday_table(years: range, working: np.busdaycalendar) -> Array:
    """A table with a row for each day and a column for each calendar. AGES explains its cells."""
    assert (len(years) + 1) * 53 * AGES <= 2**16, "weekly paydays would overflow a cell"
    first, end = (np.datetime64(str(year), "M") for year in (years.start, years.stop))
    days = np.arange(first, end, dtype="M8[D]")
    months = np.arange(first - 2, end + 1)
    table = np.full((len(days), len(CALENDARS)), NEVER_PAID, np.uint16)
    for column, calendar in enumerate(CALENDARS):
        if calendar.period_days:
            paid = np.unique(_paydays(calendar, months, working))
            count = np.searchsorted(paid, days, "right") - 1
            table[:, column] = count * AGES + np.minimum((days - paid[count]).astype(int), AGES - 2)
    return table


def _paydays(calendar: Calendar, months: Array, working: np.busdaycalendar) -> Array:
    starts, ends = months.astype("M8[D]"), (months + 1).astype("M8[D]")
    if calendar.family in ("monthly", "twice_monthly"):
        due = np.concatenate([np.minimum(starts + day - 1, ends - 1) for day in calendar.days])
        return np.busday_offset(due, 0, calendar.roll, busdaycal=working) if calendar.roll else due
    index = calendar.days[0]
    if calendar.family in ("working_day", "weekday"):
        if calendar.family == "weekday":
            working = np.busdaycalendar([day == calendar.days[1] for day in range(7)])
        return np.busday_offset(starts if index >= 0 else ends, index, "forward", busdaycal=working)
    days = np.arange(starts[0], ends[-1])
    due = days[(days.astype(int) + 3) % int(calendar.period_days) == index]
    early = np.busday_offset(due, 0, "preceding", busdaycal=working)
    return np.where(np.isin(due, working.holidays), early, due)  # type: ignore[no-any-return]
