"""Puts a report together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Literal

import msgspec

from recoup.domain.errors import InvalidInputError
from recoup.domain.money import currency_decimals
from recoup.domain.output import pluralise
from recoup.domain.times import NEVER, to_datetime, to_micros
from recoup.evaluation.experiments.enrolment import Enrolment, enrol, enrol_as_logged
from recoup.evaluation.experiments.measure import measure
from recoup.evaluation.experiments.results import Result
from recoup.evaluation.outcomes.served import Served
from recoup.reporting.baseline import Baseline, baseline
from recoup.reporting.html import render
from recoup.reporting.routes import RouteFigures, routes
from recoup.reporting.scope import Scope
from recoup.reporting.scorecard import Money, Score, money, scorecard
from recoup.reporting.signals import Signals, signals
from recoup.reporting.triggers import Trigger, triggers
from recoup.scheduling.arms import Experiment


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """Rates are fractions. Amounts in US dollars are converted at the policy's rough rates.

    `holds` keep traffic at control. The triggers look at what happened from `triggers_since` on.
    """

    format: int = 1
    source: Literal["log", "ledger"]
    policy_version: str
    first_attempt_at: datetime
    last_attempt_at: datetime
    as_of: datetime
    attempts: int
    notes: list[str]
    triggers_since: datetime | None
    triggers: list[Trigger]
    holds: list[Experiment]
    overall: Score
    by_currency: list[Money]
    baseline: Baseline
    scorecard: dict[str, list[Score]]
    experiments: list[Result]
    routes: list[RouteFigures]
    signals: Signals

    @property
    def fired(self) -> list[Trigger]:
        """The rollback triggers that call for action."""
        return [trigger for trigger in self.triggers if trigger.fired]

    def html(self) -> str:
        """One page that loads nothing."""
        return render("report/report.html", report=self, currency_decimals=currency_decimals)


def build_report(scope: Scope, served: Served | None, table: Sequence[Experiment]) -> Report:
    """`table` has the registry's experiments and holds, past ones too."""
    outcomes = scope.outcomes
    if not len(scope.attempts):
        raise InvalidInputError("the merchant made no attempt in that period")
    enrolments = _enrolments(scope, served, table)
    results = [measure(one, outcomes, served) for one in enrolments]
    overall, tables = scorecard(scope, enrolments)
    watched = replace(scope, since=max(scope.since, _watched_from(served, table)))
    currencies, times = money(scope), scope.facts["at"][scope.attempts[[0, -1]]]
    return Report(
        source="ledger" if served else "log",
        policy_version=outcomes.policy.version,
        first_attempt_at=to_datetime(times[0]),
        last_attempt_at=to_datetime(times[1]),
        as_of=to_datetime(outcomes.now),
        attempts=len(scope.attempts),
        notes=list(_notes(scope, overall, currencies)),
        triggers_since=None if watched.since == NEVER else to_datetime(watched.since),
        triggers=triggers(watched, served, results),
        holds=[one for one in table if one.is_pin and not one.stopped],
        overall=overall,
        by_currency=currencies,
        baseline=baseline(scope),
        scorecard=tables,
        experiments=results[::-1],
        routes=routes(scope, served),
        signals=signals(scope),
    )


def _enrolments(
    scope: Scope, served: Served | None, table: Sequence[Experiment]
) -> list[Enrolment]:
    """An experiment is measured whole, however little of it the period has."""
    enrolments = [enrol(one, scope.outcomes, served) for one in table if not one.is_pin]
    if served:
        shown = [
            one
            for one in enrolments
            if not one.experiment.stopped or scope.includes(one.failed["at"].to_numpy()).any()
        ]
    else:
        shown = [one for one in enrolments if one.failed["on_record"].any()]
    if shown or (served and served.since is not None):
        return shown
    return [logged] if (logged := enrol_as_logged(scope.outcomes)) else []


def _watched_from(served: Served | None, table: Sequence[Experiment]) -> int:
    """Imported history is not Recoup's doing, and lifting a hold says that its cause is past."""
    if served is None:
        return NEVER
    lifted = [to_micros(one.stopped.at) for one in table if one.is_pin and one.stopped]
    return max([served.since or NEVER, *lifted])


def _notes(scope: Scope, overall: Score, currencies: Sequence[Money]) -> Iterator[str]:
    if waiting := overall.failed - overall.ended:
        yield (
            f"Recovery leaves out {pluralise(waiting, 'failed payment')} "
            "whose retry window is still"
            " open, paid or not."
        )
    if scope.only_failures:
        yield (
            "No successful first attempt is on record, so failure rates are unknown, and churn may"
            " count customers who have paid since."
        )
    if unpriced := [one.currency for one in currencies if one.usd_rate is None]:
        yield (
            f"Dollar figures leave out {', '.join(unpriced)}: add to the policy's [usd_rates] to"
            " include them."
        )
    if scope.outcomes.log.attempts["customer_id"].isna().all():
        yield "No attempt has a customer_id, so each payment method stands for a customer."
