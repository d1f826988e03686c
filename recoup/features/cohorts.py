"""Failed payments, and the cohorts that they fall in."""

import numpy as np
import pandas as pd

from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE, FactKind, History
from recoup.policy_gate.vocabulary import BUCKETS

UNKNOWN = "unknown"
# The share of each cohort, for each way of dividing payments.
Mix = dict[str, dict[str, float]]


def first_failures(history: History) -> Array:
    """The places, in time order, of the merchant's charges that failed and opened a payment."""
    facts = history.facts
    tried = np.flatnonzero(
        (facts["classification"] != NONE) | (facts["kind"] == FactKind.SUCCEEDED)
    )
    tried = tried[~facts["by_customer"][tried]]
    first = np.full(history.payments, len(facts))
    np.minimum.at(first, facts["payment"][tried], tried)
    first = np.sort(first[first < len(facts)])
    return np.extract(facts["kind"][first] == FactKind.FAILED, first)


def cohorts_of(history: History, failures: Array) -> pd.DataFrame:
    """What was so at the failure, which no timing could have changed."""
    profiles = history.profiles
    by_profile = {
        "network": [p.network or (None if p.method == "card" else p.method) for p in profiles],
        "processor path": [p.processor for p in profiles],
        "country": [p.country for p in profiles],
        "issuer": [p.issuer for p in profiles],
    }
    buckets = pd.Categorical([bucket.value for bucket in BUCKETS])
    columns = {"decline bucket": buckets[history.facts["bucket"][failures]]}
    for name, values in by_profile.items():
        named = pd.Categorical([value or UNKNOWN for value in values])
        columns[name] = named[history.facts["profile"][failures]]
    return pd.DataFrame(columns)


def mix_of(cohorts: pd.DataFrame, most: int = 200) -> Mix:
    """The `most` largest cohorts of each kind."""
    shares = {str(name): cohorts[name].value_counts(normalize=True) for name in cohorts}
    return {
        name: {str(value): float(share) for value, share in own[own > 0].head(most).items()}
        for name, own in shares.items()
    }
