"""Attributes in `Log.attempts`, where each is a column named `attributes.NAME`.

A column of nothing but numbers has floats. Any other is categorical, with each value's text.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recoup.domain.attributes import NUMBER, PREFIX, AttributeValue, value_text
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


def column_from_texts(codes: Array, texts: Any) -> "pd.Series[Any]":
    """The column for codes, or -1, into an Arrow array of clean values' texts."""
    numbers = _numbers_among(texts)
    is_number = ~np.isnan(numbers)
    if is_number.all():
        return pd.Series(np.append(numbers, np.nan)[codes], copy=False)
    # Arrow and Python write some numbers differently.
    respelt = pa.array(map(value_text, numbers[is_number].tolist()), texts.type)
    distinct = pd.Series(pc.replace_with_mask(texts, is_number, respelt), dtype="str")
    return pd.Series(pd.Categorical(distinct).take(codes, allow_fill=True), copy=False)


def coded_values(column: "pd.Series[Any]") -> tuple[Array, Array]:
    """A code for each row, or -1 if it is missing, and the `feature_value` of each code.

    The values are an array of floats if all are numbers. Otherwise they are in order of their text.
    """
    if column.dtype.kind in "fiu":
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isnan(numbers), -1, np.arange(len(numbers), dtype=np.int32)), numbers
    codes, distinct = pd.factorize(column)
    texts = pd.Series(np.asarray(distinct, object)).map(value_text).astype("str")
    ranks, texts_in_order = pd.factorize(texts, sort=True)
    numbers = _numbers_among(pa.array(texts_in_order, pa.large_string()))
    values = np.where(np.isnan(numbers), texts_in_order.to_numpy(object), numbers)
    return np.append(ranks, -1).astype(np.int32)[codes], values


def _numbers_among(texts: Any) -> Array:
    """Each text as a number, or NaN if it is not one."""
    is_number = pc.match_substring_regex(texts, f"^{NUMBER}$")
    return np.asarray(pc.if_else(is_number, texts, None).cast(pa.float64()))
