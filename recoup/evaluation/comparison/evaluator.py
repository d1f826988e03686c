"""A model of retries' outcomes that owes nothing to either candidate.

It learns only from outcomes that neither has seen, and so does the reference among its inputs.
"""

from typing import Any, NamedTuple

import numpy as np
import xgboost
from scipy.optimize import nnls
from sklearn.linear_model import LogisticRegression

from recoup.evaluation.comparison.features import Steps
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
    """A failed retry is final with chance `final[0] + final[1] * days since the try before`.

    A waiting payment is `paid` another way, or `closed`, at a steady rate a day. After a final
    decline a share `mended` is still recovered.
    """

    linear: LogisticRegression
    booster: xgboost.Booster
    final: Array
    paid: float
    closed: float
    mended: float

    def probabilities(self, steps: Steps, wanted: Array) -> Array:
        margin = self.linear.decision_function(steps.curves[wanted])
        return np.asarray(self.booster.inplace_predict(steps.features[wanted], base_margin=margin))

    def outcomes(self, steps: Steps, wanted: Array, window_days: Array) -> tuple[Array, Array]:
        """For each `wanted` schedule: its chance of recovery, and of making each retry.

        The g-formula: recovery is the sum, over steps, of the chance of getting that far times the
        chance of success there, plus what is paid another way in between.
        """
        own = np.flatnonzero(wanted[steps.payment])
        probabilities = self.probabilities(steps, own)
        unpaid, recovered = np.where(wanted, 1.0, np.nan), np.zeros(len(wanted))
        days_left, made = window_days.copy(), np.full(len(steps.payment), np.nan)
        for number in range(steps.number.max(initial=-1) + 1):
            now = steps.number[own] == number
            step, probability = own[now], probabilities[now]
            row, gap = steps.payment[step], steps.gap_days[step]
            made[step], paid = self._wait(unpaid[row], gap)
            failed = made[step] * (1 - probability)
            stopped = failed * np.minimum(self.final[0] + self.final[1] * gap, 1)
            recovered[row] += paid + made[step] * probability + stopped * self.mended
            unpaid[row], days_left[row] = failed - stopped, days_left[row] - gap
        return recovered + self._wait(unpaid, np.maximum(days_left, 0))[1], made

    def _wait(self, unpaid: Array, days: Array) -> tuple[Array, Array]:
        """What is still open after the wait, and what was paid during it."""
        leaving = self.paid + self.closed
        left = unpaid * np.exp(-leaving * days)
        return left, (unpaid - left) * self.paid / max(leaving, 1e-12)


def fit_evaluator(trajectories: Trajectories, logged: Steps, weights: Array) -> Evaluator:
    """`weights` says how many times each payment counts."""
    cell = logged.payment, logged.number
    weight = weights[logged.payment] * trajectories.timed[cell]
    used, succeeded = weight > 0, trajectories.succeeded[cell]
    # Trees alone are erratic at the window's edges, where schedules like to be. So a smooth model
    # goes first, and trees add only what is plainly there.
    linear = LogisticRegression(C=0.2, solver="newton-cholesky")
    linear.fit(logged.curves[used], succeeded[used], weight[used])
    data = xgboost.QuantileDMatrix(
        logged.features[used],
        succeeded[used],
        weight=weight[used],
        base_margin=linear.decision_function(logged.curves[used]),
        max_bin=_PARAMS["max_bin"],
        nthread=1,
    )
    booster = xgboost.train(_PARAMS, data, _TREES)
    root = np.sqrt(weight * ~succeeded)
    final, _ = nnls(
        np.column_stack([root, root * logged.gap_days]), root * trajectories.final[cell]
    )
    days, stopped = weights @ trajectories.open_days + 1, weights * trajectories.final.any(axis=1)
    return Evaluator(
        linear,
        booster,
        final,
        paid=weights @ trajectories.paid / days,
        closed=weights @ trajectories.closed / days,
        mended=stopped @ trajectories.recovered / (stopped.sum() + 1),
    )
