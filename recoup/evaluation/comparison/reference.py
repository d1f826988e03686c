"""A third timing model, fitted only on what neither candidate has seen.

A candidate wins by knowing each customer's habits. Without such knowledge of its own, the
evaluator would take a well-aimed retry for an ordinary one.
"""

from dataclasses import replace

import numpy as np

from recoup.domain.times import FOREVER
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE, History
from recoup.policy_gate.policy import Policy
from recoup.training.fitting import FitOptions, fit_model

_FOLDS = 2


class Reference:
    """Each half of the customers is scored by a model fitted on the other half."""

    def __init__(self, history: History, failures: Array, policy: Policy) -> None:
        facts = history.facts
        later = _opened_from(history, facts["at"][failures[0]])
        fold_of = np.random.default_rng(0).integers(0, _FOLDS, facts["customer"].max() + 1)
        self._history, self._failures = history, failures
        self._fold = fold_of[facts["customer"][failures]]
        self._models = [
            fit_model(later, policy, FitOptions(customers=fold_of != fold)).model
            for fold in range(_FOLDS)
        ]

    def probabilities(self, rows: Array, times: Array) -> Array:
        """Of each retry if those before it fail. NaN where there was too little to learn from."""
        probabilities = np.full(times.shape, np.nan)
        for fold, model in enumerate(self._models):
            own = self._fold[rows] == fold
            probabilities[own] = model.outlook(
                self._history, self._failures[rows[own]], times[own]
            ).probabilities
        return probabilities


def _opened_from(history: History, start: int) -> History:
    """Only the payments that began at `start` or later, and news of payment methods since."""
    facts = history.facts
    opened = np.full(history.payments + 1, FOREVER)
    np.minimum.at(opened, facts["payment"], facts["at"])
    begun = np.where(facts["payment"] == NONE, facts["at"], opened[facts["payment"]])
    return replace(history, facts=facts[begun >= start])
