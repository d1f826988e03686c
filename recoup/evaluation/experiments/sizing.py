"""The experiment that would settle a comparison."""

import math

import numpy as np
from msgspec import Struct
from scipy.special import ndtri

from recoup.evaluation.experiments.launch import MAX_WEEKS, MIN_WEEKS
from recoup.evaluation.experiments.looks import Look, critical_value
from recoup.numeric.arrays import Array

POWER = 0.8
_SHARES = (0.1, 0.2, 0.3, 0.5)
# The standard deviation of one payment's recovery, at its largest.
_SPREAD = 0.5


class Sizing(Struct, frozen=True, kw_only=True):
    """`detects_points` is the lift it would find: more than was asked if a year is too short."""

    share: float
    weeks: int
    payments: int
    detects_points: float
    command: str


def size_for(
    control: str, treatment: str, lift: float, payments_a_week: float, values: Array | None = None
) -> Sizing:
    """The shortest experiment, on the smallest share, that finds `lift` points 80% of the time.

    `values` are typical failed payments' amounts in one currency: uneven ones need a larger sample.
    """
    known = np.ones(1) if values is None else values[values > 0]
    unevenness = float(np.mean(known**2) / np.mean(known) ** 2) if len(known) else 1.0
    weekly = max(payments_a_week, 1e-3)
    for weeks in (*range(MIN_WEEKS, 13), 16, 20, 26, 39, MAX_WEEKS):
        looks = [Look(week, week, week / weeks) for week in range(1, weeks + 1)]
        reach = critical_value(looks) + float(ndtri(POWER))
        for share in _SHARES:
            error = 100 * _SPREAD * math.sqrt(unevenness / (weekly * weeks * share * (1 - share)))
            if reach * error <= abs(lift):
                break
        if reach * error <= abs(lift):
            break
    return Sizing(
        share=share,
        weeks=weeks,
        payments=round(weekly * weeks),
        detects_points=round(min(reach * error, 100), 1),
        command=(
            f"recoup experiment start {treatment} --control {control}"
            f" --share {share:g} --weeks {weeks}"
        ),
    )
