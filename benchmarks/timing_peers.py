"""The alternatives to Recoup's model: a tuned static schedule, and a greedy classifier."""

from collections.abc import Sequence

import numpy as np
import xgboost as xgb

from recoup.domain.times import HOUR
from recoup.features.observations import APPROVED, observe
from recoup.features.retry import FEATURES, retry_features
from recoup.model.interface import Plan
from recoup.numeric.arrays import Array
from recoup.policy_gate.gate import Permit
from recoup.policy_gate.history import History
from recoup.policy_gate.policy import Policy
from recoup.simulation.backtest import Backtest
from recoup.simulation.merchant import Merchant

_CLASSIFIER_FEATURES = (
    *("amount_usd", "declines", "last_answer", "hours_since_decline", "days_past_due"),
    *("local_hour", "weekday", "day_of_month"),
)
_PROFILE_FEATURES = ("country", "funding", "issuer")


def best_static(backtest: Backtest, retries: int, window_days: int) -> Merchant:
    """Tune a static schedule by coordinate search on the ground truth, as no merchant could."""

    def net(days: set[float]) -> float:
        return backtest.run(Merchant(retries, window_days, tuple(sorted(days)))).net_points

    even = {float(round(window_days * (k + 1) / retries)) for k in range(retries)}
    shift, days = max(
        ((offset, {day - offset for day in even}) for offset in (0, 0.25, 0.5, 0.75)),
        key=lambda choice: net(choice[1]),
    )
    options = [day - shift for day in range(1, window_days + 1)] + [window_days]
    for _ in range(2):
        for replaced in sorted(days):
            others = days - {replaced}
            days = max((others | {day} for day in options), key=net)
    return Merchant(retries, window_days, tuple(sorted(days)))


class GreedyClassifier:
    """The commonly published method: score every fourth hour with XGBoost, and take the best.

    If `paced` is true, it considers only the first part of the remaining window, so that time is
    left for the later retries.
    """

    version = "greedy"

    def __init__(self, history: History, policy: Policy, customers: Array) -> None:
        self.paced, self._rates = False, policy.usd_rates
        self._category_codes: dict[object, int] = {}
        observed = observe(history, customers=customers)
        retries = observed.rows[observed.retries()]
        table = self._features(
            history, observed.rows, observed.queries(retries["follows"]), retries["at"]
        )
        params = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.12, "nthread": 1}
        self._booster = xgb.train(params, xgb.DMatrix(table, retries["answer"] == APPROVED), 100)

    def plan(self, permits: Sequence[Permit], explain: Sequence[bool]) -> list[Plan | str]:
        history, slots = permits[0].history, [self._candidate_times(permit) for permit in permits]
        observed, sizes = observe(history), [len(times) for times in slots]
        failures = observed.row_of[[permit.state.decline for permit in permits]]
        questions = observed.queries(np.repeat(failures, sizes))
        table = self._features(history, observed.rows, questions, np.concatenate(slots))
        probabilities = np.split(self._booster.inplace_predict(table), np.cumsum(sizes)[:-1])
        return [
            Plan([int(times[scores.argmax()])], [scores.max()], {})
            for times, scores in zip(slots, probabilities, strict=True)
        ]

    def _candidate_times(self, permit: Permit) -> Array:
        share = min(2 / (permit.retries_left + 1), 1) if self.paced else 1
        latest = permit.earliest + int(share * (permit.latest - permit.earliest))
        return np.array([permit.nearest(at) for at in range(permit.earliest, latest + 1, 4 * HOUR)])

    def _features(self, history: History, rows: Array, questions: Array, times: Array) -> Array:
        table = retry_features(rows, questions, times, history.profiles, self._rates)
        profile_columns = np.array(
            [
                [
                    self._category_codes.setdefault(getattr(p, name), len(self._category_codes))
                    for name in _PROFILE_FEATURES
                ]
                for p in history.profiles
            ]
        )
        columns = [FEATURES.index(name) for name in _CLASSIFIER_FEATURES]
        return np.hstack(
            [table[:, columns], profile_columns[rows["profile"][questions["failure"]]]]
        )
