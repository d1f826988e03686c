"""Finds the few kinds among millions of rows, so that Python need see only one of each."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from policy_gate.kernel import Array
from policy_gate.segments import Profile


def combinations(columns: Sequence[Array]) -> tuple[Array, Array]:
    """Number the distinct rows of columns of codes from -1 up. Also returns a row that has each."""
    key, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        width = int(column.max(initial=-1)) + 2
        if size * width > 2**62:
            key, size = pd.factorize(key)[0], len(key)
        if width > 1:
            key *= width
            key += column
            size *= width
    which, distinct = pd.factorize(key, size_hint=1024)
    example = np.empty(len(distinct), np.int64)
    example[which] = np.arange(len(which))
    return which, example


def alike(profiles: Sequence[Profile]) -> Array:
    """For each profile, the first that no policy can tell from it."""
    first: dict[object, int] = {}
    return np.array([first.setdefault(one.ruled, n) for n, one in enumerate(profiles)], np.int32)
