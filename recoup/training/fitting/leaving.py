"""How fast overdue payments are closed while they wait for a retry."""

import numpy as np

from recoup.domain.times import DAY, FOREVER, HOUR, NEVER
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE, FactKind, History

# A payment that is closed this soon after an attempt was given up by the merchant.
_GIVEN_UP = 2 * HOUR
# The rate is pulled toward zero as if by this many days of waiting in which nobody left.
_QUIET_DAYS = 500


def closing_rate(history: History, rows: Array, until: int) -> float:
    """The share a day, among the payments of the observations `rows`.

    Merchants close what they have stopped retrying, so only the time counts in which most of them
    were still being retried.
    """
    retries = rows[rows["follows"] != NONE]
    horizon = int(0.9 * np.quantile(retries["at"] - retries["opened_at"], 0.9))
    facts = history.facts
    own = facts[["at", "kind", "payment"]][(facts["payment"] != NONE) & (facts["at"] < until)]
    opened, tried = np.full((2, history.payments), NEVER)
    opened[rows["payment"]] = rows["opened_at"]
    np.maximum.at(tried, rows["payment"], rows["at"])
    paid, closed = np.full((2, history.payments), FOREVER)
    for ends, kinds in ((paid, (FactKind.SUCCEEDED, FactKind.PAID)), (closed, (FactKind.CLOSED,))):
        ending = own[np.isin(own["kind"], kinds)]
        np.minimum.at(ends, ending["payment"], ending["at"])
    watched = np.minimum(np.minimum(paid, opened + horizon), rows["at"].max())
    left = (closed < watched) & (closed > tried + _GIVEN_UP)
    waited = np.maximum(np.minimum(watched, closed) - opened, 0)[opened != NEVER]
    return float(left.sum() / (waited.sum(dtype=float) / DAY + _QUIET_DAYS))
