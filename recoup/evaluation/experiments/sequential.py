"""The group sequential test with weekly looks, and the sample size that gives it 80% power.

The intervals are repeated confidence intervals (Jennison and Turnbull), which hold at all looks at
once. Alpha is spent by calendar time (Lan and DeMets): alpha * t ** 2 once a fraction t of the
experiment counts. The last interval is about a tenth wider than that of a single look.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from scipy.special import ndtr, ndtri

from recoup.domain.times import DAY
from recoup.evaluation.experiments.lifecycle import MAX_WEEKS, MIN_WEEKS
from recoup.numeric.arrays import Array

WEEK = 7 * DAY
ALPHA = 0.05
_GRID_POINTS = 200
_MAX_Z = 8.0
POWER = 0.8
_SHARES = (0.1, 0.2, 0.3, 0.5)
# The largest possible standard deviation of whether one payment is recovered.
_MAX_DEVIATION = 0.5


class Look(NamedTuple):
    """An interim analysis at the time `at`.

    By then the outcomes of `payments` payments are final: a `fraction` of the planned experiment.
    """

    at: int
    payments: int
    fraction: float


def weekly_looks(started_at: int, weeks: int, failed_at: Array, waits: Array) -> list[Look]:
    """Plan the looks, from the first with a final payment to the one that has them all.

    `waits` is the time from each failure until its outcome is final. The plan uses no outcomes.
    """
    final_at = np.sort(failed_at + waits)
    lengths, counts = np.unique(waits, return_counts=True)
    looks = [Look(started_at, 0, 0.0)]
    while len(waits) and looks[-1].fraction < 1:
        at = looks[-1].at + WEEK
        remaining = np.clip(1 - (at - started_at - lengths) / (weeks * WEEK), 0, 1)
        counted = int(np.searchsorted(final_at, at, "right"))
        looks.append(Look(at, counted, 1 - float(np.average(remaining, weights=counts))))
    return [look for look in looks if look.fraction > 0]


def critical_value(looks: Sequence[Look], alpha: float = ALPHA) -> float:
    """Return the interval's half-width, in standard errors, at the last of these looks."""
    # The distribution of the score statistic on a grid, over the paths that have not yet crossed a
    # boundary.
    grid, probabilities, size_before = np.zeros(1), np.ones(1), 0.0
    z = _MAX_Z
    for look in looks:
        # A week with almost no payments is treated as having a few, which only widens the interval.
        size = max(look.payments, size_before * 1.002, 1e-9)
        step, deviation = np.sqrt(size - size_before), np.sqrt(size)
        z = _boundary(grid / step, probabilities, deviation / step, 1 - alpha * look.fraction**2)
        edges = np.linspace(-z * deviation, z * deviation, _GRID_POINTS + 1)
        probabilities = np.diff(ndtr((edges[:, None] - grid) / step) @ probabilities)
        grid, size_before = (edges[1:] + edges[:-1]) / 2, size
    return z


def _boundary(grid: Array, probabilities: Array, deviation: float, coverage: float) -> float:
    """Find by bisection the z that keeps the share `coverage` of all paths inside."""
    low, high = min(float(-ndtri((1 - coverage) / 2)), _MAX_Z), _MAX_Z
    for _ in range(24):
        z = (low + high) / 2
        inside = probabilities @ (ndtr(z * deviation - grid) - ndtr(-z * deviation - grid))
        low, high = (z, high) if inside < coverage else (low, z)
    return high


class ExperimentSize(Struct, frozen=True, kw_only=True):
    """A suggested experiment, and the command that starts it.

    `detects_points` is the minimum detectable lift. It exceeds the target if a year is too short.
    """

    share: float
    weeks: int
    payments: int
    detects_points: float
    command: str

    def detects_with(self, share: float, weeks: int) -> float | None:
        """The approximate detectable lift with another share and length, if the volume is known."""
        if not self.payments:
            return None
        ratio = self.weeks * self.share * (1 - self.share) / (weeks * share * (1 - share))
        return round(min(self.detects_points * math.sqrt(ratio), 100), 1)


def size_experiment(
    control: str, treatment: str, lift: float, payments_per_week: float, values: Array | None = None
) -> ExperimentSize:
    """Find the shortest experiment, on the smallest share, with 80% power for `lift` points.

    `values` are typical failed amounts in one currency. Uneven amounts need a larger sample.
    """
    known = np.ones(1) if values is None else values[values > 0]
    design_effect = float(np.mean(known**2) / np.mean(known) ** 2) if len(known) else 1.0
    weekly = max(payments_per_week, 1e-3)
    for weeks in (*range(MIN_WEEKS, 13), 16, 20, 26, 39, MAX_WEEKS):
        looks = [Look(week, week, week / weeks) for week in range(1, weeks + 1)]
        required_z = critical_value(looks) + float(ndtri(POWER))
        for share in _SHARES:
            standard_error = (
                100
                * _MAX_DEVIATION
                * math.sqrt(design_effect / (weekly * weeks * share * (1 - share)))
            )
            if required_z * standard_error <= abs(lift):
                break
        if required_z * standard_error <= abs(lift):
            break
    return ExperimentSize(
        share=share,
        weeks=weeks,
        payments=round(weekly * weeks),
        detects_points=round(min(required_z * standard_error, 100), 1),
        command=(
            f"recoup experiment start {treatment} --control {control}"
            f" --share {share:g} --weeks {weeks}"
        ),
    )
