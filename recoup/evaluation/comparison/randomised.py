"""Puts what randomised arms measured in the place of the model's estimate."""

import math

from recoup.evaluation.comparison import verdicts
from recoup.evaluation.comparison.results import CohortComparison, Comparison, Figures, Side
from recoup.evaluation.experiments.results import ArmResult, CohortLift, Interval, Lift, Result


def measured(result: Result, names: tuple[str, str], estimated: Comparison | None) -> Comparison:
    """Of the estimate only the heat maps stay."""
    contrast, sides = result.contrasts[0], (Side(name=names[0]), Side(name=names[1]))
    if estimated:
        sides = estimated.a, estimated.b
    for side, arm in zip(sides, (contrast.control, contrast.treatment), strict=True):
        side.figures, side.support = _levels(arm), None
    return Comparison(
        verdict=contrast.verdict,
        reason=contrast.why,
        evidence="randomised",
        source=f"the experiment {result.experiment.name}",
        a=sides[0],
        b=sides[1],
        payments=contrast.control.payments + contrast.treatment.payments,
        difference=_figures(contrast.lift) if contrast.lift else None,
        cohorts=[_cohort(cohort) for cohort in contrast.cohorts],
        notes=[flag.detail for flag in result.flags],
    )


def _figures(lift: Lift) -> Figures:
    return Figures(lift.recovery, lift.retries, lift.net)


def _levels(arm: ArmResult) -> Figures | None:
    """Only the difference between arms has an interval."""
    if arm.recovery is None or arm.retries is None or arm.net is None:
        return None
    return Figures(*(Interval(x, math.nan, math.nan) for x in (arm.recovery, arm.retries, arm.net)))


def _cohort(cohort: CohortLift) -> CohortComparison:
    net, payments = cohort.lift.net, cohort.lift.payments
    large = verdicts.is_large(payments, cohort.share)
    return CohortComparison(
        kind=cohort.kind,
        name=cohort.name,
        payments=payments,
        share=cohort.share,
        net_value=net,
        large=large,
        verdict=verdicts.verdict_of(net) if large else "inconclusive",
    )
