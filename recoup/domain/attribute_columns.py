"""Attributes in `Log.attempts`, where each is a column named `attributes.NAME`.

A column of nothing but numbers has floats. Any other is categorical, with each value's text.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from recoup.domain.attributes import PREFIX, AttributeValue, clean_value, feature_value, value_text
from recoup.domain.records import Attempt
from recoup.numeric.arrays import Array


def attribute_columns(frame: pd.DataFrame) -> list[str]:
    return sorted(name for name in frame.columns if name.startswith(PREFIX))


def columns_from_records(attempts: Sequence[Attempt]) -> "dict[str, pd.Series[Any]]":
    given = [attempt.attributes or {} for attempt in attempts]
    return {
        PREFIX + name: column_from_values([one.get(name) for one in given])
        for name in sorted(set().union(*given))
    }


def column_from_values(values: Sequence[AttributeValue | None]) -> "pd.Series[Any]":
    """The column for these clean values."""
    if set(map(type, values)) <= {int, float, type(None)}:
        return pd.Series(np.array(values, np.float64))
    texts = [None if value is None else value_text(value) for value in values]
    return pd.Series(texts, dtype="str").astype("category")


def coded_values(column: "pd.Series[Any]") -> tuple[Array, Array]:
    """A code for each row, or -1 if it is missing, and the `feature_value` of each code."""
    if pd.api.types.is_float_dtype(column.dtype):
        numbers = column.to_numpy(np.float64)
        return np.where(np.isnan(numbers), -1, np.arange(len(numbers))), numbers
    codes, distinct = pd.factorize(column)
    cleaned = [clean_value(value) for value in distinct.tolist()]
    values = np.array([None if one is None else feature_value(one) for one in cleaned], object)
    is_missing = np.array([value is None for value in cleaned] + [True])
    return np.where(is_missing[codes], -1, codes), values
