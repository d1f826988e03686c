"""The timing dataset: a row for each timed retry, with what was known when it could be decided."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from recoup.features.observations import APPROVED, OUTCOMES, observe
from recoup.features.retry import FEATURES, retry_features
from recoup.policy_gate.history import History

_OF_ATTEMPT = (
    *("attempt_id", "payment_id", "customer_id", "attempted_at"),
    *("method", "country", "funding", "issuer", "arm", "propensity"),
)
_MAY_BE_UNKNOWN = ("amount_usd", "days_since_approval")
_MEASURES = (*_MAY_BE_UNKNOWN, "hours_since_decline", "days_past_due")


def timing_dataset(
    attempts: pd.DataFrame, history: History, usd_rates: Mapping[str, float]
) -> pd.DataFrame:
    """`history` is that of `attempts`. Rows are in order of time.

    A row depends on its own customer's attempts alone, so a log may be split by customer.
    """
    observed = observe(history)
    retries = observed.rows.take(observed.retries())
    questions = observed.questions(retries["follows"])
    table = retry_features(observed.rows, questions, retries["at"], history.profiles, usd_rates)
    order = np.argsort(retries["index"])
    sources = history.facts["source"][retries["index"][order]]
    columns: dict[str, object] = {name: attempts[name].array.take(sources) for name in _OF_ATTEMPT}
    columns["decided_at"] = pd.DatetimeIndex(questions["known_by"][order].view("M8[us]"), tz="UTC")
    for name, values in zip(FEATURES, table.take(order, axis=0).T, strict=True):
        if name.endswith("_answer"):
            columns[name] = pd.Categorical.from_codes(values.astype(np.int8), pd.Index(OUTCOMES))
        elif name in _MAY_BE_UNKNOWN:
            columns[name] = np.where(values < 0, np.nan, values)
        else:
            columns[name] = values.astype(np.float32 if name in _MEASURES else np.int16)
    columns["succeeded"] = retries["answer"][order] == APPROVED
    return pd.DataFrame(columns, copy=False)
