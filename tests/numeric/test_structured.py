from typing import NamedTuple

import pytest

from recoup.numeric.structured import Flag, Int64, as_record, dtype_of


def test_a_field_has_its_declared_type_whatever_its_name():
    class Row(NamedTuple):
        deadline: Int64 = 2**61
        expires_at: Flag = True

    table = as_record(Row()).repeat(2)
    assert (table.dtype["deadline"], table.dtype["expires_at"]) == ("i8", "?")
    assert table.tolist() == [Row(), Row()]


def test_a_field_with_no_declared_width_is_refused():
    class Row(NamedTuple):
        deadline: int

    with pytest.raises(TypeError, match=r"Row\.deadline"):
        dtype_of(Row)
