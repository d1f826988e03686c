"""The evaluator's inputs: features of logged and planned retries.

They use only what was known at the payment's first failure, and the times of its retries.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import logit

from recoup.domain.times import DAY, FOREVER, HOUR, NEVER, zone_of
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE, History
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.vocabulary import BUCKET_INDEX, Bucket
from recoup.training.fitting import FitOptions, fit_model

_MAX_GROUPS = 24
_FOLDS = 2


@dataclass(frozen=True)
class RetryFeatures:
    """Arrays with an item for each retry, ordered by `payment` and then by retry `number`.

    `payment` is a row of the schedules that the features were built from. `gap_days` counts from
    the previous attempt, and `elapsed_days` from the first failure. Hours and dates are local.
    """

    payment: Array
    number: Array
    gap_days: Array
    elapsed_days: Array
    hour: Array
    weekday: Array
    day_of_month: Array
    method: Array
    tree_inputs: Array
    linear_inputs: Array


class FeatureBuilder:
    """Builds the features of any retry schedule for the payments that began with `failures`."""

    def __init__(self, history: History, failures: Array, policy: Policy) -> None:
        self._reference = ReferenceModel(history, failures, policy)
        facts, profiles = history.facts[failures], history.profiles
        self._failed_at, profile = facts["at"], facts["profile"]
        self._zone = np.array([zone_of(p.timezone, p.country) for p in profiles])[profile]
        groups = {
            name: _rank_by_size(np.array([getattr(p, name) or "" for p in profiles])[profile])
            for name in ("method", "country", "funding", "network", "issuer")
        }
        self._method = groups["method"]
        self._attributes = np.column_stack([*groups.values(), facts["bucket"], facts["amount"]])
        buckets = [
            facts["bucket"] == BUCKET_INDEX[bucket] for bucket in (Bucket.FUNDS, Bucket.GENERIC)
        ]
        self._indicators = np.column_stack([*buckets, self._method > 0, groups["funding"] == 1])

    def build(self, rows: Array, times: Array) -> RetryFeatures:
        """Describe the retry `times`, padded with NEVER, of the payments `rows`."""
        is_retry = times != NEVER
        at = np.maximum.accumulate(np.column_stack([self._failed_at[rows], times]), axis=1)
        local_time = self._local_times(rows, at)
        day, gap = local_time // DAY, np.diff(at, axis=1, prepend=at[:, :1]) / DAY
        date = day.astype("M8[D]")
        day_of_month = (date - date.astype("M8[M]")).astype(int) + 1
        payment, number = np.nonzero(is_retry)
        schedule = {
            "number": number,
            "gap_days": gap[:, 1:][is_retry],
            "elapsed_days": (times - at[:, :1])[is_retry] / DAY,
            "hour": (local_time[:, 1:] % DAY / HOUR)[is_retry],
            # Monday is 0, and day 0 (1 January 1970) was a Thursday.
            "weekday": (day[:, 1:][is_retry] + 3) % 7,
            "day_of_month": day_of_month[:, 1:][is_retry],
        }
        previous_attempt = [
            gap[:, :-1][is_retry],
            day_of_month[:, :-1][is_retry],
            np.diff(day, axis=1)[is_retry],
        ]
        probability = self._reference.probabilities(rows, times)[is_retry]
        linear_inputs = _linear_inputs(schedule, self._indicators[rows][payment], probability)
        last_failed = schedule["elapsed_days"] - schedule["gap_days"]
        columns = [
            *schedule.values(),
            *previous_attempt,
            last_failed,
            probability,
            self._attributes[rows][payment],
        ]
        tree_inputs = np.column_stack(columns).astype(np.float32)
        method = self._method[rows][payment]
        return RetryFeatures(
            payment, method=method, tree_inputs=tree_inputs, linear_inputs=linear_inputs, **schedule
        )

    def _local_times(self, rows: Array, at: Array) -> Array:
        shifted = np.empty_like(at)
        for zone in np.unique(self._zone[rows]):
            in_zone = self._zone[rows] == zone
            instants = pd.DatetimeIndex(at[in_zone].ravel().view("M8[us]"), tz="UTC")
            local = instants.tz_convert(str(zone)).tz_localize(None).to_numpy("M8[us]")
            shifted[in_zone] = local.view(np.int64).reshape(at[in_zone].shape)
        return shifted


def _linear_inputs(schedule: dict[str, Array], indicators: Array, probability: Array) -> Array:
    """Return the reference model's log-odds, and smooth terms that can correct them.

    The first column of `indicators` marks declines for insufficient funds.
    """
    number, gap, elapsed = schedule["number"], schedule["gap_days"], schedule["elapsed_days"]
    first, last_failed = number == 0, np.maximum(elapsed - gap, 0)
    log_odds = np.nan_to_num(logit(np.clip(probability, 0.005, 0.995)))
    angle = schedule["hour"] * np.pi / 12
    waiting = np.column_stack([-np.expm1(-gap), -np.expm1(-gap / 7)])
    time_of_week = np.column_stack([np.sin(angle), np.cos(angle), schedule["weekday"] >= 5])
    # A payment that has already failed at well-chosen times is harder to recover. Without these
    # terms, a good strategy would be overrated.
    earlier = _decayed_sums(
        np.column_stack([waiting, time_of_week, np.nan_to_num(probability)]), number
    )
    return np.column_stack(
        [
            *(np.minimum(number, 7)[:, None] == np.arange(8), np.log1p(number)),
            *(log_odds, log_odds * first, np.isnan(probability)),
            *(waiting, waiting * first[:, None], waiting * indicators[:, :1]),
            *(-np.expm1(-last_failed / 10), np.log1p(elapsed)),
            *(time_of_week, earlier, indicators),
        ]
    )


def _decayed_sums(values: Array, number: Array) -> Array:
    """For each retry, sum `values` over the payment's earlier retries, halving at each step."""
    sums = np.zeros_like(values)
    for step in range(1, number.max(initial=0) + 1):
        current = np.flatnonzero(number == step)
        sums[current] = sums[current - 1] / 2 + values[current - 1]
    return sums


