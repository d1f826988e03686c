"""How wide an interval must be for it to hold at every weekly look at once.

These are repeated confidence intervals (Jennison and Turnbull), with the error spent by the
calendar (Lan and DeMets): once a share t of the experiment counts, alpha * t ** 2 of it. The last
interval is then about a tenth wider than that of a single look.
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
_POINTS = 200
_WIDEST = 8.0
POWER = 0.8
_SHARES = (0.1, 0.2, 0.3, 0.5)
# The standard deviation of one payment's recovery, at its largest.
_SPREAD = 0.5


class Look(NamedTuple):
    """By the instant `at`, this many payments were final: a share `done` of those planned."""

    at: int
    payments: int
    done: float


def weekly_looks(started_at: int, weeks: int, failed_at: Array, waits: Array) -> list[Look]:
    """Every look that has something new to count, up to the one that has all. No outcome enters."""
    final_at = np.sort(failed_at + waits)
    lengths, counts = np.unique(waits, return_counts=True)
    looks = [Look(started_at, 0, 0.0)]
    while len(waits) and looks[-1].done < 1:
        at = looks[-1].at + WEEK
        to_come = np.clip(1 - (at - started_at - lengths) / (weeks * WEEK), 0, 1)
        counted = int(np.searchsorted(final_at, at, "right"))
        looks.append(Look(at, counted, 1 - float(np.average(to_come, weights=counts))))
    return [look for look in looks if look.done > 0]


def critical_value(looks: Sequence[Look], alpha: float = ALPHA) -> float:
    """How many standard errors lie on each side of the estimate, at the last of these looks."""
    # Where the sum of the evidence may lie, among the runs that no earlier interval missed.
    indices, probabilities, size_before = np.zeros(1), np.ones(1), 0.0
    z = _WIDEST
    for look in looks:
        # A week with next to no payments is taken to have a few, which only widens the interval.
        size = max(look.payments, size_before * 1.002, 1e-9)
        step, spread = np.sqrt(size - size_before), np.sqrt(size)
        z = _bound(indices / step, probabilities, spread / step, 1 - alpha * look.done**2)
        edges = np.linspace(-z * spread, z * spread, _POINTS + 1)
        probabilities = np.diff(ndtr((edges[:, None] - indices) / step) @ probabilities)
        indices, size_before = (edges[1:] + edges[:-1]) / 2, size
    return z


def _bound(indices: Array, probabilities: Array, spread: float, kept: float) -> float:
    """The z within which the share `kept` of all runs still lies, by bisection."""
    low, high = min(float(-ndtri((1 - kept) / 2)), _WIDEST), _WIDEST
    for _ in range(24):
        z = (low + high) / 2
        inside = probabilities @ (ndtr(z * spread - indices) - ndtr(-z * spread - indices))
        low, high = (z, high) if inside < kept else (low, z)
    return high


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
