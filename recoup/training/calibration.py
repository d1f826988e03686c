"""Calibration: predicted probabilities against observed success rates."""

from typing import NamedTuple

import numpy as np

from recoup.numeric.arrays import Array

_MAX_BINS, _MIN_BIN_SIZE = 10, 50


class CalibrationBin(NamedTuple):
    """A group of retries, with its mean predicted probability and its observed success rate."""

    predicted: float
    observed: float
    retries: int


def calibration(probabilities: Array, succeeded: Array) -> list[CalibrationBin]:
    """Group retries into bins of equal size by rising probability, leaving out NaN."""
    order = np.argsort(probabilities)[: np.isfinite(probabilities).sum()]
    return [
        CalibrationBin(
            round(float(probabilities[p].mean()), 4), round(float(succeeded[p].mean()), 4), len(p)
        )
        for p in np.array_split(order, np.clip(len(order) // _MIN_BIN_SIZE, 1, _MAX_BINS))
        if len(p)
    ]
