"""The timing dataset: a row for each timed retry, with what was known when it was decided."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from recoup.domain.attribute_columns import column_from_values
from recoup.domain.attributes import PREFIX
from recoup.features.attributes import attribute_names, attribute_values
from recoup.features.observations import APPROVED, OUTCOMES, observe
from recoup.features.retry import FEATURE_TYPES, FEATURES, FeatureType, retry_features
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import History

_COPIED_COLUMNS = (
    *("attempt_id", "payment_id", "customer_id", "attempted_at"),
    *("method", "country", "funding", "issuer", "arm", "propensity"),
)


def timing_dataset(
    attempts: pd.DataFrame, history: History, usd_rates: Mapping[str, float]
) -> pd.DataFrame:
    """Build the dataset, in time order. `history` must have been built from `attempts`.

    A row depends only on its own customer's attempts, so a log may be split by customer.
    """
    observed = observe(history)
    retries = observed.rows.take(observed.retries())
    queries = observed.queries(retries["follows"])
    table = retry_features(observed.rows, queries, retries["at"], history.profiles, usd_rates)
    order = np.argsort(retries["index"])
    sources = history.facts["source"][retries["index"][order]]
    columns: dict[str, object] = {
        name: attempts[name].array.take(sources) for name in _COPIED_COLUMNS
    }
    columns["decided_at"] = pd.DatetimeIndex(queries["known_by"][order].view("M8[us]"), tz="UTC")
    for name, values in zip(FEATURES, table.take(order, axis=0).T, strict=True):
        columns[name] = _typed_column(values, FEATURE_TYPES[name])
    # The retry's own row may hold values that were not known when its time was chosen.
    failures = observed.rows["index"][retries["follows"][order]]
    for name in attribute_names(history):
        columns[PREFIX + name] = column_from_values(attribute_values(history, name, failures))
    columns["succeeded"] = retries["answer"][order] == APPROVED
    return pd.DataFrame(columns, copy=False)


def _typed_column(values: Array, feature_type: FeatureType) -> object:
    match feature_type:
        case FeatureType.COUNT:
            return values.astype(np.int16)
        case FeatureType.MEASURE:
            return values.astype(np.float32)
        case FeatureType.OPTIONAL_MEASURE:
            return np.where(values < 0, np.nan, values)
        case FeatureType.ANSWER:
            return pd.Categorical.from_codes(values.astype(np.int8), pd.Index(OUTCOMES))
