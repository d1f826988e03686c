"""Chooses the markets, issuers and payment methods that have enough data to be modelled."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from recoup.model.pay_cycle.population import Population, issuer_key
from recoup.numeric.arrays import Array
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.segments import PaymentProfile

# A payment method with fewer timed retries than this stays on the baseline schedule.
MIN_RETRIES = 200
# The minimum attempts for a market or an issuer to get its own row, and the maximum rows.
_MARKETS, _ISSUERS = (200, 16), (30, 400)


def count_by(
    key: Callable[[PaymentProfile], str | None], profiles: Sequence[PaymentProfile], rows: Array
) -> Counter[str]:
    """Count the observations `rows` by a key of their profile, skipping empty keys."""
    counts: Counter[str] = Counter()
    for number, count in enumerate(np.bincount(rows["profile"]).tolist()):
        if count and (name := key(profiles[number])):
            counts[name] += count
    return counts


def population_of(
    profiles: Sequence[PaymentProfile], attempts: Array, retries: Array, policy: Policy
) -> Population:
    """Choose the markets and issuers that get their own parameters, and the methods to time."""
    by_method = count_by(lambda profile: profile.method, profiles, retries)
    markets = _commonest(count_by(lambda profile: profile.country, profiles, attempts), *_MARKETS)
    named = count_by(lambda profile: profile.issuer and issuer_key(profile), profiles, attempts)
    methods = sorted(count_by(lambda profile: profile.method, profiles, attempts))
    issuers = [*(f"{method}/" for method in methods), *_commonest(named, *_ISSUERS)]
    return Population(
        markets={country: number for number, country in enumerate(markets, 1)},
        issuers={key: number for number, key in enumerate(issuers)},
        methods=tuple(method for method in methods if by_method[method] >= MIN_RETRIES),
        usd_rates=dict(policy.usd_rates),
    )


def _commonest(counts: Counter[str], minimum: int, limit: int) -> list[str]:
    """Up to `limit` of the most frequent names that occur at least `minimum` times."""
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    return [name for name in ranked[:limit] if counts[name] >= minimum]
