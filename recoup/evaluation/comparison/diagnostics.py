"""What a reviewer looks at after the verdict: calibration, drift, and what changed."""

import difflib
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recoup.evaluation.comparison.candidates import Pair
from recoup.evaluation.comparison.estimate import Period
from recoup.features.cohorts import Mix, cohorts_of, first_failures, mix_of
from recoup.features.observations import timed_retries
from recoup.policy_gate.history import FactKind
from recoup.policy_gate.policy import Policy
from recoup.training.calibration import Bin, calibration
from recoup.training.registry.runs import Summary

_MOST_CHECKED = 20_000
# Keeps a cohort that one side lacks from making the index infinite.
_LEAST_SHARE = 0.001


class Drift(NamedTuple):
    """`stability` is the population stability index. The rest is the cohort that moved most."""

    kind: str
    stability: float
    cohort: str
    before: float
    now: float


class Difference(NamedTuple):
    what: str
    a: str
    b: str


def calibrations(pair: Pair, period: Period) -> dict[str, list[Bin]]:
    """Each version's chances against the outcomes of the compared payments' logged retries."""
    facts, indices = period.history.facts, timed_retries(period.history)
    indices = indices[np.isin(facts["payment"][indices], facts["payment"][period.failures])]
    indices = indices[-_MOST_CHECKED:]
    succeeded = facts["kind"][indices] == FactKind.SUCCEEDED
    found = {
        one.name: calibration(one.model.probabilities(period.history, indices), succeeded)
        for one in pair
        if one.model and len(indices)
    }
    return {name: bins for name, bins in found.items() if bins}


def drift(summary: Summary, period: Period) -> list[Drift]:
    """From the failures that a version learned from, to those since."""
    failures = first_failures(period.history)
    # Hard declines count here, as they did in training.
    return list(
        _drift(
            summary.data.mix,
            mix_of(cohorts_of(period.history, failures[failures >= period.failures[0]])),
        )
    )


def _drift(before: Mix, now: Mix) -> Iterator[Drift]:
    for kind in (kind for kind in now if kind in before):
        names = sorted(before[kind].keys() | now[kind].keys())
        old, new = (np.array([mix[kind].get(name, 0) for name in names]) for mix in (before, now))
        ratio = np.maximum(new, _LEAST_SHARE) / np.maximum(old, _LEAST_SHARE)
        most = int(np.abs(new - old).argmax())
        yield Drift(kind, float((new - old) @ np.log(ratio)), names[most], old[most], new[most])


def differences(pair: Pair) -> list[Difference]:
    a, b = (_facts(one.summary) if one.summary else {} for one in pair)
    return [Difference(what, a.get(what, ""), b.get(what, "")) for what in a | b]


def policy_changes(pair: Pair, policy: Policy) -> dict[str, list[str]]:
    """The lines that differ between the versions' policies, and from the last to today's."""
    texts = [(f"{one.name} was trained with", one.summary.policy) for one in pair if one.summary]
    texts.append(("this comparison used", policy.text))
    changes = {}
    for (old_name, old), (new_name, new) in pairwise(texts):
        lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm=""))
        if changed := [line for line in lines[2:] if not line.startswith("@@")]:
            changes[f"From the policy that {old_name} to the one that {new_name}"] = changed
    return changes


def _facts(summary: Summary) -> dict[str, str]:
    data = summary.data
    return {
        "data digest": data.digest,
        "log from": f"{data.first_attempt_at:%Y-%m-%d}",
        "trained until": f"{summary.trained_until:%Y-%m-%d}",
        "attempts in the log": f"{data.attempts:,}",
        "failed payments learned from": f"{data.failed_payments - summary.reserved_payments:,}",
        "policy version": summary.policy_version,
        **{f"parameter {name}": f"{value:g}" for name, value in summary.params.items()},
    }
