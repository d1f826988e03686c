"""What randomised arms have shown."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct

from recoup.scheduling.arms import Arm, Experiment

Verdict: TypeAlias = Literal["better", "worse", "inconclusive"]


class Interval(Struct, frozen=True):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


class Lift(Struct, frozen=True, kw_only=True):
    """One arm less another.

    `net` is in points of failed value, `recovery` in points of failed payments, and `retries` in
    retries a failed payment.
    """

    payments: int
    net: Interval
    recovery: Interval
    retries: Interval


class CohortLift(Struct, frozen=True):
    """`share` is the cohort's part of the payments. The intervals hold for all cohorts at once."""

    kind: str
    name: str
    share: float
    lift: Lift


class ArmResult(Struct, frozen=True, kw_only=True):
    """In the units of `Lift`, and levelled to the same mix of declines as the other arms."""

    arm: Arm
    customers: int
    payments: int
    net: float | None
    recovery: float | None
    retries: float | None


class Contrast(Struct, frozen=True, kw_only=True):
    """`treatment` against `control`. There is no `lift` until each has enough customers."""

    control: ArmResult
    treatment: ArmResult
    verdict: Verdict
    why: str
    lift: Lift | None
    cohorts: list[CohortLift]


class Flag(Struct, frozen=True):
    """A reason to doubt a result. One that `spoils` it stands in the way of any `better`."""

    kind: Literal[
        "sample_ratio", "not_served", "not_drawn", "policy_changed", "routing_changed", "no_rate"
    ]
    detail: str
    spoils: bool = False


class Shadow(Struct, frozen=True, kw_only=True):
    """How a shadow's times differ from those served. It says nothing of what they would recover."""

    arm: Arm
    decisions: int
    within_an_hour: float | None
    median_hours_later: float | None


class Result(Struct, frozen=True, kw_only=True):
    """Of the `payments` taken in, `counted` were final at the last look: `weeks_counted` worth."""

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
