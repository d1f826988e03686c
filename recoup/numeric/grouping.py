"""Finds the few kinds among millions of rows, so that Python need see only one of each."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled

# A table of more pairs than this would be slower than hashing them.
_MOST_TABLED = 1 << 20


def group_rows(columns: Sequence[Array]) -> tuple[Array, Array]:
    """Number the distinct rows of columns of codes from -1 up. Also returns a row that has each."""
    which = np.zeros(len(columns[0]), np.int32)
    if not len(which):
        return which, which
    examples, count = np.zeros_like(which), 1
    for column in columns:
        width = int(column.max()) + 2
        if column.min() == width - 2:
            continue
        if count * width > _MOST_TABLED:
            column, pairs = pd.factorize(which * np.int64(width) + column)
            which[:], count, width = 0, 1, len(pairs) + 1
        table = np.full((count, width), -1, np.int32)
        count = _refine(which, column.astype(np.int32), table, examples)
    return which, examples[:count]


@compiled
def _refine(which: Array, codes: Array, table: Array, examples: Array) -> int:
    """Number each pair of `which` and code, in the place of `which`."""
    count = 0
    for row in range(len(which)):
        pair = which[row], codes[row] + 1
        if table[pair] < 0:
            table[pair], examples[count], count = count, row, count + 1
        which[row] = table[pair]
    return count
