"""The paydays of each pay schedule, adjusted for a market's weekends and public holidays."""

from collections.abc import Callable
from typing import TypeAlias

import holidays
import numpy as np

from recoup.numeric.arrays import Array
from recoup.simulation.worlds import Market

# Takes the dates to cover and the business calendar. Returns an array of paydays for each variant
# of the schedule: fortnightly pay, for example, falls in either odd or even weeks.
PaySchedule: TypeAlias = Callable[[Array, np.busdaycalendar], list[Array]]


def _month_starts(dates: Array) -> Array:
    first, last = dates[[0, -1]].astype("M8[M]")
    return np.arange(first, last + 2).astype("M8[D]")


def _on_days_of_month(*variants: tuple[int, ...]) -> PaySchedule:
    """Day 0 is the last day of the previous month. Pay due on a non-business day comes early."""
    return lambda dates, calendar: [
        np.busday_offset(
            np.add.outer(_month_starts(dates), np.array(days) - 1),
            0,
            "backward",
            busdaycal=calendar,
        )
        for days in variants
    ]


def _on_business_day(number: int) -> PaySchedule:
    return lambda dates, calendar: [
        np.busday_offset(_month_starts(dates), number - 1, "forward", busdaycal=calendar)
    ]


def _on_fridays(weeks: int) -> PaySchedule:
    def paydays(dates: Array, calendar: np.busdaycalendar) -> list[Array]:
        fridays = dates[np.is_busday(dates, weekmask="Fri")]
        return [
            np.busday_offset(fridays[week::weeks], 0, "backward", busdaycal=calendar)
            for week in range(weeks)
        ]

    return paydays


PAY_SCHEDULES: dict[str, PaySchedule] = {
    "first_business_day": _on_business_day(1),
    "fifth_business_day": _on_business_day(5),
    "month_end": _on_days_of_month((0,)),
    "twice_monthly": _on_days_of_month((0, 15)),
    **{f"day_{day}": _on_days_of_month((day,)) for day in (10, 15, 25, 27)},
    "own_day": _on_days_of_month(*((day,) for day in range(5, 15))),
    "weekly": _on_fridays(1),
    "fortnightly": _on_fridays(2),
    "irregular": lambda dates, calendar: [dates[:0]],
}


def business_calendar(market: Market, dates: Array) -> np.busdaycalendar:
    years = range(dates[0].item().year, dates[-1].item().year + 2)
    public_holidays = list(holidays.country_holidays(market.country, years=years))
    return np.busdaycalendar([day not in market.weekend for day in range(7)], public_holidays)


def payday_masks_for(
    market: Market, pay_schedules: dict[str, float], dates: Array
) -> tuple[list[Array], list[float]]:
    """For each variant of each schedule, return a mask over `dates` and its share of customers."""
    calendar, total = business_calendar(market, dates), sum(pay_schedules.values())
    payday_masks, shares = [], []
    for name, weight in pay_schedules.items():
        variants = PAY_SCHEDULES[name](dates, calendar)
        payday_masks += [np.isin(dates, paydays) for paydays in variants]
        shares += [weight / total / len(variants)] * len(variants)
    return payday_masks, shares
