"""Finds attributes that seem to have been filled in after the outcome.

A status joined from today's customer table predicts the past well and the future not at all. Such
an attribute shows itself by a certainty that honest predictors of payments, even strong ones, lack.
One that leaks only a little cannot be told from an honest one.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from recoup.domain.attributes import PREFIX
from recoup.features.attribute_groups import OTHER, UNKNOWN, attribute_groups
from recoup.features.attributes import attribute_names
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import FactKind, History, LogAttributes

_GROUPS = 20
# With fewer cases than this, chance could explain any pattern.
_MIN_CASES = 25
# An attribute that splits payments into halves that recover at 90% and 10% has an AUC of 0.9.
_MAX_AUC = 0.94
# Over several retries an honest advantage compounds, so recovery is easier to predict than a retry.
_MAX_RECOVERY_AUC = 0.985
# A group is certain if it has under this share of the exceptions that its size would suggest.
_EXCEPTIONS = 0.02
# A small group may honestly be certain, as expired cards are to fail.
_MIN_COVERAGE = 0.4


class _Target(NamedTuple):
    """An outcome to be predicted, for the facts at `indices`."""

    indices: Array
    is_good: Array
    cases: str
    good: str
    bad: str


def leaking_attributes(history: History) -> dict[str, str]:
    """For each attribute of a log that seems to leak the outcome, a sentence that says why."""
    names = attribute_names(history)
    if not names or not isinstance(history.attributes, LogAttributes):
        return {}
    first, retries, recovery, last_chance = _targets(history)
    leaks = {}
    for name in names:
        groups = attribute_groups(history, name, _GROUPS, _GROUPS)
        evidence = (
            _separates(groups, recovery, _MAX_RECOVERY_AUC)
            or _separates(groups, last_chance)
            or _is_certain(groups, recovery, good=False)
            or _survives_last_chance(groups, recovery, last_chance)
            or _gives_result_away(groups, first)
            or _gives_result_away(groups, retries)
        )
        if evidence:
            leaks[name] = (
                f"`{PREFIX}{name}` seems to have been filled in after the outcome: {evidence}. "
                "Give its value as it stood before each attempt, whether that failed or succeeded."
            )
    return leaks


def _targets(history: History) -> tuple[_Target, _Target, _Target, _Target]:
    """First attempts' results, retries' results, recovery, and recovery at the last retry."""
    facts = history.facts
    kind, payment, at = facts["kind"], facts["payment"], facts["at"]
    succeeded, failed = kind == FactKind.SUCCEEDED, kind == FactKind.FAILED
    attempts = np.flatnonzero((succeeded | failed) & ~facts["by_customer"])
    is_retry = pd.Series(payment[attempts]).duplicated().to_numpy()
    first, retries = attempts[~is_retry], attempts[is_retry]

    paid = np.flatnonzero(succeeded | (kind == FactKind.PAID))[::-1]
    paid_at = np.zeros(history.payments, np.int64)
    paid_at[payment[paid]] = at[paid]
    # A payment that was never retried, as after a hard decline, is honestly certain to be lost.
    was_retried = np.bincount(payment[retries], minlength=history.payments) > 0
    failures = first[failed[first] & (was_retried | (paid_at > 0))[payment[first]]]
    # A recent payment may yet be recovered.
    waits = paid_at[payment[failures]] - at[failures]
    if (waits > 0).any():
        has_ended = at[failures] + np.quantile(waits[waits > 0], 0.95) <= at[attempts[-1]]
        failures = failures[has_ended] if has_ended.mean() >= 0.25 else failures
    recovered = paid_at[payment[failures]] > 0

    declines = np.bincount(payment[attempts[failed[attempts]]], minlength=history.payments)
    declines = declines[payment[failures]]
    at_last = declines >= (np.median(declines[~recovered]) - 1 if not recovered.all() else np.inf)
    fates = ("were recovered", "were never recovered")
    return (
        _Target(first, succeeded[first], "first attempts", "succeeded", "failed"),
        _Target(retries, succeeded[retries], "retries", "succeeded", "failed"),
        _Target(failures, recovered, "retried payments", *fates),
        _Target(failures[at_last], recovered[at_last], "payments at their last retry", *fates),
    )


def _counts(groups: pd.Categorical, target: _Target) -> tuple[Array, Array]:
    """The numbers of good and of bad outcomes in each group."""
    codes, size = groups.codes[target.indices], len(groups.categories)
    return (
        np.bincount(codes[target.is_good], minlength=size),
        np.bincount(codes[~target.is_good], minlength=size),
    )


def _gives_result_away(groups: pd.Categorical, target: _Target) -> str | None:
    return (
        _separates(groups, target)
        or _is_certain(groups, target, good=True)
        or _is_certain(groups, target, good=False)
    )


def _separates(groups: pd.Categorical, target: _Target, max_auc: float = _MAX_AUC) -> str | None:
    """Whether ranking the groups by their outcomes tells nearly every good case from a bad one."""
    good, bad = _counts(groups, target)
    if min(good.sum(), bad.sum()) < _MIN_CASES:
        return None
    order = np.argsort(good / np.maximum(good + bad, 1))
    good, bad = good[order], bad[order]
    auc = good @ (np.cumsum(bad) - bad / 2) / good.sum() / bad.sum()
    # The groups were ranked on these same cases, which flatters a small sample.
    if auc - 1 / min(good.sum(), bad.sum()) <= max_auc:
        return None
    return f"it alone tells which {target.cases} {target.good} (AUC {auc:.2f})"


def _is_certain(groups: pd.Categorical, target: _Target, good: bool) -> str | None:
    """Whether one large group, or all the cases that have a value, almost always end one way."""
    usual, exceptions = _counts(groups, target)[:: 1 if good else -1]
    share = exceptions.sum() / max(len(target.indices), 1)
    given = groups.categories != UNKNOWN
    candidates = [
        *zip(map(_where, groups.categories), usual, exceptions, strict=True),
        ("it is given", usual[given].sum(), exceptions[given].sum()),
    ]
    for where, count, others in candidates:
        expected = (count + others) * share
        is_large = expected >= _MIN_CASES and count >= _MIN_COVERAGE * usual.sum()
        if is_large and others <= _EXCEPTIONS * expected:
            outcome = target.good if good else target.bad
            return f"where {where}, {count:,} of {count + others:,} {target.cases} {outcome}"
    return None


def _survives_last_chance(groups: pd.Categorical, recovery: _Target, last: _Target) -> str | None:
    """Whether a group is recovered even when every retry but the last has failed.

    Good customers are nearly all recovered too, but early. Only hindsight is sure of the last try.
    """
    (good, bad), (late_good, late_bad) = _counts(groups, recovery), _counts(groups, last)
    others_fail = late_bad.sum() - late_bad > late_good.sum() - late_good
    is_sure = (bad <= _EXCEPTIONS * good) & (late_bad <= 2 * _EXCEPTIONS * late_good)
    for group in np.flatnonzero(is_sure & others_fail & (late_good >= _MIN_CASES)).tolist():
        count, total = late_good[group], late_good[group] + late_bad[group]
        where = _where(groups.categories[group])
        return f"where {where}, {count:,} of {total:,} {last.cases} {last.good}"
    return None


def _where(label: str) -> str:
    return {UNKNOWN: "it is missing", OTHER: "it has a rare value"}.get(label, f"it is {label!r}")
