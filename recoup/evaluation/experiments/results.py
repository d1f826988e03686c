"""The result of a randomised experiment."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct, field

from recoup.scheduling.arms import Arm, Experiment

Verdict: TypeAlias = Literal["better", "worse", "inconclusive"]


class Interval(Struct, frozen=True):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


class Lift(Struct, frozen=True, kw_only=True):
    """The treatment less the control.

    `net` is in percentage points of the failed value, `recovery` in percentage points of the failed
    payments, and `retries` in retries per failed payment.
    """

    payments: int
    net: Interval
    recovery: Interval
    retries: Interval


class CohortLift(Struct, frozen=True):
    """The lift in a cohort with a `share` of the payments. Intervals hold across all cohorts."""

    kind: str
    name: str
    share: float
    lift: Lift


class ArmResult(Struct, frozen=True, kw_only=True):
    """One arm's figures in the units of `Lift`, post-stratified to a common mix of declines."""

    arm: Arm
    customers: int
    payments: int
    net: float | None
    recovery: float | None
    retries: float | None


class Contrast(Struct, frozen=True, kw_only=True):
    """A treatment against a control. `lift` is None until both have enough customers."""

    control: ArmResult
    treatment: ArmResult
    verdict: Verdict
    why: str
    lift: Lift | None
    cohorts: list[CohortLift]


class Flag(Struct, frozen=True):
    """A reason to doubt a result. A flag that invalidates the result rules out `better`."""

    kind: Literal[
        "sample_ratio", "not_served", "not_drawn", "policy_changed", "routing_changed", "no_rate"
    ]
    detail: str
    invalidates: bool = field(default=False, name="spoils")


class Shadow(Struct, frozen=True, kw_only=True):
    """How a shadow arm's retry times differ from those served. It does not measure recovery."""

    arm: Arm
    decisions: int
    within_an_hour: float | None
    median_hours_later: float | None


class Result(Struct, frozen=True, kw_only=True):
    """An experiment's result as of its latest weekly look.

    Of the enrolled `payments`, `counted` had final outcomes by then. They amount to `weeks_counted`
    weeks of enrolment.
    """

    experiment: Experiment
    status: Literal["running", "finishing", "finished", "stopped"]
    payments: int
    counted: int
    weeks_counted: float
    looked_at: datetime | None
    next_look_at: datetime | None
    sample_ratio_p: float | None
    flags: list[Flag]
    contrasts: list[Contrast]
    shadows: list[Shadow]
