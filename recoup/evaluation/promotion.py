"""Gives a version the traffic that the evidence allows."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from recoup.domain.errors import RecoupError
from recoup.evaluation.comparison.results import Comparison
from recoup.evaluation.experiments import lifecycle, store
from recoup.policy_gate.policy import Policy
from recoup.scheduling.arms import BUILT_IN_STRATEGIES, AuditStamp, Experiment
from recoup.training import registry as champions
from recoup.training.registry import Registry


class WorseVersionError(RecoupError):
    """The version was not promoted. `comparison` is the evidence."""

    def __init__(self, message: str, comparison: Comparison) -> None:
        super().__init__(message)
        self.comparison = comparison


class Promotion(Struct, kw_only=True):
    """`share` is the part of the traffic that the version now has, in `experiment` if on trial."""

    outcome: Literal["champion", "on_trial"]
    version: str
    share: float
    experiment: str | None = None
    comparison: Comparison | None = None


class Rollback(Struct, kw_only=True):
    """`champion` is None when the rules time retries. `stopped` names the experiments ended."""

    champion: str | None
    previous: str | None
    stopped: list[str]


def force(registry: Registry, name: str | int, act: AuditStamp) -> Promotion:
    return _crown(registry, registry.resolve(name).version, act, None)


def promote(
    registry: Registry,
    policy: Policy,
    name: str | int,
    act: AuditStamp,
    compare: Callable[[str, str], Comparison],
) -> Promotion:
    version, state = registry.resolve(name).version, registry.state()
    holds = [one for one in store.active(state) if one.is_pin]
    serving = holds[0].arms[0].timing if holds else lifecycle.default_strategy(state, policy)
    if serving == version == state.champion:
        return Promotion(outcome="champion", version=version, share=1.0)
    found = compare(serving, version)
    _refuse_if_worse(found)
    if found.verdict == "better":
        return _crown(registry, version, act, found)
    experiment, share = _trial_of(version, registry, act) or _start_trial(
        version, serving, registry, policy, act, found
    )
    return Promotion(
        outcome="on_trial", version=version, share=share, experiment=experiment, comparison=found
    )


def roll_back(registry: Registry, act: AuditStamp) -> Rollback:
    """Undo the latest promotion: the start of a trial, or else a change of champion."""
    state = registry.state()
    running = [one for one in store.active(state) if one.served and not one.is_pin]
    trials = [one for one in running if _is_open(one, act) and _challengers(one, state.champion)]
    # A hold stays: a rollback must never give a model traffic that was taken from it.
    stopped = [store.stop(registry, one, act).name for one in trials or running]
    champion = state.champion
    if not trials and (champion or not stopped):
        champion = champions.roll_back(registry, act.actor, act.reason).champion
    return Rollback(champion=champion, previous=state.champion, stopped=stopped)


def _challengers(experiment: Experiment, champion: str | None) -> list[str]:
    treated = [arm.timing for arm in experiment.arms[1:] if arm.share]
    return [
        timing for timing in treated if timing != champion and timing not in BUILT_IN_STRATEGIES
    ]


def _is_open(experiment: Experiment, act: AuditStamp) -> bool:
    return experiment.closes_at is None or act.at < experiment.closes_at


def _refuse_if_worse(found: Comparison) -> None:
    if found.verdict != "worse" and not found.worse_cohorts:
        return
    cohorts = ", ".join(f"{one.kind} {one.name}" for one in found.worse_cohorts)
    where = "overall" if found.verdict == "worse" else f"for {cohorts}"
    raise WorseVersionError(
        f"{found.b.name} is worse than {found.a.name} {where}, so it was not promoted; see "
        f"{found.report}, or pass --force",
        found,
    )


def _crown(
    registry: Registry, version: str, act: AuditStamp, found: Comparison | None
) -> Promotion:
    champions.promote(registry, version, act.actor, act.reason, found.verdict if found else None)
    lifecycle.stop_all(registry, act)
    return Promotion(outcome="champion", version=version, share=1.0, comparison=found)


def _trial_of(version: str, registry: Registry, act: AuditStamp) -> tuple[str, float] | None:
    running = [one for one in store.active(registry.state()) if _is_open(one, act)]
    arms = ((one.name, arm) for one in running for arm in one.arms)
    return next(
        ((name, arm.share) for name, arm in arms if arm.timing == version and arm.share), None
    )


def _start_trial(
    version: str,
    serving: str,
    registry: Registry,
    policy: Policy,
    act: AuditStamp,
    found: Comparison,
) -> tuple[str, float]:
    if found.experiment is None:
        raise RecoupError(
            f"the experiment with {found.b.name} is inconclusive. {found.reason} Wait for its last"
            " payments, start another with `recoup experiment start`, or pass --force"
        )
    share, weeks = found.experiment.share, found.experiment.weeks
    design = lifecycle.Design({version: share}, control=serving, weeks=weeks)
    return lifecycle.start(registry, policy, design, act).name, share
