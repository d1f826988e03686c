"""Holds a lift against the criteria that were fixed at launch."""

from collections.abc import Sequence

from recoup.evaluation.experiments.launch import MIN_WEEKS
from recoup.evaluation.experiments.lift import MIN_CUSTOMERS
from recoup.evaluation.experiments.results import Flag, Lift, Verdict
from recoup.scheduling.arms import Criteria


def verdict_on(
    lift: Lift | None, criteria: Criteria, weeks_counted: float, flags: Sequence[Flag]
) -> tuple[Verdict, str]:
    """Harm may be called at any look. Acceptance waits for a whole pay cycle."""
    if lift is None:
        return "inconclusive", (
            f"Each arm needs {MIN_CUSTOMERS} customers whose retry window has ended."
        )
    if lift.net.high < min(criteria.min_lift, 0):
        return "worse", "The whole interval for net recovery lies under the control."
    if spoiler := next((flag for flag in flags if flag.spoils), None):
        return "inconclusive", spoiler.detail
    if lift.net.low <= criteria.min_lift:
        return "inconclusive", (
            f"The interval for net recovery does not lie above {criteria.min_lift:g} points."
        )
    if criteria.max_extra_retries is not None and lift.retries.high > criteria.max_extra_retries:
        return "inconclusive", (
            f"It may use more than the {criteria.max_extra_retries:g} extra retries a payment that"
            " the criteria allow."
        )
    if weeks_counted < MIN_WEEKS:
        return "inconclusive", f"It is ahead, but {MIN_WEEKS} weeks of payments do not count yet."
    return "better", "The intervals meet the criteria that were fixed at launch."
