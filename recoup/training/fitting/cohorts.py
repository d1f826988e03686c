"""Which markets, issuers and payment methods a log has enough of to tell apart."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from recoup.model.population import Population, issuer_key
from recoup.numeric.arrays import Array
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.segments import PaymentProfile

# A payment method with fewer timed retries than this stays on rules.
LEAST_RETRIES = 200
# The least attempts that earn a market or an issuer its own row, and the most rows of each.
_MARKETS, _ISSUERS = (200, 16), (30, 400)


def count_by(
    key: Callable[[PaymentProfile], str | None], profiles: Sequence[PaymentProfile], rows: Array
) -> Counter[str]:
    counts: Counter[str] = Counter()
    for number, count in enumerate(np.bincount(rows["profile"]).tolist()):
        if count and (name := key(profiles[number])):
            counts[name] += count
    return counts


def population_of(
    profiles: Sequence[PaymentProfile], attempts: Array, retries: Array, policy: Policy
) -> Population:
    by_method = count_by(lambda profile: profile.method, profiles, retries)
    markets = _commonest(count_by(lambda profile: profile.country, profiles, attempts), *_MARKETS)
    named = count_by(lambda profile: profile.issuer and issuer_key(profile), profiles, attempts)
    methods = sorted(count_by(lambda profile: profile.method, profiles, attempts))
    issuers = [*(f"{method}/" for method in methods), *_commonest(named, *_ISSUERS)]
    return Population(
        markets={country: number for number, country in enumerate(markets, 1)},
        issuers={key: number for number, key in enumerate(issuers)},
        methods=tuple(method for method in methods if by_method[method] >= LEAST_RETRIES),
        usd_rates=dict(policy.usd_rates),
    )


def _commonest(counts: Counter[str], least: int, most: int) -> list[str]:
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    return [name for name in ranked[:most] if counts[name] >= least]
