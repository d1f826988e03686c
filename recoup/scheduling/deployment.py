"""Which timing each customer gets."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

from recoup.domain.times import FOREVER, NEVER, to_micros
from recoup.model.interface import TimingModel
from recoup.policy_gate.gate import Permit
from recoup.policy_gate.history import FactKind
from recoup.policy_gate.vocabulary import BUCKETS
from recoup.scheduling.arms import BUILT_IN_STRATEGIES, Arm, Experiment

StrategyKind = Literal["model", "rules", "fixed", "provider"]


class Strategy(NamedTuple):
    """One way to time retries. `provider` leaves them to the provider's own schedule."""

    timing: StrategyKind
    model: TimingModel | None = None
    experiment: str | None = None
    arm: str | None = None
    explores: bool = True


class LoadedExperiment:
    """An experiment with its models loaded. `model` loads a version."""

    def __init__(self, experiment: Experiment, model: Callable[[str], TimingModel]) -> None:
        self.experiment = experiment
        self.strategies = [self._strategy(arm, model) for arm in experiment.arms]
        self.shadows = [
            strategy
            for strategy, arm in zip(self.strategies, experiment.arms, strict=True)
            if not arm.share
        ]
        self.serves = bool(experiment.served)
        closes_at = experiment.closes_at
        # Payments that are already open are served too, though they never count. A provider,
        # however, cannot take a payment over halfway.
        hands_over = any(strategy.timing == "provider" for strategy in self.strategies)
        self._from = to_micros(experiment.started.at) if closes_at and hands_over else NEVER
        self._until = to_micros(closes_at) if closes_at else FOREVER

    def covers(self, permit: Permit) -> bool:
        """It goes by the first failure, so no later decline or date moves a payment out."""
        # A policy that pins these payments to rules or fixed timing outranks any experiment.
        if permit.effective.schedule.timing not in ("model", self.experiment.policy_timing):
            return False
        if not self._from <= permit.state.first_failed_at < self._until:
            return False
        return not self.experiment.cohort or self._in_cohort(permit)

    def _in_cohort(self, permit: Permit) -> bool:
        facts, s = permit.history.facts, permit.state
        for fact in facts[bisect_left(facts["at"], s.first_failed_at) :]:
            if fact["payment"] == s.payment and fact["kind"] == FactKind.FAILED:
                profile = permit.history.profiles[fact["profile"]]
                return self.experiment.includes(profile, BUCKETS[fact["bucket"]])
        return False

    def _strategy(self, arm: Arm, model: Callable[[str], TimingModel]) -> Strategy:
        # The control stays the merchant's own schedule, and a shadow shows its own choice.
        explores = arm.timing != "fixed" and arm.share > 0
        if arm.timing in BUILT_IN_STRATEGIES:
            return Strategy(
                cast(StrategyKind, arm.timing), None, self.experiment.name, arm.name, explores
            )
        return Strategy("model", model(arm.timing), self.experiment.name, arm.name, explores)


@dataclass(frozen=True)
class Deployment:
    """The models in service. The first of `trials` that covers a payment outranks the champion."""

    champion: TimingModel | None = None
    trials: Sequence[LoadedExperiment] = ()

    def strategy(self, customer: str, permit: Permit) -> Strategy:
        for trial in self.trials:
            if trial.serves and trial.covers(permit):
                return trial.strategies[trial.experiment.arm_index(customer)]
        timing = permit.effective.schedule.timing
        return Strategy(timing, self.champion, explores=timing != "fixed")

    def shadows(self, permit: Permit) -> list[Strategy]:
        """Timers whose choice is recorded and not used."""
        shadowing = (trial for trial in self.trials if trial.shadows and trial.covers(permit))
        return [strategy for trial in shadowing for strategy in trial.shadows]
