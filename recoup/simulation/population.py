"""Generates the customers, their card issuers, and the daily balance of each account."""

from dataclasses import dataclass
from datetime import datetime, time
from zoneinfo import ZoneInfo

import numpy as np

from recoup.domain.times import SECOND
from recoup.numeric.arrays import Array
from recoup.simulation.paydays import business_calendar, payday_masks_for
from recoup.simulation.worlds import Market, World

NETWORKS = ("visa", "mastercard", "amex")
PROCESSORS = ("stripe", "adyen", "braintree", "checkout")
FUNDING_TYPES = ("debit", "credit", "prepaid")
ISSUER_NAMES = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan")
ISSUERS_PER_MARKET = len(ISSUER_NAMES)
PRICES_USD = (9, 15, 29, 49, 99)
DAYS_PER_MONTH = 30.4


@dataclass(frozen=True)
class Issuers:
    """Arrays with one item for each issuer. Hours are in local time."""

    # When incoming pay is credited.
    posting_hour: Array
    # The start of the eight hours in which fraud checks are stricter, and how much stricter.
    strict_from_hour: Array
    strictness: Array
    # For this long after a decline, another attempt is likely to be declined too.
    cool_off_hours: Array
    # The share of insufficient-funds declines that the issuer reports as "do not honour".
    generic_code_share: Array
    # An index into `truth.FUNDS_ADVICE`.
    funds_advice: Array


@dataclass(frozen=True)
class Customers:
    """Arrays with one item for each customer, unless a comment gives another shape."""

    market: Array
    issuer: Array
    uses_bank_debit: Array
    network: Array
    processor: Array
    funding: Array
    price_usd: Array
    amount_minor: Array
    signup_month: Array
    # Days after the 1st of the month, and microseconds after midnight UTC.
    billing_day: Array
    billing_time: Array
    # [day, customer]: whether the balance at the end of the day would cover the invoice.
    has_funds: Array
    # Both are [market, day].
    utc_offset: Array
    is_bank_closed: Array
    issuers: Issuers


def generate_customers(world: World, size: int, months: int, dates: Array, seed: int) -> Customers:
    """Draw `size` customers. Changing the order of the draws changes every simulated log."""
    rng = np.random.default_rng(seed)
    markets = [market for market, _ in world.markets]
    market = _weighted_choice(rng, [share for _, share in world.markets], size)
    funding = _weighted_choice(rng, [0.6, 0.32, 0.08], size)
    price = np.array(PRICES_USD)[_weighted_choice(rng, [3, 4, 3, 2, 1], size)]
    has_bank_debit = np.array([m.bank_debit is not None for m in markets])[market]
    minor_units_per_usd = np.array([m.minor_units_per_usd for m in markets])[market]
    return Customers(
        market=market,
        issuer=market * ISSUERS_PER_MARKET
        + _weighted_choice(rng, [1 / (rank + 2) for rank in range(ISSUERS_PER_MARKET)], size),
        uses_bank_debit=has_bank_debit & (rng.random(size) < 0.1),
        network=_weighted_choice(rng, [0.56, 0.38, 0.06], size),
        processor=_weighted_choice(rng, [0.5, 0.25, 0.15, 0.1], size),
        funding=funding,
        price_usd=price,
        amount_minor=(price * minor_units_per_usd).astype(int),
        signup_month=np.where(rng.random(size) < 0.75, 0, rng.integers(0, months + 1, size)),
        billing_day=rng.integers(0, 28, size),
        billing_time=rng.integers(0, 86_400, size) * SECOND,
        has_funds=_simulate_balances(
            rng, *_assign_paydays(rng, world, market, dates), funding, price
        ),
        utc_offset=np.array([_utc_offsets(m, dates) for m in markets]),
        is_bank_closed=np.array(
            [~np.is_busday(dates, busdaycal=business_calendar(m, dates)) for m in markets]
        ),
        issuers=_generate_issuers(rng, len(markets) * ISSUERS_PER_MARKET),
    )


def _weighted_choice(rng: np.random.Generator, weights: list[float], size: int) -> Array:
    return rng.choice(len(weights), size, p=np.array(weights) / sum(weights))


def _utc_offsets(market: Market, dates: Array) -> Array:
    zone = ZoneInfo(market.timezone)
    offsets = [datetime.combine(day, time(12), zone).utcoffset() for day in dates.tolist()]
    return np.array(offsets, "m8[us]").astype(np.int64)


def _generate_issuers(rng: np.random.Generator, count: int) -> Issuers:
    return Issuers(
        posting_hour=rng.uniform(2, 11, count),
        strict_from_hour=rng.normal(22, 2.5, count) % 24,
        strictness=rng.uniform(0.03, 0.3, count),
        cool_off_hours=rng.choice([2, 12, 24, 48], count),
        generic_code_share=rng.choice([0.05, 0.2, 0.6], count),
        funds_advice=_weighted_choice(rng, [5, 2, 1, 1, 1], count),
    )


def _assign_paydays(
    rng: np.random.Generator, world: World, market_index: Array, dates: Array
) -> tuple[Array, Array]:
    """Return all pay calendars as a [day, calendar] mask, and each customer's calendar index."""
    calendars: list[Array] = []
    calendar_index = np.zeros(len(market_index), np.int64)
    for index, (market, _) in enumerate(world.markets):
        masks, shares = payday_masks_for(market, world.pay_schedules or market.pay_schedules, dates)
        residents = np.flatnonzero(market_index == index)
        calendar_index[residents] = len(calendars) + _weighted_choice(rng, shares, len(residents))
        calendars += masks
    return np.array(calendars).T, calendar_index


def _simulate_balances(
    rng: np.random.Generator, calendars: Array, calendar_index: Array, funding: Array, price: Array
) -> Array:
    """Return `Customers.has_funds`. Amounts are in months of the customer's income."""
    size = len(calendar_index)
    pay_rate = calendars.mean(axis=0)[calendar_index]
    # A customer with no paydays lives on windfalls, which come about every twelve days.
    windfall_rate = np.where(pay_rate == 0, 1 / 12, 1 / 40).astype(np.float32)
    windfall = np.where(pay_rate == 0, 12 / DAYS_PER_MONTH, 0.05).astype(np.float32)
    wage = (1 / DAYS_PER_MONTH / np.maximum(pay_rate, 1e-9)).astype(np.float32)
    # Most customers spend well within their income. The rest run out before each payday.
    spending_ratio = rng.lognormal(np.array([-0.75, -1.1, -0.2])[funding], 0.62)
    daily_spending = (np.minimum(spending_ratio, 2.6) / DAYS_PER_MONTH).astype(np.float32)
    invoice_amount = (price / rng.lognormal(7.6, 0.4, size)).astype(np.float32)
    balance, employed = np.full(size, 0.5, np.float32), np.ones(size, bool)
    has_funds = np.empty((len(calendars), size), bool)
    for day, is_payday in enumerate(calendars):
        draw = rng.random(size, np.float32)
        employed = np.where(employed, draw < 0.9994, draw > 0.975)
        balance *= np.float32(0.985)
        balance -= daily_spending * rng.standard_exponential(size, np.float32)
        np.maximum(balance, 0, out=balance)
        balance += wage * (is_payday[calendar_index] & employed) + windfall * (draw < windfall_rate)
        has_funds[day] = balance >= invoice_amount
    return has_funds
