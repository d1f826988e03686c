"""The simulator's named scenarios, or worlds: where customers live and how they are paid."""

from dataclasses import dataclass, field

from recoup.domain.errors import InvalidInputError


@dataclass(frozen=True)
class Market:
    """One country's customers.

    `pay_schedules` gives a weight to each name in `paydays.PAY_SCHEDULES` that is used there.
    `weekend` counts Monday as day 0. `bank_debit` is the local direct debit method, if any.
    """

    country: str
    timezone: str
    currency: str
    minor_units_per_usd: float
    pay_schedules: dict[str, float]
    weekend: tuple[int, ...] = (5, 6)
    bank_debit: str | None = None


@dataclass(frozen=True)
class World:
    """One scenario.

    `markets` pairs each market with its weight. `pay_schedules`, if given, replaces each market's
    own. A probability applies to each invoice, but `dispute_probability` applies to each recovery.
    A rate per day applies while an invoice is unpaid.
    """

    description: str
    markets: list[tuple[Market, float]] = field(repr=False)
    timing_matters: bool = True
    pay_schedules: dict[str, float] | None = None
    invalid_card_probability: float = 0.010
    abandoned_account_probability: float = 0.008
    card_losses_per_day: float = 0.002
    cancellations_per_day: float = 0.005
    customer_payments_per_day: float = 0.006
    dispute_probability: float = 0.012


US = Market(
    "US",
    "America/Chicago",
    "USD",
    100,
    {"fortnightly": 4, "twice_monthly": 2, "weekly": 1, "first_business_day": 1.5, "irregular": 1},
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

DEFAULT_MARKETS = [(US, 6.0), (GB, 2.0), (DE, 2.0)]
WORLDS = {
    "default": World(
        "The United States, Britain and Germany, with cards and bank debits", DEFAULT_MARKETS
    ),
    "latam": World("Brazil's fifth business day and Mexico's quincena", [(BR, 1), (MX, 1)]),
    "asia": World("Japan's 25th, and Saudi Arabia's Sunday to Thursday week", [(JP, 1), (SA, 1)]),
    "own-day": World("Each customer has their own payday, from the 5th to the 14th", [(CZ, 1)]),
    "irregular": World(
        "Income follows no calendar", DEFAULT_MARKETS, pay_schedules={"irregular": 1}
    ),
    "flat": World(
        "Timing has no effect: only the number of attempts matters",
        DEFAULT_MARKETS,
        timing_matters=False,
        card_losses_per_day=0,
        cancellations_per_day=0,
        customer_payments_per_day=0,
    ),
}
# The seed draws this world, so it has no entry above.
RANDOM_WORLD = "random"
WORLD_NAMES = (*WORLDS, RANDOM_WORLD)


def world_named(name: str) -> World:
    if name not in WORLDS:
        raise InvalidInputError(f"there is no world {name!r}; choose from {', '.join(WORLD_NAMES)}")
    return WORLDS[name]
