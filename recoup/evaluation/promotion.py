"""Promotion and rollback: how much traffic a model version gets, given the evidence."""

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
    """A version was not promoted because it is worse. `comparison` holds the evidence."""

    def __init__(self, message: str, comparison: Comparison) -> None:
        super().__init__(message)
        self.comparison = comparison


class Promotion(Struct, kw_only=True):
    """The outcome of promoting a version.

    `share` is the version's share of traffic. If it is on trial, `experiment` names the trial.
    """

    outcome: Literal["champion", "on_trial"]
    version: str
    share: float
    experiment: str | None = None
    comparison: Comparison | None = None


class Rollback(Struct, kw_only=True):
    """The outcome of a rollback.

    `champion` is None if retries are now timed by rules. `stopped` names the experiments ended.
    """

    champion: str | None
    previous: str | None
    stopped: list[str]


def force(registry: Registry, name: str | int, stamp: AuditStamp) -> Promotion:
    """Make a version the champion without comparing it."""
    return _make_champion(registry, registry.resolve(name).version, stamp, None)


def promote(
    registry: Registry,
    policy: Policy,
    name: str | int,
    stamp: AuditStamp,
    compare: Callable[[str, str], Comparison],
) -> Promotion:
    """Compare a version with the strategy now serving, and act on the verdict.

    A better version becomes the champion, an inconclusive one goes on trial in an experiment, and a
    worse one raises WorseVersionError.
    """
    version, state = registry.resolve(name).version, registry.state()
    pins = [entry for entry in store.active(state) if entry.is_pin]
    serving = pins[0].arms[0].timing if pins else lifecycle.default_strategy(state, policy)
    if serving == version == state.champion:
        return Promotion(outcome="champion", version=version, share=1.0)
    comparison = compare(serving, version)
    _refuse_if_worse(comparison)
    if comparison.verdict == "better":
        return _make_champion(registry, version, stamp, comparison)
    trial, share = _trial_of(version, registry, stamp) or _start_trial(
        version, serving, registry, policy, stamp, comparison
    )
    return Promotion(
        outcome="on_trial", version=version, share=share, experiment=trial, comparison=comparison
    )


def roll_back(registry: Registry, stamp: AuditStamp) -> Rollback:
    """Undo the latest promotion: the start of a trial, or else a change of champion."""
    state = registry.state()
    running = [
        experiment
        for experiment in store.active(state)
        if experiment.served and not experiment.is_pin
    ]
    trials = [
        experiment
        for experiment in running
        if _is_open(experiment, stamp) and _challengers(experiment, state.champion)
    ]
    # Traffic pins stay: a rollback must never give a model traffic that was taken from it.
    stopped = [store.stop(registry, experiment, stamp).name for experiment in trials or running]
    champion = state.champion
    if not trials and (champion or not stopped):
        champion = champions.roll_back(registry, stamp.actor, stamp.reason).champion
    return Rollback(champion=champion, previous=state.champion, stopped=stopped)


def _challengers(experiment: Experiment, champion: str | None) -> list[str]:
    """List the model versions, other than the champion, that serve as treatments."""
    treated = [arm.timing for arm in experiment.arms[1:] if arm.share]
    return [
        strategy
        for strategy in treated
        if strategy != champion and strategy not in BUILT_IN_STRATEGIES
    ]


def _is_open(experiment: Experiment, stamp: AuditStamp) -> bool:
    return experiment.closes_at is None or stamp.at < experiment.closes_at


def _refuse_if_worse(comparison: Comparison) -> None:
    if comparison.verdict != "worse" and not comparison.worse_cohorts:
        return
    cohorts = ", ".join(f"{cohort.kind} {cohort.name}" for cohort in comparison.worse_cohorts)
    where = "overall" if comparison.verdict == "worse" else f"for {cohorts}"
    raise WorseVersionError(
        f"{comparison.b.name} is worse than {comparison.a.name} {where}, so it was not promoted;"
        f" see {comparison.report}, or pass --force",
        comparison,
    )


def _make_champion(
    registry: Registry, version: str, stamp: AuditStamp, comparison: Comparison | None
) -> Promotion:
    champions.promote(
        registry, version, stamp.actor, stamp.reason, comparison.verdict if comparison else None
    )
    lifecycle.stop_all(registry, stamp)
    return Promotion(outcome="champion", version=version, share=1.0, comparison=comparison)


def _trial_of(version: str, registry: Registry, stamp: AuditStamp) -> tuple[str, float] | None:
    """Find an open experiment that serves this version. Return its name and the share."""
    running = [
        experiment for experiment in store.active(registry.state()) if _is_open(experiment, stamp)
    ]
    arms = ((experiment.name, arm) for experiment in running for arm in experiment.arms)
    return next(
        ((name, arm.share) for name, arm in arms if arm.timing == version and arm.share), None
    )


def _start_trial(
    version: str,
    serving: str,
    registry: Registry,
    policy: Policy,
    stamp: AuditStamp,
    comparison: Comparison,
) -> tuple[str, float]:
    if comparison.experiment is None:
        raise RecoupError(
            f"the experiment with {comparison.b.name} is inconclusive. {comparison.reason} Wait"
            " for its last payments, start another with `recoup experiment start`, or pass --force"
        )
    share, weeks = comparison.experiment.share, comparison.experiment.weeks
    design = lifecycle.ExperimentDesign({version: share}, control=serving, weeks=weeks)
    return lifecycle.start(registry, policy, design, stamp).name, share
