"""The model-based comparison of two timings, on the payments that failed after a moment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from recoup.domain.records import Event
from recoup.domain.times import DAY, to_datetime
from recoup.evaluation.comparison.bootstrap import draw
from recoup.evaluation.comparison.features import Describer
from recoup.evaluation.comparison.figures import Stakes, cohort_figures, figures, side_of
from recoup.evaluation.comparison.overlap import supported
from recoup.evaluation.comparison.results import (
    LEAST_CUSTOMERS,
    LEAST_PAYMENTS,
    LEAST_RETRIES,
    LEAST_SUPPORT,
    MARGIN_POINTS,
    Comparison,
    Side,
    verdict_of,
)
from recoup.evaluation.comparison.rollout import Opening, openings, schedules
from recoup.evaluation.comparison.trajectories import Trajectories, is_soft, trajectories_of
from recoup.features.cohorts import cohorts_of, first_failures
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import History
from recoup.policy_gate.policy import Policy
from recoup.scheduling.deployment import Strategy
from recoup.training.calibration import calibration

# The evaluator learns from the latest of these, and the timings are played on a sample of them.
MOST_LEARNED, MOST_PLAYED = 25_000, 3000


class Candidate(NamedTuple):
    name: str
    strategy: Strategy


@dataclass(frozen=True)
class Period:
    """A log, and the places in its history of the failures to compare on."""

    frame: pd.DataFrame
    events: Sequence[Event]
    history: History
    policy: Policy
    failures: Array
    notes: list[str]

    @classmethod
    def after(
        cls,
        since: int,
        frame: pd.DataFrame,
        events: Sequence[Event],
        history: History,
        policy: Policy,
    ) -> "Period":
        """Only soft declines: after any other, every timing does the same."""
        failures = first_failures(history)
        failures = failures[(history.facts["at"][failures] > since) & is_soft(history, failures)]
        currency = np.array([p.currency for p in history.profiles])[
            history.facts["profile"][failures]
        ]
        rated, notes = np.isin(currency, list(policy.usd_rates)), []
        if not rated.all():
            notes.append(
                f"{(~rated).sum():,} payments in {', '.join(np.unique(currency[~rated]))} are left "
                "out: give their rate under [usd_rates] in the policy."
            )
        return cls(frame, events, history, policy, failures[rated], notes)

    def traffic(self) -> tuple[float, Array]:
        """Failures a week, and their amounts in dollars."""
        failures = self.failures if len(self.failures) else first_failures(self.history)
        facts, profiles = self.history.facts[failures], self.history.profiles
        rates = np.array([self.policy.usd(1, profile.currency) or 0 for profile in profiles])
        weeks = max(np.ptp(facts["at"]), DAY) / (7 * DAY) if len(facts) else 1
        return len(facts) / weeks, facts["amount"] * rates[facts["profile"]]


def estimate(
    period: Period,
    a: Candidate,
    b: Candidate,
    progress: Callable[[str], None] = lambda message: None,
) -> Comparison:
    history, policy, failures = period.history, period.policy, period.failures[-MOST_LEARNED:]
    result = Comparison(
        verdict="inconclusive",
        reason="",
        evidence="model_based",
        a=Side(name=a.name),
        b=Side(name=b.name),
        payments=len(failures),
        notes=list(period.notes),
    )
    if not len(failures):
        result.reason = "No payment in the log was softly declined after the training data ends."
        return result
    result.first_failure_at, result.last_failure_at = map(
        to_datetime, history.facts["at"][failures[[0, -1]]]
    )
    trajectories = trajectories_of(history, failures, policy.base.schedule.window_days)
    customers = history.facts["customer"][failures]
    if too_few := _too_few(trajectories, customers):
        result.reason = too_few
        return result
    progress(f"Comparing on {len(failures):,} softly declined payments")
    rows, opened = _sample(period, failures)
    if len(rows) < LEAST_CUSTOMERS:
        result.reason = "The policy allows a retry of too few of these payments."
        return result

    progress("Fitting a reference model on what neither side has seen")
    describer, planned = Describer(history, failures, policy), []
    for candidate in (a, b):
        progress(f"Playing {candidate.name} on {len(rows):,} payments")
        planned.append(describer.steps(rows, schedules(opened, candidate.strategy, policy)))
    progress(f"Valuing both, from the {trajectories.timed.sum():,} retries that neither has seen")
    logged, stakes = (
        describer.steps(np.arange(len(failures)), trajectories.times),
        Stakes.of(opened),
    )
    draws, probabilities = draw(trajectories, logged, customers, rows, planned, stakes.window_days)

    cell = logged.payment, logged.number
    timed = trajectories.timed[cell]
    result.a, result.b = (
        side_of(candidate.name, own, steps, supported(steps, logged, timed), stakes)
        for candidate, own, steps in zip((a, b), draws, planned, strict=True)
    )
    gained, spent = draws[1].recovered - draws[0].recovered, draws[1].retries - draws[0].retries
    result.difference = figures(gained, spent, stakes)
    result.evaluator_calibration = calibration(
        probabilities[timed], trajectories.succeeded[cell][timed]
    )
    result.reason = _unsupported(result.a) or _unsupported(result.b)
    trusted = not result.reason
    cohorts = cohorts_of(history, failures)
    result.cohorts = cohort_figures(
        cohorts, rows, stakes.net(gained, spent), stakes.amount, trusted
    )
    if trusted:
        result.verdict = verdict_of(result.difference.net_value, MARGIN_POINTS)
        result.reason = _REASONS[result.verdict].format(a=a.name, b=b.name)
    return result


_REASONS = {
    "better": "The whole interval for net value favours {b}.",
    "worse": "The whole interval for net value favours {a}.",
    "inconclusive": "The log does not show a clear difference in net value.",
}


def _too_few(trajectories: Trajectories, customers: Array) -> str:
    recovered, failed = (
        len(np.unique(customers[retries.any(axis=1)]))
        for retries in (trajectories.succeeded, trajectories.timed & ~trajectories.succeeded)
    )
    counts = {
        "softly declined payments": (len(customers), LEAST_PAYMENTS),
        "timed retries": (int(trajectories.timed.sum()), LEAST_RETRIES),
        "customers whom a retry recovered": (recovered, LEAST_CUSTOMERS),
        "customers for whom a retry failed": (failed, LEAST_CUSTOMERS),
    }
    for what, (count, least) in counts.items():
        if count < least:
            return f"After the training data the log has {count:,} {what}, and {least} are needed."
    return ""


def _sample(period: Period, failures: Array) -> tuple[Array, list[Opening]]:
    """The rows to play, of those that the gate would let be retried."""
    rows = np.sort(np.random.default_rng(0).permutation(len(failures))[:MOST_PLAYED])
    opened = openings(period.frame, period.events, period.history, failures[rows], period.policy)
    allowed = [one.permit is not None for one in opened]
    return rows[allowed], [one for one in opened if one.permit]


def _unsupported(side: Side) -> str:
    if side.support is None or side.support >= LEAST_SUPPORT:
        return ""
    return (
        f"The log has retries like only {side.support:.0%} of those that {side.name} would make, "
        f"and {LEAST_SUPPORT:.0%} are needed. The figures are extrapolated."
    )
