"""How wide an interval must be for it to hold at every weekly look at once.

These are repeated confidence intervals (Jennison and Turnbull), with the error spent by the
calendar (Lan and DeMets): once a share t of the experiment counts, alpha * t ** 2 of it. The last
interval is then about a tenth wider than that of a single look.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from recoup.domain.times import DAY
from recoup.numeric.arrays import Array

WEEK = 7 * DAY
ALPHA = 0.05
_POINTS = 200
_WIDEST = 8.0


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
