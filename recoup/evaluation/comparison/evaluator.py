"""The outcome model that scores both strategies' retries.

It is fitted only on outcomes that neither strategy was trained on.
"""

from typing import Any, NamedTuple

import numpy as np
import xgboost
from scipy.optimize import nnls
from sklearn.linear_model import LogisticRegression

from recoup.evaluation.comparison.features import RetryFeatures
from recoup.evaluation.comparison.trajectories import Trajectories
from recoup.numeric.arrays import Array

_TREES = 40
_PARAMS: dict[str, Any] = {
    "objective": "binary:logistic",
    "max_depth": 4,
    "eta": 0.15,
    "min_child_weight": 30,
    "gamma": 12,
    "max_bin": 64,
    "nthread": 1,
}


class Evaluator(NamedTuple):
    """Predicts each retry's success, and the other ways in which a payment can end.

    A failed retry meets a terminal decline, which allows no more retries, with probability
    `terminal_intercept + terminal_slope * days since the previous attempt`. The share
    `recovery_after_terminal` of such payments is still recovered. While a payment waits, it is paid
    another way or closed at the constant daily hazards `paid_rate` and `closed_rate`.
    """

    linear: LogisticRegression
    booster: xgboost.Booster
    terminal_intercept: float
    terminal_slope: float
    paid_rate: float
    closed_rate: float
    recovery_after_terminal: float

    def probabilities(self, retries: RetryFeatures, selected: Array) -> Array:
        """Predict the success probability of the `selected` retries."""
        margin = self.linear.decision_function(retries.linear_inputs[selected])
        return np.asarray(
            self.booster.inplace_predict(retries.tree_inputs[selected], base_margin=margin)
        )

    def outcomes(
        self, retries: RetryFeatures, selected: Array, window_days: Array
    ) -> tuple[Array, Array]:
        """Return each selected payment's recovery probability, and each retry's of being made.

        This is the g-formula. Recovery is the sum over retries of the probability of reaching the
        retry times that of success there, plus what is paid another way in between.
        """
        indices = np.flatnonzero(selected[retries.payment])
        probabilities = self.probabilities(retries, indices)
        unpaid, recovered = np.where(selected, 1.0, np.nan), np.zeros(len(selected))
        days_left, reached = window_days.copy(), np.full(len(retries.payment), np.nan)
        for number in range(retries.number.max(initial=-1) + 1):
            current = retries.number[indices] == number
            index, probability = indices[current], probabilities[current]
            row, gap = retries.payment[index], retries.gap_days[index]
            reached[index], paid = self._wait(unpaid[row], gap)
            failed = reached[index] * (1 - probability)
            stopped = failed * np.minimum(self.terminal_intercept + self.terminal_slope * gap, 1)
            recovered[row] += (
                paid + reached[index] * probability + stopped * self.recovery_after_terminal
            )
            unpaid[row], days_left[row] = failed - stopped, days_left[row] - gap
        return recovered + self._wait(unpaid, np.maximum(days_left, 0))[1], reached

    def _wait(self, unpaid: Array, days: Array) -> tuple[Array, Array]:
        """Return the probabilities of still being open after `days`, and of being paid by then."""
        hazard = self.paid_rate + self.closed_rate
        still_open = unpaid * np.exp(-hazard * days)
        return still_open, (unpaid - still_open) * self.paid_rate / max(hazard, 1e-12)


def fit_evaluator(trajectories: Trajectories, logged: RetryFeatures, weights: Array) -> Evaluator:
    """Fit to the logged retries, counting each payment `weights` times."""
    cell = logged.payment, logged.number
    weight = weights[logged.payment] * trajectories.timed[cell]
    used, succeeded = weight > 0, trajectories.succeeded[cell]
    # Trees alone are erratic at the edges of the retry window, where strategies often retry. So a
    # smooth linear model is fitted first, and the trees correct only its clear errors.
    linear = LogisticRegression(C=0.2, solver="newton-cholesky")
    linear.fit(logged.linear_inputs[used], succeeded[used], weight[used])
    data = xgboost.QuantileDMatrix(
        logged.tree_inputs[used],
        succeeded[used],
        weight=weight[used],
        base_margin=linear.decision_function(logged.linear_inputs[used]),
        max_bin=_PARAMS["max_bin"],
        nthread=1,
    )
    booster = xgboost.train(_PARAMS, data, _TREES)
    root_weight = np.sqrt(weight * ~succeeded)
    # Weighted non-negative least squares, over the failed retries.
    (intercept, slope), _ = nnls(
        np.column_stack([root_weight, root_weight * logged.gap_days]),
        root_weight * trajectories.terminal[cell],
    )
    days, stopped = (
        weights @ trajectories.open_days + 1,
        weights * trajectories.terminal.any(axis=1),
    )
    return Evaluator(
        linear,
        booster,
        terminal_intercept=intercept,
        terminal_slope=slope,
        paid_rate=weights @ trajectories.paid / days,
        closed_rate=weights @ trajectories.closed / days,
        recovery_after_terminal=stopped @ trajectories.recovered / (stopped.sum() + 1),
    )
