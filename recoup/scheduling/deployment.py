"""Decides which retry strategy each customer gets."""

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
    """A way to choose retry times. With `provider`, Recoup leaves retries to the provider."""

    timing: StrategyKind
    model: TimingModel | None = None
    experiment: str | None = None
    arm: str | None = None
    explores: bool = True


class LoadedExperiment:
    """An experiment with a strategy, and its model if it has one, for each arm."""

    def __init__(self, experiment: Experiment, load_model: Callable[[str], TimingModel]) -> None:
        self.experiment = experiment
        self.strategies = [self._strategy(arm, load_model) for arm in experiment.arms]
        self.shadows = [
            strategy
            for strategy, arm in zip(self.strategies, experiment.arms, strict=True)
            if not arm.share
        ]
        self.serves = bool(experiment.served)
        closes_at = experiment.closes_at
        # Payments that failed before the start are served too, but left out of the results. The
        # exception is an experiment with a provider arm, as a provider cannot take over midway.
        has_provider_arm = any(strategy.timing == "provider" for strategy in self.strategies)
        self._from = to_micros(experiment.started.at) if closes_at and has_provider_arm else NEVER
        self._until = to_micros(closes_at) if closes_at else FOREVER

    def covers(self, permit: Permit) -> bool:
        """Whether the experiment applies, judged by the payment's first failure alone."""
        # If the policy has since chosen `rules` or `fixed` for this payment, the policy wins.
        if permit.effective.schedule.timing not in ("model", self.experiment.policy_timing):
            return False
        if not self._from <= permit.state.first_failed_at < self._until:
            return False
        return not self.experiment.cohort or self._in_cohort(permit)

    def _in_cohort(self, permit: Permit) -> bool:
        facts, state = permit.history.facts, permit.state
        for fact in facts[bisect_left(facts["at"], state.first_failed_at) :]:
            if fact["payment"] == state.payment and fact["kind"] == FactKind.FAILED:
                profile = permit.history.profiles[fact["profile"]]
                return self.experiment.includes(profile, BUCKETS[fact["bucket"]])
        return False

    def _strategy(self, arm: Arm, load_model: Callable[[str], TimingModel]) -> Strategy:
        # Exploring would distort the merchant's own schedule, or hide a shadow's own choice.
        explores = arm.timing != "fixed" and arm.share > 0
        if arm.timing in BUILT_IN_STRATEGIES:
            return Strategy(
                cast(StrategyKind, arm.timing), None, self.experiment.name, arm.name, explores
            )
        return Strategy("model", load_model(arm.timing), self.experiment.name, arm.name, explores)


@dataclass(frozen=True)
class Deployment:
    """The champion model and the running experiments.

    A payment goes to the first experiment that covers it, or else to the policy's strategy.
    """

    champion: TimingModel | None = None
    experiments: Sequence[LoadedExperiment] = ()

    def strategy(self, customer: str, permit: Permit) -> Strategy:
        for loaded in self.experiments:
            if loaded.serves and loaded.covers(permit):
                return loaded.strategies[loaded.experiment.arm_index(customer)]
        timing = permit.effective.schedule.timing
        return Strategy(timing, self.champion, explores=timing != "fixed")

    def shadows(self, permit: Permit) -> list[Strategy]:
        """The strategies whose choices are recorded for this payment but not used."""
        shadowing = (
            loaded for loaded in self.experiments if loaded.shadows and loaded.covers(permit)
        )
        return [strategy for loaded in shadowing for strategy in loaded.shadows]
