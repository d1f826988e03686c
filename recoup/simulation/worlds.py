"""The named worlds: where customers live, how they are paid, and what makes a charge fail."""

from dataclasses import dataclass, field

from recoup.domain.errors import InvalidInputError


@dataclass(frozen=True)
class Market:
    """`habits` weighs the pay habits of `paydays.HABITS`. Monday is day 0 of the week."""

    country: str
    timezone: str
    currency: str
    units_a_dollar: float
    habits: dict[str, float]
    weekend: tuple[int, ...] = (5, 6)
    bank_debit: str | None = None


@dataclass(frozen=True)
class World:
    """`markets` pairs each with its share. The chances are for a day or an invoice, as named."""

    about: str
    markets: list[tuple[Market, float]] = field(repr=False)
    timing_matters: bool = True
    habits: dict[str, float] | None = None
    bad_card_an_invoice: float = 0.010
    abandoned_an_invoice: float = 0.008
    card_lost_a_day: float = 0.002
    cancels_a_day: float = 0.005
    pays_a_day: float = 0.006
    disputed_a_recovery: float = 0.012


US = Market(
    "US",
    "America/Chicago",
    "USD",
    100,
    {"fortnightly": 4, "twice_monthly": 2, "weekly": 1, "first": 1.5, "irregular": 1},
    bank_debit="ach",
)
GB = Market(
    "GB",
    "Europe/London",
    "GBP",
    77,
    {"month_end": 4, "day_25": 3, "weekly": 1, "irregular": 1},
    bank_debit="bacs_debit",
)
DE = Market(
    "DE",
    "Europe/Berlin",
    "EUR",
    91,
    {"month_end": 6, "day_15": 2, "irregular": 1},
    bank_debit="sepa_debit",
)
BR = Market("BR", "America/Sao_Paulo", "BRL", 550, {"fifth_business_day": 7, "irregular": 2})
MX = Market("MX", "America/Mexico_City", "MXN", 1900, {"twice_monthly": 7, "weekly": 2})
JP = Market("JP", "Asia/Tokyo", "JPY", 150, {"day_25": 7, "day_10": 2, "month_end": 1})
SA = Market("SA", "Asia/Riyadh", "SAR", 375, {"day_27": 7, "month_end": 2}, weekend=(4, 5))
CZ = Market("CZ", "Europe/Prague", "CZK", 2200, {"own_day": 9, "irregular": 1})

_WEST = [(US, 6.0), (GB, 2.0), (DE, 2.0)]
WORLDS = {
    "default": World("The United States, Britain and Germany, with cards and bank debits", _WEST),
    "latam": World("Brazil's fifth business day and Mexico's quincena", [(BR, 1), (MX, 1)]),
    "asia": World("Japan's 25th, and Saudi Arabia's Sunday to Thursday week", [(JP, 1), (SA, 1)]),
    "own-day": World("Each customer is paid on a day of their own, from the 5th", [(CZ, 1)]),
    "irregular": World("Income follows no calendar", _WEST, habits={"irregular": 1}),
    "flat": World(
        "Timing means nothing: only the number of tries counts",
        _WEST,
        timing_matters=False,
        card_lost_a_day=0,
        cancels_a_day=0,
        pays_a_day=0,
    ),
}


def world_named(name: str) -> World:
    if name not in WORLDS:
        raise InvalidInputError(f"there is no world {name!r}; choose from {', '.join(WORLDS)}")
    return WORLDS[name]
