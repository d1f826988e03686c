"""The two sides of a comparison, and the payments that neither has seen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log
from recoup.domain.times import NEVER, to_micros
from recoup.evaluation.comparison.estimate import Candidate, Period
from recoup.model import Model
from recoup.policy_gate.log_history import history_of
from recoup.policy_gate.policy import Policy
from recoup.scheduling.arms import BUILT_IN_STRATEGIES
from recoup.scheduling.deployment import Strategy
from recoup.training.holdout import load_holdout
from recoup.training.registry import Registry
from recoup.training.registry.runs import Summary, summary_of


@dataclass(frozen=True)
class Contender:
    """`timing` is `rules`, `fixed` or a version's number. Only a version has the rest."""

    timing: str
    model: Model | None = None
    summary: Summary | None = None
    run_id: str = ""

    @classmethod
    def named(cls, name: str | int, registry: Registry) -> "Contender":
        if (plain := str(name).strip().lower()) in BUILT_IN_STRATEGIES:
            return cls(plain)
        found = registry.resolve(name)
        summary = summary_of(registry, found.run_id)
        return cls(found.version, registry.load(found.version), summary, found.run_id)

    @property
    def name(self) -> str:
        return f"version {self.timing}" if self.model else self.timing

    @property
    def candidate(self) -> Candidate:
        """Exploration is left out: it would cost each side the same."""
        if self.timing == "provider":
            raise InvalidInputError(
                "a provider's own timing can be compared only by an experiment that has run;"
                " start one with `recoup experiment start`"
            )
        strategy = Strategy("model", self.model) if self.model else Strategy(self.timing)  # type: ignore[arg-type]
        return Candidate(self.name, strategy._replace(explores=False))


Pair = tuple[Contender, Contender]


def unseen(log: Log, pair: Pair, policy: Policy) -> Period:
    since = max(
        (to_micros(one.summary.trained_until) for one in pair if one.summary), default=NEVER
    )
    return Period.after(since, log.attempts, log.events, history_of(log, policy), policy)


def fullest_period(
    pair: Pair,
    policy: Policy,
    registry: Registry,
    ledger: Callable[[], Log | None],
) -> tuple[Period, str] | None:
    """Of the ledger and what each version's training reserved, that with the most to compare on."""

    def logs() -> Iterator[tuple[Log, str]]:
        for one in {one.timing: one for one in pair}.values():
            if one.summary and one.summary.reserved_payments:
                yield load_holdout(registry, one.run_id), f"the payments reserved by {one.name}"
        if (stored := ledger()) is not None:
            yield stored, "the ledger"

    periods = ((unseen(log, pair, policy), source) for log, source in logs())
    return max(periods, key=lambda found: len(found[0].failures), default=None)
