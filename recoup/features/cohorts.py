"""Assigns failed payments to cohorts."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from recoup.domain.attributes import PREFIX
from recoup.features.attribute_groups import OTHER, UNKNOWN, attribute_groups
from recoup.features.attributes import attribute_names
from recoup.features.leakage import leaking_attributes
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE, FactKind, History, LogAttributes
from recoup.policy_gate.vocabulary import BUCKETS

__all__ = ["UNKNOWN", "Mix", "cohorts_of", "first_failures", "mix_of"]

_ATTRIBUTE_BANDS, _ATTRIBUTE_CATEGORIES = 4, 8
# For each dimension, such as country, the share of payments that have each value.
Mix = dict[str, dict[str, float]]


def first_failures(history: History) -> Array:
    """The indices, in time order, of payments' first merchant-initiated attempts that failed."""
    facts = history.facts
    attempts = np.flatnonzero(
        (facts["classification"] != NONE) | (facts["kind"] == FactKind.SUCCEEDED)
    )
    attempts = attempts[~facts["by_customer"][attempts]]
    first = np.full(history.payments, len(facts))
    np.minimum.at(first, facts["payment"][attempts], attempts)
    first = np.sort(first[first < len(facts)])
    return np.extract(facts["kind"][first] == FactKind.FAILED, first)


def cohorts_of(
    history: History, failures: Array, attributes: Collection[str] | None = None
) -> pd.DataFrame:
    """The cohorts of each failure. They are fixed by then, so no retry strategy can affect them.

    By default that includes each of a log's attributes, unless it seems to leak the outcome.
    """
    profiles = history.profiles
    by_profile = {
        "network": [
            profile.network or (None if profile.method == "card" else profile.method)
            for profile in profiles
        ],
        "processor path": [profile.processor for profile in profiles],
        "country": [profile.country for profile in profiles],
        "issuer": [profile.issuer for profile in profiles],
    }
    buckets = pd.Categorical([bucket.value for bucket in BUCKETS])
    columns: dict[str, object] = {"decline bucket": buckets[history.facts["bucket"][failures]]}
    for name, values in by_profile.items():
        named = pd.Categorical([value or UNKNOWN for value in values])
        columns[name] = named[history.facts["profile"][failures]]
    if attributes is None:
        attributes = set(attribute_names(history)) - leaking_attributes(history).keys()
    for name in sorted(attributes) if isinstance(history.attributes, LogAttributes) else ():
        groups = attribute_groups(history, name, _ATTRIBUTE_BANDS, _ATTRIBUTE_CATEGORIES)
        # An attribute with no common value, such as an id, makes no cohorts.
        if not set(groups.categories) <= {OTHER, UNKNOWN}:
            columns[PREFIX + name] = groups[failures]
    return pd.DataFrame(columns)


def mix_of(cohorts: pd.DataFrame, most: int = 200) -> Mix:
    """The shares of the `most` largest cohorts in each dimension.

    Attributes are left out: each log has its own bands, so two mixes could not be compared.
    """
    names = (str(name) for name in cohorts if not str(name).startswith(PREFIX))
    shares = {name: cohorts[name].value_counts(normalize=True) for name in names}
    return {
        name: {
            str(value): float(share) for value, share in by_value[by_value > 0].head(most).items()
        }
        for name, by_value in shares.items()
    }
