"""Whether predicted chances come true as often as they say."""

from typing import NamedTuple

import numpy as np

from recoup.numeric.arrays import Array

_MOST_BINS, _LEAST_IN_BIN = 10, 50


class Bin(NamedTuple):
    predicted: float
    observed: float
    retries: int


def calibration(probabilities: Array, succeeded: Array) -> list[Bin]:
    """Bins of equal size, in rising order. NaN chances are left out."""
    order = np.argsort(probabilities)[: np.isfinite(probabilities).sum()]
    return [
        Bin(round(float(probabilities[p].mean()), 4), round(float(succeeded[p].mean()), 4), len(p))
        for p in np.array_split(order, np.clip(len(order) // _LEAST_IN_BIN, 1, _MOST_BINS))
        if len(p)
    ]
