"""The days on which each pay habit pays, in a market's own working calendar."""

from collections.abc import Callable
from typing import TypeAlias

import holidays
import numpy as np

from recoup.numeric.arrays import Array
from recoup.simulation.worlds import Market

# From the dates to cover and the working calendar, one array of paydays for each variant.
Habit: TypeAlias = Callable[[Array, np.busdaycalendar], list[Array]]


def _months(dates: Array) -> Array:
    first, last = dates[[0, -1]].astype("M8[M]")
    return np.arange(first, last + 2).astype("M8[D]")


def _on_days(*variants: tuple[int, ...]) -> Habit:
    """Day 0 is the last of the month before. Pay due on a closed day comes early."""
    return lambda dates, working: [
        np.busday_offset(
            np.add.outer(_months(dates), np.array(days) - 1), 0, "backward", busdaycal=working
        )
        for days in variants
    ]


def _business_day(number: int) -> Habit:
    return lambda dates, working: [
        np.busday_offset(_months(dates), number - 1, "forward", busdaycal=working)
    ]


def _fridays(weeks: int) -> Habit:
    def paydays(dates: Array, working: np.busdaycalendar) -> list[Array]:
        fridays = dates[np.is_busday(dates, weekmask="Fri")]
        return [
            np.busday_offset(fridays[week::weeks], 0, "backward", busdaycal=working)
            for week in range(weeks)
        ]

    return paydays


HABITS: dict[str, Habit] = {
    "first": _business_day(1),
    "fifth_business_day": _business_day(5),
    "month_end": _on_days((0,)),
    "twice_monthly": _on_days((0, 15)),
    **{f"day_{day}": _on_days((day,)) for day in (10, 15, 25, 27)},
    "own_day": _on_days(*((day,) for day in range(5, 15))),
    "weekly": _fridays(1),
    "fortnightly": _fridays(2),
    "irregular": lambda dates, working: [dates[:0]],
}


def working_calendar(market: Market, dates: Array) -> np.busdaycalendar:
    years = range(dates[0].item().year, dates[-1].item().year + 2)
    closed = list(holidays.country_holidays(market.country, years=years))
    return np.busdaycalendar([day not in market.weekend for day in range(7)], closed)


def pay_calendars(
    market: Market, habits: dict[str, float], dates: Array
) -> tuple[list[Array], list[float]]:
    """For each variant of each habit: which of `dates` it pays on, and its share of customers."""
    working, total = working_calendar(market, dates), sum(habits.values())
    calendars, shares = [], []
    for name, weight in habits.items():
        variants = HABITS[name](dates, working)
        calendars += [np.isin(dates, paydays) for paydays in variants]
        shares += [weight / total / len(variants)] * len(variants)
    return calendars, shares
