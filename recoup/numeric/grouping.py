"""Groups equal rows, so that Python code runs once for each group and not once for each row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled

# Above this size, hashing the pairs is faster than a lookup table.
_MAX_TABLE_CELLS = 1 << 20


def group_rows(columns: Sequence[Array]) -> tuple[Array, Array]:
    """Return each row's group number, and the index of one example row from each group.

    The columns hold integer codes of -1 or more.
    """
    groups = np.zeros(len(columns[0]), np.int32)
    if not len(groups):
        return groups, groups
    examples, count = np.zeros_like(groups), 1
    for column in columns:
        width = int(column.max()) + 2
        lowest = column.min()
        assert lowest >= -1, "a lower code would index outside the lookup table"
        if lowest == width - 2:
            continue
        if count * width > _MAX_TABLE_CELLS:
            column, pairs = pd.factorize(groups * np.int64(width) + column)
            groups[:], count, width = 0, 1, len(pairs) + 1
        table = np.full((count, width), -1, np.int32)
        count = _refine(groups, column.astype(np.int32), table, examples)
    return groups, examples[:count]


@compiled
def _refine(groups: Array, codes: Array, table: Array, examples: Array) -> int:
    """Split `groups` in place by one more column, and return the new number of groups."""
    count = 0
    for row in range(len(groups)):
        pair = groups[row], codes[row] + 1
        if table[pair] < 0:
            table[pair], examples[count], count = count, row, count + 1
        groups[row] = table[pair]
    return count
