"""An out-of-bag bootstrap over customers, which gives a comparison its intervals."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from recoup.evaluation.comparison.evaluator import Evaluator, fit_evaluator
from recoup.evaluation.comparison.features import RetryFeatures
from recoup.evaluation.comparison.trajectories import Trajectories
from recoup.evaluation.experiments.results import Interval
from recoup.numeric.arrays import Array
from recoup.numeric.parallel import map_chunks

REPLICATES = 20
# Every replicate has the same form of evaluator, so the bootstrap cannot show the error of that
# form. On simulated merchants it was about this share of the payments' mean absolute difference.
_FORM_ERROR = 0.125


class Replicates(NamedTuple):
    """One strategy's predicted outcomes, with a row for each bootstrap replicate.

    `recovered` (a probability) and `retries` (an expected count) have a column for each payment.
    `reached` has a column for each planned retry: the probability that it is made. A value is NaN
    where the replicate's evaluator was fitted on that customer.
    """

    recovered: Array
    retries: Array
    reached: Array


@dataclass(frozen=True)
class BootstrapEstimate:
    """A point estimate and its bootstrap standard error."""

    value: float
    standard_error: float

    @classmethod
    def of_ratio(cls, values: Array, base: Array) -> "BootstrapEstimate":
        """Estimate sum(values) / sum(base). `values` is indexed by replicate, then payment."""
        out_of_bag = ~np.isnan(values)
        counted = out_of_bag.any(axis=0)
        value = mean_over_replicates(values)[counted].sum() / max(base[counted].sum(), 1e-12)
        bases = out_of_bag @ base
        replicates = np.nansum(values, axis=1)[bases > 0] / bases[bases > 0]
        return cls(float(value), float(replicates.std(ddof=1)) if len(replicates) > 1 else np.inf)

    @classmethod
    def of_difference(cls, differences: Array, base: Array) -> "BootstrapEstimate":
        """`of_ratio` for differences between two strategies, allowing for the evaluator's form."""
        sampled = cls.of_ratio(differences, base)
        sizes = abs(mean_over_replicates(differences))[None]
        form_error = _FORM_ERROR * cls.of_ratio(sizes, base).value
        return cls(sampled.value, float(np.hypot(sampled.standard_error, form_error)))

    def interval(self, tests: int = 1) -> Interval:
        """The 95% Student's t interval, with a Bonferroni correction for the number of `tests`."""
        half_width = float(stdtrit(REPLICATES - 1, 1 - 0.025 / tests)) * self.standard_error
        return Interval(*(round(self.value + k * half_width, 4) for k in (0, -1, 1)))


def mean_over_replicates(replicates: Array) -> Array:
    """Average each column, giving NaN for the rare item that was never out of bag."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmean(replicates, axis=0))


def run_bootstrap(
    trajectories: Trajectories,
    logged: RetryFeatures,
    customers: Array,
    rows: Array,
    rollouts: Sequence[RetryFeatures],
    window_days: Array,
) -> tuple[list[Replicates], Array]:
    """Fit an evaluator on each resample of the customers, and apply it to those left out.

    No payment is scored by a model that saw its customer, and the variation between replicates
    includes the evaluator's own error. `rollouts` holds each strategy's planned retries for the
    payments `rows`. Returns each strategy's replicates, and the mean predicted probability of each
    logged retry.
    """
    customer_index = np.unique(customers, return_inverse=True)[1]
    # Poisson(1) counts approximate sampling with replacement.
    counts = np.random.default_rng(0).poisson(1, (REPLICATES, customer_index.max() + 1))

    def replicate(count: Array) -> tuple[Array, list[Replicates]]:
        weights = count[customer_index].astype(float)
        evaluator, left_out = fit_evaluator(trajectories, logged, weights), weights == 0
        probabilities = np.full(len(logged.payment), np.nan, np.float32)
        unseen = left_out[logged.payment]
        probabilities[unseen] = evaluator.probabilities(logged, unseen)
        return probabilities, [
            _outcomes(evaluator, rollout, left_out[rows], window_days) for rollout in rollouts
        ]

    chunks = map_chunks(lambda part: list(map(replicate, counts[part])), REPLICATES)
    probabilities, outcomes = zip(*chain(*chunks), strict=True)
    by_side = zip(*outcomes, strict=True)
    replicates = [Replicates(*map(np.array, zip(*side, strict=True))) for side in by_side]
    return replicates, mean_over_replicates(np.array(probabilities))


def _outcomes(
    evaluator: Evaluator, rollout: RetryFeatures, selected: Array, window_days: Array
) -> Replicates:
    """Predict one replicate's row of outcomes."""
    recovered, reached = evaluator.outcomes(rollout, selected, window_days)
    retries = np.bincount(rollout.payment, reached, len(selected))
    return Replicates(recovered, np.where(selected, retries, np.nan), reached)
