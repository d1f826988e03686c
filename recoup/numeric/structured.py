"""Builds NumPy structured types from named tuples, so that each field is declared once."""

from typing import Annotated, Any, TypeAlias, get_type_hints

import numpy as np

from recoup.numeric.arrays import Array

# The values are `Any` because a field may hold one number or a whole column of them.
Flag: TypeAlias = Annotated[Any, np.bool_]
Int8: TypeAlias = Annotated[Any, np.int8]
Int32: TypeAlias = Annotated[Any, np.int32]
Int64: TypeAlias = Annotated[Any, np.int64]


def dtype_of(row_type: type) -> np.dtype[np.void]:
    """The structured type of a named tuple whose fields are annotated with NumPy types."""
    fields = []
    for name, hint in get_type_hints(row_type, include_extras=True).items():
        if not hasattr(hint, "__metadata__"):
            raise TypeError(f"{row_type.__name__}.{name} does not declare its NumPy type")
        fields.append((name, hint.__metadata__[0]))
    return np.dtype(fields, align=True)


def as_record(row: tuple[Any, ...]) -> Array:
    """A named tuple as an array with no dimensions. Its `repeat` method makes a table."""
    return np.array(row, dtype_of(type(row)))
