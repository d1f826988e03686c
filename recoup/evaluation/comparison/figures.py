"""Sums the bootstrap's draws into the figures that a comparison shows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from recoup.evaluation.comparison.bootstrap import Draws, Spread, mean_of
from recoup.evaluation.comparison.features import Steps
from recoup.evaluation.comparison.results import (
    MARGIN_POINTS,
    CohortComparison,
    Comparison,
    Figures,
    Side,
    is_large,
    verdict_of,
)
from recoup.evaluation.comparison.rollout import Opening
from recoup.evaluation.experiments.results import ArmResult, CohortLift, Interval, Lift, Result
from recoup.numeric.arrays import Array

HOURS_A_ROW = 3
_MOST_COHORTS, _LEAST_IN_COHORT = 8, 30


class Stakes(NamedTuple):
    """For each payment, in dollars: what failed, what it is worth, and what a retry costs."""

    amount: Array
    value: Array
    retry_cost: Array
    window_days: Array

    @classmethod
    def of(cls, opened: Sequence[Opening]) -> "Stakes":
        owed = [(one.permit.effective, one.permit.state.amount_due) for one in opened if one.permit]
        rows = [
            (
                due / t.minor_units_a_dollar,
                t.value_minor(due) / t.minor_units_a_dollar,
                t.schedule.retry_cost,
                t.window_days,
            )
            for t, due in owed
        ]
        return cls(*np.array(rows, float).T)

    def net(self, recovered: Array, retries: Array) -> Array:
        """Times a hundred, so that over the amount it is in points."""
        return 100 * (recovered * self.value - retries * self.retry_cost)  # type: ignore[no-any-return]


def figures(recovered: Array, retries: Array, stakes: Stakes) -> Figures:
    each = np.ones(len(stakes.amount))
    return Figures(
        Spread.of_ratio(100 * recovered, each).interval(),
        Spread.of_ratio(retries, each).interval(),
        Spread.of_ratio(stakes.net(recovered, retries), stakes.amount).interval(),
    )


def side_of(name: str, draws: Draws, steps: Steps, supported: Array, stakes: Stakes) -> Side:
    """Each planned retry counts by its chance of being made."""
    made = np.nan_to_num(mean_of(draws.made))
    share = made / max(made.sum(), 1e-12)
    days = int(np.ceil(stakes.window_days.max()))
    return Side(
        name=name,
        figures=figures(draws.recovered, draws.retries, stakes),
        support=round(1 - float(share[~supported].sum()), 4),
        by_days_since_failure=_heat(
            steps, np.clip(np.ceil(steps.elapsed_days), 1, days), days, share
        ),
        by_day_of_month=_heat(steps, steps.day_of_month, 31, share),
    )


def cohort_figures(
    cohorts: pd.DataFrame, played: Array, gain: Array, amount: Array, trusted: bool
) -> list[CohortComparison]:
    """`cohorts` has every compared payment; `gain` and `amount` have only the rows `played`."""
    found = []
    for kind, column in cohorts.items():
        for name, payments in column.value_counts().head(_MOST_COHORTS).items():
            own = (column == name).to_numpy()[played]
            if own.sum() >= _LEAST_IN_COHORT:
                spread = Spread.of_ratio(gain[:, own], amount[own])
                large = is_large(payments, payments / len(column))
                found.append((str(kind), str(name), int(payments), spread, large))
    tests = max(sum(large for *_, large in found), 1)
    return [
        CohortComparison(
            kind=kind,
            name=name,
            payments=payments,
            share=round(payments / len(cohorts), 4),
            net_value=spread.interval(),
            large=large,
            verdict=verdict_of(spread.interval(tests), MARGIN_POINTS)
            if large and trusted
            else "inconclusive",
        )
        for kind, name, payments, spread, large in found
    ]


def _heat(steps: Steps, day: Array, days: int, share: Array) -> list[list[float]]:
    table = np.zeros((24 // HOURS_A_ROW, days))
    np.add.at(table, ((steps.hour // HOURS_A_ROW).astype(int), day.astype(int) - 1), share)
    return table.round(4).tolist()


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
    large = is_large(payments, cohort.share)
    return CohortComparison(
        kind=cohort.kind,
        name=cohort.name,
        payments=payments,
        share=cohort.share,
        net_value=net,
        large=large,
        verdict=verdict_of(net) if large else "inconclusive",
    )
