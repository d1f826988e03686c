"""Describes retries, logged or only imagined, by what was known at the first failure."""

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

_LARGEST_GROUPS = 24
_FOLDS = 2


@dataclass(frozen=True)
class Steps:
    """An item for each retry, by `payment` (a row of the schedules) and then by `number`.

    `features` are for trees, and `curves` for a linear model.
    """

    payment: Array
    number: Array
    gap_days: Array
    elapsed_days: Array
    hour: Array
    weekday: Array
    day_of_month: Array
    method: Array
    features: Array
    curves: Array


class Describer:
    def __init__(self, history: History, failures: Array, policy: Policy) -> None:
        self._reference = Reference(history, failures, policy)
        facts, profiles = history.facts[failures], history.profiles
        self._opened, profile = facts["at"], facts["profile"]
        self._zone = np.array([zone_of(p.timezone, p.country) for p in profiles])[profile]
        groups = {
            name: _by_size(np.array([getattr(p, name) or "" for p in profiles])[profile])
            for name in ("method", "country", "funding", "network", "issuer")
        }
        self._method = groups["method"]
        self._context = np.column_stack([*groups.values(), facts["bucket"], facts["amount"]])
        kinds = [
            facts["bucket"] == BUCKET_INDEX[bucket] for bucket in (Bucket.FUNDS, Bucket.GENERIC)
        ]
        self._kinds = np.column_stack([*kinds, self._method > 0, groups["funding"] == 1])

    def steps(self, rows: Array, times: Array) -> Steps:
        """Of the schedules `times`, padded with NEVER, for the payments `rows`."""
        made = times != NEVER
        at = np.maximum.accumulate(np.column_stack([self._opened[rows], times]), axis=1)
        clock = self._local(rows, at)
        day, gap = clock // DAY, np.diff(at, axis=1, prepend=at[:, :1]) / DAY
        date = day.astype("M8[D]")
        day_of_month = (date - date.astype("M8[M]")).astype(int) + 1
        payment, number = np.nonzero(made)
        own = {
            "number": number,
            "gap_days": gap[:, 1:][made],
            "elapsed_days": (times - at[:, :1])[made] / DAY,
            "hour": (clock[:, 1:] % DAY / HOUR)[made],
            "weekday": (day[:, 1:][made] + 3) % 7,
            "day_of_month": day_of_month[:, 1:][made],
        }
        before = [gap[:, :-1][made], day_of_month[:, :-1][made], np.diff(day, axis=1)[made]]
        probability = self._reference.probabilities(rows, times)[made]
        curves = _curves(own, self._kinds[rows][payment], probability)
        last_failed = own["elapsed_days"] - own["gap_days"]
        columns = [*own.values(), *before, last_failed, probability, self._context[rows][payment]]
        features, method = np.column_stack(columns).astype(np.float32), self._method[rows][payment]
        return Steps(payment, method=method, features=features, curves=curves, **own)

    def _local(self, rows: Array, at: Array) -> Array:
        shifted = np.empty_like(at)
        for zone in np.unique(self._zone[rows]):
            own = self._zone[rows] == zone
            instants = pd.DatetimeIndex(at[own].ravel().view("M8[us]"), tz="UTC")
            shown = instants.tz_convert(str(zone)).tz_localize(None).to_numpy("M8[us]")
            shifted[own] = shown.view(np.int64).reshape(at[own].shape)
        return shifted


def _curves(own: dict[str, Array], kinds: Array, probability: Array) -> Array:
    """The reference's `probability`, and how it may be off. `kinds` starts with "no funds"."""
    number, gap, elapsed = own["number"], own["gap_days"], own["elapsed_days"]
    first, last_failed = number == 0, np.maximum(elapsed - gap, 0)
    odds, angle = np.nan_to_num(logit(np.clip(probability, 0.005, 0.995))), own["hour"] * np.pi / 12
    waiting = np.column_stack([-np.expm1(-gap), -np.expm1(-gap / 7)])
    clock = np.column_stack([np.sin(angle), np.cos(angle), own["weekday"] >= 5])
    # A payment that has failed at well-chosen times is a harder case. Without this, good timing
    # would be overrated.
    earlier = _fading_sums(np.column_stack([waiting, clock, np.nan_to_num(probability)]), number)
    return np.column_stack(
        [
            *(np.minimum(number, 7)[:, None] == np.arange(8), np.log1p(number)),
            *(odds, odds * first, np.isnan(probability)),
            *(waiting, waiting * first[:, None], waiting * kinds[:, :1]),
            *(-np.expm1(-last_failed / 10), np.log1p(elapsed)),
            *(clock, earlier, kinds),
        ]
    )


def _fading_sums(values: Array, number: Array) -> Array:
    """For each retry, the sum over its payment's earlier ones, halved for each step back."""
    sums = np.zeros_like(values)
    for step in range(1, number.max(initial=0) + 1):
        own = np.flatnonzero(number == step)
        sums[own] = sums[own - 1] / 2 + values[own - 1]
    return sums


def _by_size(labels: Array) -> Array:
    """Number groups from the largest down, with all the small ones as one."""
    codes, _ = pd.factorize(labels)
    rank = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.minimum(rank[codes], _LARGEST_GROUPS)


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
