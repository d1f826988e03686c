import numpy as np
import pytest

from recoup.numeric.grouping import group_rows


@pytest.mark.parametrize("widths", [(1,), (3, 1, 4), (40, 50, 60), (3000, 5000, 2), (2, 10**9)])
@pytest.mark.parametrize("rows", [0, 1, 5000])
def test_rows_share_a_number_exactly_when_they_are_equal(widths, rows):
    rng = np.random.default_rng(rows)
    table = np.column_stack([rng.integers(-1, width - 1, rows) for width in widths])
    table = np.concatenate([table, table[::3]])
    groups, examples = group_rows([*table.T, table[:, 0] > 0])
    assert (table[examples][groups] == table).all()
    assert len(examples) == len(set(map(tuple, table.tolist())))
