"""The `random` world, in which the seed draws a merchant: its kind of failures, and its effects."""

from dataclasses import dataclass, field, replace

import numpy as np

from recoup.simulation.effects import GENERAL_EFFECTS, RETRY_EFFECTS, Effect, EffectScope
from recoup.simulation.population import ISSUER_NAMES, PRICES_USD
from recoup.simulation.truth import Cause
from recoup.simulation.worlds import DEFAULT_MARKETS, Market, World

# The share of customers with each value of an attribute.
PLANS = {"basic": 0.5, "plus": 0.3, "pro": 0.2}
SEGMENTS = {"consumer": 0.55, "business": 0.3, "student": 0.15}
MAX_DAYS_SINCE_LOGIN = 365


@dataclass(frozen=True)
class RandomWorld(World):
    """A merchant with attributes and any number of effects.

    Customers in `pay_cycle_segments` fail as in the default world. For the others, retries are
    independent given the payment, and succeed with a mean chance of `retry_chance` before effects.
    """

    description: str = "A merchant with randomly composed effects"
    markets: list[tuple[Market, float]] = field(default_factory=DEFAULT_MARKETS.copy, repr=False)
    effects: tuple[Effect, ...] = ()
    pay_cycle_segments: tuple[str, ...] = ()
    retry_chance: float = 0.3

    def describe(self) -> list[str]:
        """Return a sentence on how the merchant's charges fail, and one for each effect."""
        independent = (
            "retries are independent given the payment,"
            f" with a mean chance of {self.retry_chance:.0%} before any effect"
        )
        if not self.pay_cycle_segments:
            failures = f"No paydays: {independent}."
        elif len(self.pay_cycle_segments) == len(SEGMENTS):
            failures = "Charges fail as in the default world, with its paydays and issuers."
        else:
            failures = (
                f"In the {' and '.join(self.pay_cycle_segments)} segment, charges fail as in the"
                f" default world, with its paydays and issuers. Elsewhere, {independent}."
            )
        return [failures, *(map(str, self.effects) if self.effects else ["No further effect."])]


def draw_world(seed: int) -> RandomWorld:
    """Changing the order of the draws, or the tables of effects, changes each seed's merchant."""
    # The customers are drawn from the bare seed, and must not be correlated with the effects.
    rng = np.random.default_rng([seed, 1])
    segments = [(), ("consumer",), tuple(SEGMENTS)][rng.choice(3, p=[0.5, 0.25, 0.25])]
    draws = RETRY_EFFECTS | GENERAL_EFFECTS
    # Fading is common in practice, and is what a model that likes to wait gets most wrong.
    weights = np.array([4 if kind == "fading" else 1 for kind in draws])
    count = rng.choice(5, p=[0.1, 0.2, 0.3, 0.25, 0.15])
    effects = []
    for kind in rng.choice(list(draws), count, replace=False, p=weights / weights.sum()):
        effect = draws[kind](rng, round(rng.uniform(0.2, 0.8), 2))
        first_attempts_too = kind in GENERAL_EFFECTS and rng.random() < 0.5
        # Nothing has been declined yet when an invoice is issued or first charged.
        scope = _draw_scope(rng, not (first_attempts_too or effect.cancellations_per_day))
        effects.append(replace(effect, first_attempts_too=first_attempts_too, scope=scope))
    return RandomWorld(
        effects=tuple(effects),
        pay_cycle_segments=segments,
        retry_chance=round(rng.uniform(0.2, 0.45), 2),
    )


def _draw_scope(rng: np.random.Generator, by_decline: bool) -> EffectScope:
    if rng.random() < 0.4:
        return EffectScope()
    banks = sorted(rng.choice(len(ISSUER_NAMES), 3, replace=False).tolist())
    cheapest, plan, segment = rng.integers(3, size=3).tolist()
    prices, days = PRICES_USD[cheapest : cheapest + 3], int(rng.integers(5, 21))
    active = EffectScope(
        f"customers seen under {days} days before billing", "login", tuple(range(days))
    )
    idle = EffectScope(
        f"customers last seen {days} or more days before billing",
        "login",
        tuple(range(days, MAX_DAYS_SINCE_LOGIN + 1)),
    )
    scopes = [
        EffectScope(
            f"the issuers {', '.join(ISSUER_NAMES[b] for b in banks)}", "bank", tuple(banks)
        ),
        EffectScope(f"amounts of ${prices[0]} to ${prices[-1]}", "price", prices),
        EffectScope(f"the {list(PLANS)[plan]} plan", "plan", (plan,)),
        EffectScope(f"the {list(SEGMENTS)[segment]} segment", "segment", (segment,)),
        active if rng.random() < 0.5 else idle,
    ]
    if by_decline:
        funds = EffectScope("insufficient-funds declines", "decline", (Cause.INSUFFICIENT_FUNDS,))
        generic = EffectScope("do-not-honour declines", "decline", (Cause.DO_NOT_HONOUR,))
        scopes.append(funds if rng.random() < 0.5 else generic)
    return scopes[rng.integers(len(scopes))]
