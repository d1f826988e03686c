"""What a merchant would run instead: a tuned static schedule, or the published recipe."""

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

_RECIPE = (
    *("amount_usd", "declines", "last_answer", "hours_since_decline", "days_past_due"),
    *("local_hour", "weekday", "day_of_month"),
)
_TRAITS = ("country", "funding", "issuer")


def best_static(backtest: Backtest, retries: int, window_days: int) -> Merchant:
    """Tuned by trial against the truth, which no merchant can do."""

    def net(days: set[float]) -> float:
        return backtest.play(Merchant(retries, window_days, tuple(sorted(days)))).net_points

    even = {float(round(window_days * (k + 1) / retries)) for k in range(retries)}
    earlier, days = max(
        ((part, {day - part for day in even}) for part in (0, 0.25, 0.5, 0.75)),
        key=lambda choice: net(choice[1]),
    )
    options = [day - earlier for day in range(1, window_days + 1)] + [window_days]
    for _ in range(2):
        for old in sorted(days):
            others = days - {old}
            days = max((others | {day} for day in options), key=net)
    return Merchant(retries, window_days, tuple(sorted(days)))


class Recipe:
    """A boosted classifier scores every fourth hour, and the likeliest is taken.

    When `paced`, it looks only at the next retry's share of the window.
    """

    version = "recipe"

    def __init__(self, history: History, policy: Policy, customers: Array) -> None:
        self.paced, self._rates = False, policy.usd_rates
        self._codes: dict[object, int] = {}
        observed = observe(history, customers=customers)
        retries = observed.rows[observed.retries()]
        table = self._table(
            history, observed.rows, observed.questions(retries["follows"]), retries["at"]
        )
        params = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.12, "nthread": 1}
        self._booster = xgb.train(params, xgb.DMatrix(table, retries["answer"] == APPROVED), 100)

    def plan(self, permits: Sequence[Permit], explain: Sequence[bool]) -> list[Plan | str]:
        history, slots = permits[0].history, [self._slots(permit) for permit in permits]
        observed, sizes = observe(history), [len(times) for times in slots]
        failures = observed.row_of[[permit.state.decline for permit in permits]]
        questions = observed.questions(np.repeat(failures, sizes))
        table = self._table(history, observed.rows, questions, np.concatenate(slots))
        probabilities = np.split(self._booster.inplace_predict(table), np.cumsum(sizes)[:-1])
        return [
            Plan([int(times[own.argmax()])], [own.max()], {})
            for times, own in zip(slots, probabilities, strict=True)
        ]

    def _slots(self, permit: Permit) -> Array:
        share = min(2 / (permit.retries_left + 1), 1) if self.paced else 1
        reach = permit.earliest + int(share * (permit.latest - permit.earliest))
        return np.array([permit.nearest(at) for at in range(permit.earliest, reach + 1, 4 * HOUR)])

    def _table(self, history: History, rows: Array, questions: Array, times: Array) -> Array:
        table = retry_features(rows, questions, times, history.profiles, self._rates)
        traits = np.array(
            [
                [self._codes.setdefault(getattr(p, name), len(self._codes)) for name in _TRAITS]
                for p in history.profiles
            ]
        )
        wanted = [FEATURES.index(name) for name in _RECIPE]
        return np.hstack([table[:, wanted], traits[rows["profile"][questions["failure"]]]])