def _rank_by_size(labels: Array) -> Array:
    """Number the groups from the largest down. The small ones share the last number."""
    codes, _ = pd.factorize(labels)
    rank = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.minimum(rank[codes], _MAX_GROUPS)


class ReferenceModel:
    """A third timing model, cross-fitted on payments that neither strategy was trained on.

    A strategy gains by predicting when each customer can pay. Without such a prediction of its own,
    the evaluator could not tell a well-timed retry from an ordinary one. Each half of the customers
    is scored by a model fitted on the other half.
    """

    def __init__(self, history: History, failures: Array, policy: Policy) -> None:
        facts = history.facts
        later = _payments_from(history, facts["at"][failures[0]])
        fold_of = np.random.default_rng(0).integers(0, _FOLDS, facts["customer"].max() + 1)
        self._history, self._failures = history, failures
        self._fold = fold_of[facts["customer"][failures]]
        self._models = [
            fit_model(later, policy, FitOptions(customers=fold_of != fold)).model
            for fold in range(_FOLDS)
        ]

    def probabilities(self, rows: Array, times: Array) -> Array:
        """Predict each retry's success given that earlier ones fail, or NaN if data was thin."""
        probabilities = np.full(times.shape, np.nan)
        for fold, model in enumerate(self._models):
            in_fold = self._fold[rows] == fold
            probabilities[in_fold] = model.outlook(
                self._history, self._failures[rows[in_fold]], times[in_fold]
            ).probabilities
        return probabilities


def _payments_from(history: History, start: int) -> History:
    """Keep the payments that began at `start` or later, and payment method events since then."""
    facts = history.facts
    opened = np.full(history.payments + 1, FOREVER)
    np.minimum.at(opened, facts["payment"], facts["at"])
    begun = np.where(facts["payment"] == NONE, facts["at"], opened[facts["payment"]])
    return replace(history, facts=facts[begun >= start])
