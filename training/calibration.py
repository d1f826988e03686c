"""Whether predicted chances come true as often as they say."""

from typing import NamedTuple

import numpy as np

from policy_gate.kernel import Array

_MOST_BINS, _LEAST_IN_BIN = 10, 50


class Bin(NamedTuple):
    predicted: float
    observed: float
    retries: int


def calibration(chances: Array, succeeded: Array) -> list[Bin]:
    """Bins of equal size, in rising order. NaN chances are left out."""
    order = np.argsort(chances)[: np.isfinite(chances).sum()]
    return [
        Bin(round(float(chances[p].mean()), 4), round(float(succeeded[p].mean()), 4), len(p))
        for p in np.array_split(order, np.clip(len(order) // _LEAST_IN_BIN, 1, _MOST_BINS))
        if len(p)
    ]
