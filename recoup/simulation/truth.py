"""What happens to any charge: a fixed function of seed, customer, time and the earlier tries."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from recoup.domain.times import DAY, FOREVER, HOUR, NEVER
from recoup.numeric.arrays import Array
from recoup.simulation.population import NETWORKS, Customers, populate
from recoup.simulation.seeded_random import SeededRandom
from recoup.simulation.worlds import World

# Balances start running this long before the first invoice, and go on after the last.
WARM_UP_DAYS, RUN_OUT_DAYS = 60, 130
# What an issuer may advise with a Mastercard that lacks funds, and the wait that asks for.
FUNDS_ADVICE = ((None, 0), ("02", 0), ("24", 1), ("25", 24), ("26", 48))


class Cause(IntEnum):
    APPROVED = 0
    FUNDS = 1
    REFUSED = 2
    LIMIT = 3
    ISSUER_DOWN = 4
    GATEWAY = 5
    EXPIRED = 6
    STOLEN = 7
    CLOSED = 8


# `card` counts the customer's replacements. `updates_after` runs from the first hard decline. The
# fields from `tries` on are how the invoice's collection stands.
INVOICE = np.dtype(
    [
        *((name, "i4") for name in ("number", "customer", "month", "card")),
        *(
            (name, "i8")
            for name in ("due_at", "breaks_at", "updates_after", "pays_at", "cancels_at")
        ),
        ("breaks_as", "i1"),
        ("abandoned", "?"),
        ("tries", "i2"),
        ("cause", "i1"),
        ("updated", "?"),
        *((name, "i8") for name in ("last_at", "known_at", "updates_at")),
    ],
    align=True,
)


@dataclass(frozen=True)
class Truth:
    world: World
    people: Customers
    random: SeededRandom
    first_month: np.datetime64
    day_zero: int

    @classmethod
    def create(cls, world: World, customers: int, start: str, months: int, seed: int) -> "Truth":
        first = np.datetime64(start, "M")
        dates = np.arange(
            first.astype("M8[D]") - WARM_UP_DAYS, (first + months).astype("M8[D]") + RUN_OUT_DAYS
        )
        people = populate(world, customers, months, dates, seed)
        return cls(world, people, SeededRandom(seed), first, int(dates[0].astype(np.int64)))

    def month_start(self, month: int) -> int:
        return int((self.first_month + month).astype("M8[us]").astype(np.int64))

    def invoices(self, customers: Array, month: int) -> Array:
        """The month's invoices, with all that each customer would do if left unpaid."""
        people, world, random = self.people, self.world, self.random
        bills = np.zeros(len(customers), INVOICE)
        bills["number"] = key = month * len(people.market) + customers
        bills["customer"], bills["month"] = customers, month
        due = self.month_start(month) + people.billed_on[customers] * DAY
        bills["due_at"] = due = due + people.billed_at[customers]
        bad = random.uniform("bad card", key) < world.bad_card_an_invoice
        lost_after = _span(random.wait("lost", world.card_lost_a_day, key))
        bills["breaks_at"] = np.where(bad, due, due + lost_after)
        bills["breaks_as"] = Cause.EXPIRED + np.digitize(random.uniform("how", key), [0.55, 0.75])
        bills["updates_after"] = _span(random.wait("updates", 0.07, key)) + 13 * HOUR
        bills["pays_at"] = due + HOUR + _span(random.wait("pays", world.pays_a_day, key))
        bills["cancels_at"] = due + HOUR + _span(random.wait("cancels", world.cancels_a_day, key))
        bills["abandoned"] = random.uniform("abandoned", key) < world.abandoned_an_invoice
        bills["last_at"], bills["updates_at"] = NEVER, FOREVER
        return bills

    def charge(self, bills: Array, at: Array) -> Array:
        """The cause that each invoice would meet if it were charged at `at`."""
        on_card = ~self.people.by_debit[bills["customer"]]
        cause = self._timed(bills, at) if self.world.timing_matters else self._untimed(bills)
        cause[bills["abandoned"] & ~bills["updated"]] = Cause.FUNDS
        cause = np.where(on_card | (cause == Cause.FUNDS), cause, Cause.APPROVED)
        hides = self.people.issuers.hides_funds[self.people.issuer[bills["customer"]]]
        hidden = on_card & (self.random.uniform("hidden", bills["number"]) < hides)
        cause[hidden & (cause == Cause.FUNDS)] = Cause.REFUSED
        broken = (at >= bills["breaks_at"]) & ~bills["updated"]
        return np.where(broken, np.where(on_card, bills["breaks_as"], Cause.CLOSED), cause)

    def known_at(self, bills: Array, at: Array) -> Array:
        """A bank debit's outcome takes two to four days."""
        delay = _span(2 + 2 * self.random.uniform("settles", bills["number"], bills["tries"]))
        return np.where(self.people.by_debit[bills["customer"]], at + delay, at)

    def funds_advice(self, customers: Array) -> Array:
        """The place in FUNDS_ADVICE of what each customer's bank advises."""
        people = self.people
        advises = people.network[customers] == NETWORKS.index("mastercard")
        advises &= ~people.by_debit[customers]
        return np.where(advises, people.issuers.funds_advice[people.issuer[customers]], 0)

    def _timed(self, bills: Array, at: Array) -> Array:
        people, random, who = self.people, self.random, bills["customer"]
        banks, issuer, market = people.issuers, people.issuer[who], people.market[who]
        local = at + people.offset[market, at // DAY - self.day_zero]
        day, hour = local // DAY - self.day_zero, local % DAY / HOUR
        # Money comes in when the bank posts it, and goes out at some time while shops are open.
        before, after = people.covered[day - 1, who], people.covered[day, who]
        turns_at = np.where(
            after, banks.posts_at[issuer], 9 + 13 * random.uniform("shop", who, day)
        )
        covered = np.where(hour < turns_at, before, after)

        strict = ((hour - banks.strict_from[issuer]) % 24 < 8) + 0.4 * people.closed[market, day]
        # A bank looks far harder at a card that it has just declined.
        wariness = np.where(bills["tries"] > 0, 2.0, 0.12)
        flagged = (
            random.uniform("flag", who, at // HOUR) < banks.strictness[issuer] * strict * wariness
        )
        too_soon = (at - bills["last_at"] < banks.cool_off_hours[issuer] * HOUR) & ~bills["updated"]
        cooling = too_soon & (bills["cause"] <= Cause.LIMIT)
        cooling &= random.uniform("cool", who, bills["tries"], day) < 0.7
        on_hold = random.uniform("hold", who, (day + who) // (3 + who % 7)) < 0.012
        conditions = [
            random.uniform("gateway", people.processor[who], at // HOUR) < 0.002,
            random.uniform("outage", issuer, at // (3 * HOUR)) < 0.004,
            ~covered,
            on_hold | flagged | cooling,
            random.uniform("limit", who, day) < 0.012 * hour / 24,
        ]
        causes = [Cause.GATEWAY, Cause.ISSUER_DOWN, Cause.FUNDS, Cause.REFUSED, Cause.LIMIT]
        return np.select(conditions, causes, Cause.APPROVED)

    def _untimed(self, bills: Array) -> Array:
        probability = np.where(
            bills["tries"] == 0, 0.89, 0.5 * self.random.uniform("odds", bills["number"])
        )
        approved = self.random.uniform("try", bills["number"], bills["tries"]) < probability
        return np.where(approved, Cause.APPROVED, Cause.FUNDS)


def _span(days: Array) -> Array:
    """Days as microseconds, in whole seconds."""
    return (days * 86_400).astype(np.int64) * 1_000_000
