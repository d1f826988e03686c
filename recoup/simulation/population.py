"""Customers, their banks, and the running balance of each account."""

from dataclasses import dataclass
from datetime import datetime, time
from zoneinfo import ZoneInfo

import numpy as np

from recoup.domain.times import SECOND
from recoup.numeric.arrays import Array
from recoup.simulation.paydays import pay_calendars, working_calendar
from recoup.simulation.worlds import Market, World

NETWORKS = ("visa", "mastercard", "amex")
PROCESSORS = ("stripe", "adyen", "braintree", "checkout")
FUNDINGS = ("debit", "credit", "prepaid")
ISSUERS_A_MARKET = 8
PRICES_USD = (9, 15, 29, 49, 99)
DAYS_A_MONTH = 30.4


@dataclass(frozen=True)
class Issuers:
    """Hours are local. `strict_from` starts the eight hours in which fraud checks are tighter."""

    posts_at: Array
    strict_from: Array
    strictness: Array
    cool_off_hours: Array
    hides_funds: Array
    funds_advice: Array


@dataclass(frozen=True)
class Customers:
    """An item for each customer, but `offset` and `closed` are [market, day].

    `covered[day, customer]` says whether the balance at the day's end would pay the invoice.
    """

    market: Array
    issuer: Array
    by_debit: Array
    network: Array
    processor: Array
    funding: Array
    price_usd: Array
    amount_minor: Array
    joins: Array
    billed_on: Array
    billed_at: Array
    covered: Array
    offset: Array
    closed: Array
    issuers: Issuers


def populate(world: World, size: int, months: int, dates: Array, seed: int) -> Customers:
    rng = np.random.default_rng(seed)
    markets = [market for market, _ in world.markets]
    market = _pick(rng, [share for _, share in world.markets], size)
    funding = _pick(rng, [0.6, 0.32, 0.08], size)
    price = np.array(PRICES_USD)[_pick(rng, [3, 4, 3, 2, 1], size)]
    has_debit = np.array([m.bank_debit is not None for m in markets])[market]
    return Customers(
        market=market,
        issuer=market * ISSUERS_A_MARKET
        + _pick(rng, [1 / (rank + 2) for rank in range(ISSUERS_A_MARKET)], size),
        by_debit=has_debit & (rng.random(size) < 0.1),
        network=_pick(rng, [0.56, 0.38, 0.06], size),
        processor=_pick(rng, [0.5, 0.25, 0.15, 0.1], size),
        funding=funding,
        price_usd=price,
        amount_minor=(price * np.array([m.units_a_dollar for m in markets])[market]).astype(int),
        joins=np.where(rng.random(size) < 0.75, 0, rng.integers(0, months + 1, size)),
        billed_on=rng.integers(0, 28, size),
        billed_at=rng.integers(0, 86_400, size) * SECOND,
        covered=_run_balances(rng, *_paydays(rng, world, market, dates), funding, price),
        offset=np.array([_offsets(m, dates) for m in markets]),
        closed=np.array(
            [~np.is_busday(dates, busdaycal=working_calendar(m, dates)) for m in markets]
        ),
        issuers=_issuers(rng, len(markets) * ISSUERS_A_MARKET),
    )


def _pick(rng: np.random.Generator, weights: list[float], size: int) -> Array:
    return rng.choice(len(weights), size, p=np.array(weights) / sum(weights))


def _offsets(market: Market, dates: Array) -> Array:
    zone = ZoneInfo(market.timezone)
    offsets = [datetime.combine(day, time(12), zone).utcoffset() for day in dates.tolist()]
    return np.array(offsets, "m8[us]").astype(np.int64)


def _issuers(rng: np.random.Generator, count: int) -> Issuers:
    return Issuers(
        posts_at=rng.uniform(2, 11, count),
        strict_from=rng.normal(22, 2.5, count) % 24,
        strictness=rng.uniform(0.03, 0.3, count),
        cool_off_hours=rng.choice([2, 12, 24, 48], count),
        hides_funds=rng.choice([0.05, 0.2, 0.6], count),
        funds_advice=_pick(rng, [5, 2, 1, 1, 1], count),
    )


def _paydays(
    rng: np.random.Generator, world: World, market: Array, dates: Array
) -> tuple[Array, Array]:
    """Every pay calendar as [day, calendar], and each customer's."""
    calendars: list[Array] = []
    own = np.zeros(len(market), np.int64)
    for number, (where, _) in enumerate(world.markets):
        local, shares = pay_calendars(where, world.habits or where.habits, dates)
        living = np.flatnonzero(market == number)
        own[living] = len(calendars) + _pick(rng, shares, len(living))
        calendars += local
    return np.array(calendars).T, own


def _run_balances(
    rng: np.random.Generator, calendars: Array, own: Array, funding: Array, price: Array
) -> Array:
    """Walk each account through the days. Money is counted in months of the customer's income."""
    size, single = len(own), np.float32
    pay_rate = calendars.mean(axis=0)[own]
    # With no calendar, work is paid when it comes: about every twelve days.
    windfall_rate = np.where(pay_rate == 0, 1 / 12, 1 / 40).astype(single)
    windfall = np.where(pay_rate == 0, 12 / DAYS_A_MONTH, 0.05).astype(single)
    wage = (1 / DAYS_A_MONTH / np.maximum(pay_rate, 1e-9)).astype(single)
    # Most spend well within their income. The rest run dry before each payday.
    appetite = rng.lognormal(np.array([-0.75, -1.1, -0.2])[funding], 0.62)
    spending = (np.minimum(appetite, 2.6) / DAYS_A_MONTH).astype(single)
    needed = (price / rng.lognormal(7.6, 0.4, size)).astype(single)
    balance, employed = np.full(size, 0.5, single), np.ones(size, bool)
    covered = np.empty((len(calendars), size), bool)
    for day, pays in enumerate(calendars):
        luck = rng.random(size, single)
        employed = np.where(employed, luck < 0.9994, luck > 0.975)
        balance *= single(0.985)
        balance -= spending * rng.standard_exponential(size, single)
        np.maximum(balance, 0, out=balance)
        balance += wage * (pays[own] & employed) + windfall * (luck < windfall_rate)
        covered[day] = balance >= needed
    return covered
