"""Values two timings many times over, each time on a new draw of the customers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from recoup.evaluation.comparison.evaluator import Evaluator, fit_evaluator
from recoup.evaluation.comparison.features import Steps
from recoup.evaluation.comparison.trajectories import Trajectories
from recoup.evaluation.experiments.results import Interval
from recoup.numeric.arrays import Array
from recoup.numeric.parallel import map_chunks

DRAWS = 20


class Draws(NamedTuple):
    """Each is [draw, item], and NaN where the item's customer was among those drawn to fit."""

    recovered: Array
    retries: Array
    made: Array


@dataclass(frozen=True)
class Spread:
    value: float
    error: float

    @classmethod
    def of_ratio(cls, values: Array, base: Array) -> "Spread":
        """The sum of [draw, payment] `values` over that of `base`, and its spread over draws."""
        seen = ~np.isnan(values)
        counted = seen.any(axis=0)
        value = mean_of(values)[counted].sum() / max(base[counted].sum(), 1e-12)
        bases = seen @ base
        draws = np.nansum(values, axis=1)[bases > 0] / bases[bases > 0]
        return cls(float(value), float(draws.std(ddof=1)) if len(draws) > 1 else np.inf)

    def interval(self, tests: int = 1) -> Interval:
        """Student's t at 95%, widened by Bonferroni's rule when it is one of several `tests`."""
        reach = float(stdtrit(DRAWS - 1, 1 - 0.025 / tests)) * self.error
        return Interval(*(round(self.value + k * reach, 4) for k in (0, -1, 1)))


def mean_of(draws: Array) -> Array:
    """NaN for the rare item that every draw used for fitting."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmean(draws, axis=0))


def draw(
    trajectories: Trajectories,
    logged: Steps,
    customers: Array,
    rows: Array,
    planned: Sequence[Steps],
    window_days: Array,
) -> tuple[list[Draws], Array]:
    """Fit an evaluator on customers drawn with replacement, and use it only on those left out.

    So no payment is judged by a model that saw its customer, and the spread over draws holds the
    evaluator's own error. `planned` are schedules for the payments `rows`. Also returns the chance
    that was given to each logged retry.
    """
    rng, own = np.random.default_rng(0), np.unique(customers, return_inverse=True)[1]
    counts = rng.poisson(1, (DRAWS, own.max() + 1))

    def value(count: Array) -> tuple[Array, list[Draws]]:
        weights = count[own].astype(float)
        evaluator, left_out = fit_evaluator(trajectories, logged, weights), weights == 0
        probabilities, unseen = (
            np.full(len(logged.payment), np.nan, np.float32),
            left_out[logged.payment],
        )
        probabilities[unseen] = evaluator.probabilities(logged, unseen)
        return probabilities, [
            _outcomes(evaluator, one, left_out[rows], window_days) for one in planned
        ]

    halves = map_chunks(lambda part: list(map(value, counts[part])), DRAWS)
    probabilities, outcomes = zip(*chain(*halves), strict=True)
    by_side = zip(*outcomes, strict=True)
    draws = [Draws(*map(np.array, zip(*side, strict=True))) for side in by_side]
    return draws, mean_of(np.array(probabilities))


def _outcomes(evaluator: Evaluator, steps: Steps, wanted: Array, window_days: Array) -> Draws:
    """Of one draw."""
    recovered, made = evaluator.outcomes(steps, wanted, window_days)
    retries = np.bincount(steps.payment, made, len(wanted))
    return Draws(recovered, np.where(wanted, retries, np.nan), made)
