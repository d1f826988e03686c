"""Reports and experiments, from Python. The commands call these too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, time
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log
from recoup.domain.times import FOREVER, NEVER, system_clock, to_datetime, to_micros
from recoup.evaluation.experiments import lifecycle, store
from recoup.evaluation.experiments.enrolment import enrol
from recoup.evaluation.experiments.measure import measure
from recoup.evaluation.experiments.results import Result
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.evaluation.outcomes.served import Served, policy_last_served, read_served
from recoup.ledger.as_log import ledger_as_log
from recoup.ledger.database import Ledger
from recoup.pipelines.ingest import Source, read_log
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_file import load_policy
from recoup.reporting.report import Report, build_report
from recoup.reporting.scope import Scope
from recoup.scheduling.arms import AuditStamp, Criteria, Experiment
from recoup.settings import Settings
from recoup.training.registry import Registry
from recoup.training.registry.champions import MAX_REASON


class Experiments:
    """The experiments of one home, and its reports. Settings default to the environment's.

    The policy defaults to that of the ledger's latest decision, else to the built-in one.
    """

    def __init__(
        self,
        home: str | Path | Settings | None = None,
        policy: Policy | str | Path | None = None,
        clock: Callable[[], int] = system_clock,
    ) -> None:
        self._settings = home if isinstance(home, Settings) else Settings.load(home)
        self._given = None if policy is None else load_policy(policy)
        self._registry = Registry(self._settings.tracking_uri, self._settings.home)
        self._clock = clock

    def start(
        self,
        treatments: Mapping[str, float] | None = None,
        *,
        control: str | None = None,
        shadows: Sequence[str] = (),
        cohort: Mapping[str, Sequence[str]] | None = None,
        weeks: int = lifecycle.MIN_WEEKS,
        min_lift: float = 0.0,
        max_extra_retries: float | None = None,
        name: str | None = None,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Experiment:
        """`treatments` gives each timing its share of customers, as in `{"3": 0.1}`.

        A timing is a version, an alias, `rules`, `fixed` or `provider`. The control has the other
        customers, and is by default what serves now.
        """
        criteria = Criteria(min_lift, max_extra_retries)
        design = lifecycle.Design(
            treatments or {}, control, shadows, cohort or {}, weeks, criteria, name
        )
        return lifecycle.start(self._registry, self._policy, design, self._act(actor, reason))

    def stop(self, name: str, *, actor: str | None = None, reason: str | None = None) -> Experiment:
        """End an experiment, or lift a hold. Its payments go back to the champion."""
        found = store.named(self._registry.state(), name)
        return store.stop(self._registry, found, self._act(actor, reason))

    def all(self) -> list[Experiment]:
        """Running and past ones, and holds, oldest first."""
        return store.experiments(self._registry.state())

    def named(self, name: str | None = None) -> Experiment:
        """By default, the latest."""
        if name is not None:
            return store.named(self._registry.state(), name)
        if not (every := self.all()):
            raise InvalidInputError("there is no experiment yet; see `recoup experiment start`")
        return next((one for one in reversed(every) if not one.is_pin), every[-1])

    def result(self, name: str | None = None) -> Result:
        """What the ledger shows as of the latest weekly look."""
        experiment = self.named(name)
        if experiment.is_pin:
            raise InvalidInputError(f"{experiment.name} is a hold, which measures nothing")
        outcomes, served = self._ledger()
        return measure(enrol(experiment, outcomes, served), outcomes, served)

    def between(self, a: str, b: str) -> Result | None:
        """The latest experiment that has measured timing `b` against `a`, with that contrast."""
        timings = [lifecycle.resolve_strategy(self._registry, given) for given in (a, b)]
        arms = [(one, [arm.timing for arm in one.served]) for one in reversed(self.all())]
        had_both = [(one, own) for one, own in arms if len(set(timings) & set(own)) == 2]
        if not had_both:
            return None
        outcomes, served = self._ledger()
        for experiment, own in had_both:
            pair = (own.index(timings[0]), own.index(timings[1]))
            result = measure(enrol(experiment, outcomes, served), outcomes, served, [pair])
            if result.contrasts[0].lift:
                return result
        return None

    def report(
        self,
        log: "Log | Source | None" = None,
        *,
        since: date | None = None,
        until: date | None = None,
    ) -> Report:
        """On a log, or the ledger. Dates are in UTC, and `until` is the first one left out."""
        if log is None:
            (outcomes, served), every = self._ledger(), self.all()
            if outcomes.log.attempts.empty:
                raise InvalidInputError("the ledger has no attempts; name a log, or import one")
        else:
            policy = load_policy(self._given)
            log = log if isinstance(log, Log) else read_log(log, policy=policy)
            outcomes, served = Outcomes.of(log, policy), None
            # MLflow takes seconds to load, and a log that names no control was in no experiment.
            every = self.all() if (log.attempts["arm"] == "control").any() else []
        scope = Scope(outcomes, _instant(since, NEVER), _instant(until, FOREVER))
        return build_report(scope, served, every)

    def return_to_control(self, report: Report, *, actor: str | None = None) -> list[Experiment]:
        """Act on the report's fired triggers. Returns the experiments stopped and holds placed."""
        if not report.fired:
            return []
        why = "; ".join(f"{one.name}: {one.detail}" for one in report.fired)[:MAX_REASON]
        lagging = [one for one in report.fired if one.name == "treatment_under_control"]
        behind = [name for one in lagging for name in one.examples]
        unsafe = len(report.fired) > len(lagging)
        done = self._act(actor, why)
        return lifecycle.return_to_control(self._registry, self._policy, done, behind, unsafe)

    @cached_property
    def _policy(self) -> Policy:
        if self._given:
            return self._given
        with self._reading() as connection:
            return policy_last_served(connection) or load_policy()

    def _ledger(self) -> tuple[Outcomes, Served]:
        with self._reading() as connection:
            served = read_served(connection)
            log = ledger_as_log(connection, self._policy)
        # A ledger that has only been imported into ends where its log does.
        imported = served.since is None and not log.attempts.empty
        return Outcomes.of(log, self._policy, None if imported else self._clock()), served

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        with closing(Ledger(self._settings.database_url)) as ledger, ledger.reading() as connection:
            yield connection

    def _act(self, actor: str | None, reason: str | None) -> AuditStamp:
        return lifecycle.audit_stamp(actor, reason, to_datetime(self._clock()))


def report(
    log: "Log | Source | None" = None,
    *,
    home: str | Path | None = None,
    policy: Policy | str | Path | None = None,
    since: date | None = None,
    until: date | None = None,
) -> Report:
    """What `recoup report` prints: on a log, or with none on the ledger."""
    return Experiments(home, policy).report(log, since=since, until=until)


def _instant(day: date | None, otherwise: int) -> int:
    if day is None:
        return otherwise
    at = day if isinstance(day, datetime) else datetime.combine(day, time())
    return to_micros(at if at.tzinfo else at.replace(tzinfo=UTC))
