"""Computes an experiment's result and verdict as of its latest weekly look."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from recoup.domain.times import HOUR, to_datetime, to_micros
from recoup.evaluation.experiments.enrolment import Enrolment
from recoup.evaluation.experiments.flags import flags_of, sample_ratio_p
from recoup.evaluation.experiments.lifecycle import MIN_WEEKS
from recoup.evaluation.experiments.lift import MIN_CUSTOMERS, PaymentSample, RatioEstimate, estimate
from recoup.evaluation.experiments.results import (
    ArmResult,
    CohortLift,
    Contrast,
    Flag,
    Lift,
    Result,
    Shadow,
    Verdict,
)
from recoup.evaluation.experiments.sequential import ALPHA, Look, critical_value, weekly_looks
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.evaluation.outcomes.served import ServingRecords
from recoup.features.cohorts import cohorts_of
from recoup.scheduling.arms import Arm, Criteria, Experiment

_LARGE_COHORT = 0.05


def measure(
    enrolment: Enrolment,
    outcomes: Outcomes,
    served: ServingRecords | None = None,
    pairs: Sequence[tuple[int, int]] | None = None,
) -> Result:
    """Analyse the payments whose outcomes were final at the latest look.

    `pairs` holds the (control, treatment) arm indices to contrast. By default, each treatment is
    contrasted with the first arm.
    """
    experiment, failed = enrolment.experiment, enrolment.failed
    weeks, waits = experiment.weeks or 1, outcomes.time_until_final(failed)
    planned = weekly_looks(to_micros(experiment.started.at), weeks, failed["at"].to_numpy(), waits)
    # Stopping changes the strategy of the payments that are still open, so they can never count.
    until = (
        min(outcomes.now, to_micros(experiment.stopped.at)) if experiment.stopped else outcomes.now
    )
    looks = [look for look in planned if look.at <= until]
    counted = failed[failed["at"] + waits <= looks[-1].at] if looks else failed[:0]
    weeks_counted = weeks * looks[-1].fraction if looks else 0.0
    flags = flags_of(enrolment, outcomes, served)
    builder = _ContrastBuilder(experiment, outcomes, counted, looks, weeks_counted, flags)
    future_looks = [] if experiment.stopped else planned[len(looks) :]
    against_control = [(0, index) for index in range(1, len(experiment.served))]
    return Result(
        experiment=experiment,
        status=status_of(experiment, outcomes.now, bool(future_looks)),
        payments=len(failed),
        counted=len(counted),
        weeks_counted=int(10 * weeks_counted) / 10,
        looked_at=to_datetime(looks[-1].at) if looks else None,
        next_look_at=to_datetime(future_looks[0].at) if future_looks else None,
        sample_ratio_p=sample_ratio_p(enrolment),
        flags=flags,
        contrasts=[builder.contrast(*pair) for pair in pairs or against_control],
        shadows=[_shadow(arm, enrolment.decisions) for arm in experiment.shadows],
    )


def status_of(
    experiment: Experiment, now: int, looks_to_come: bool
) -> Literal["running", "finishing", "finished", "stopped"]:
    if experiment.stopped:
        return "stopped"
    if experiment.closes_at is None or now < to_micros(experiment.closes_at):
        return "running"
    return "finishing" if looks_to_come else "finished"


@dataclass(frozen=True)
class _ContrastBuilder:
    """Contrasts pairs of arms on the payments `counted` at the latest look."""

    experiment: Experiment
    outcomes: Outcomes
    counted: pd.DataFrame
    looks: list[Look]
    weeks_counted: float
    flags: list[Flag]

    @property
    def alpha(self) -> float:
        """The significance level, with a Bonferroni correction for the number of treatments."""
        return ALPHA / (len(self.experiment.served) - 1)

    def contrast(self, control: int, treatment: int) -> Contrast:
        payments = self.counted[self.counted["arm"].isin((control, treatment))]
        # Strata are by decline bucket, and by whether the payment takes days to settle.
        settles_later = payments["settling"].to_numpy() > 0
        sample = PaymentSample(
            customer=payments["customer"].to_numpy(),
            treated=payments["arm"].to_numpy() == treatment,
            stratum=2 * payments["bucket"].to_numpy(np.int64) + settles_later,
            **{
                name: payments[name].fillna(0).to_numpy(float)
                for name in ("value", "net", "recovered", "retries")
            },
        )
        estimates = estimate(sample)
        lift = estimates.lift(critical_value(self.looks, self.alpha)) if estimates else None
        verdict, why = verdict_by_criteria(
            lift, self.experiment.criteria, self.weeks_counted, self.flags
        )
        return Contrast(
            control=self._arm(control, estimates.control if estimates else None),
            treatment=self._arm(treatment, estimates.treatment if estimates else None),
            verdict=verdict,
            why=why,
            lift=lift,
            cohorts=self._cohorts(payments, sample) if estimates else [],
        )

    def _arm(self, index: int, ratios: list[RatioEstimate] | None) -> ArmResult:
        customers = self.counted["customer"][self.counted["arm"] == index]
        net, recovery, retries = [round(r.value, 4) for r in ratios] if ratios else [None] * 3
        return ArmResult(
            arm=self.experiment.arms[index],
            customers=customers.nunique(),
            payments=len(customers),
            net=net,
            recovery=recovery,
            retries=retries,
        )

    def _cohorts(self, payments: pd.DataFrame, sample: PaymentSample) -> list[CohortLift]:
        cohorts = cohorts_of(self.outcomes.history, payments.index.to_numpy()).drop(
            columns="issuer"
        )
        large = [
            (str(kind), str(name), share, estimate(sample.where((column == name).to_numpy())))
            for kind, column in cohorts.items()
            for name, share in column.value_counts(normalize=True).items()
            if _LARGE_COHORT <= share < 1
        ]
        z = critical_value(self.looks, self.alpha / max(len(large), 1))
        return [
            CohortLift(kind, name, round(share, 4), estimates.lift(z))
            for kind, name, share, estimates in large
            if estimates
        ]


def _shadow(arm: Arm, decisions: pd.DataFrame | None) -> Shadow:
    shadowed: Any = (
        [] if decisions is None else decisions[["shadow", "retry_at"]].dropna().to_numpy()
    )
    hours = np.array(
        [
            (to_micros(times[arm.name]) - to_micros(at)) / HOUR
            for times, at in shadowed
            if arm.name in times
        ]
    )
    return Shadow(
        arm=arm,
        decisions=len(hours),
        within_an_hour=round(float(np.mean(np.abs(hours) <= 1)), 4) if len(hours) else None,
        median_hours_later=round(float(np.median(hours)), 1) if len(hours) else None,
    )


def verdict_by_criteria(
    lift: Lift | None, criteria: Criteria, weeks_counted: float, flags: Sequence[Flag]
) -> tuple[Verdict, str]:
    """Test a lift against the criteria fixed at launch. Return the verdict and its reason.

    `worse` can be declared at any look, but `better` needs a whole pay cycle of payments.
    """
    if lift is None:
        return "inconclusive", (
            f"Each arm needs {MIN_CUSTOMERS} customers whose retry window has ended."
        )
    if lift.net.high < min(criteria.min_lift, 0):
        return "worse", "The whole interval for net recovery lies below the control."
    if invalidating := next((flag for flag in flags if flag.invalidates), None):
        return "inconclusive", invalidating.detail
    if lift.net.low <= criteria.min_lift:
        return "inconclusive", (
            f"The interval for net recovery does not lie above {criteria.min_lift:g} points."
        )
    if criteria.max_extra_retries is not None and lift.retries.high > criteria.max_extra_retries:
        return "inconclusive", (
            f"It may use more than the {criteria.max_extra_retries:g} extra retries per payment"
            " that the criteria allow."
        )
    if weeks_counted < MIN_WEEKS:
        return (
            "inconclusive",
            f"It is ahead, but fewer than {MIN_WEEKS} weeks of payments are final.",
        )
    return "better", "The intervals meet the criteria that were fixed at launch."
