"""Turns the attributes of stored attempts into columns.

Arrow's JSON reader cannot, because their names and types differ from one attempt to the next.
"""

from collections import Counter
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from recoup.domain.attribute_columns import column_from_values
from recoup.domain.attributes import MAX_ATTRIBUTES, PREFIX


class _AttributesOnly(msgspec.Struct, gc=False):
    attributes: msgspec.Raw = msgspec.Raw(b"{}")


_decode_lines = msgspec.json.Decoder(_AttributesOnly).decode_lines


def attribute_objects(lines: bytes, count: int) -> Any:
    """An Arrow array with the JSON of each line's attributes."""
    if b'"attributes":{' not in lines:
        return pa.nulls(count, pa.large_binary())
    return pa.array([bytes(one.attributes) for one in _decode_lines(lines)], pa.large_binary())


def expand_objects(objects: Any) -> "tuple[dict[str, pd.Series[Any]], list[str]]":
    """A column for each of the most used attributes, and a note if others are left out."""
    if objects.null_count == len(objects):
        return {}, []
    encoded = objects.fill_null(b"{}").combine_chunks().dictionary_encode()
    codes = encoded.indices.to_numpy()
    distinct = list(map(msgspec.json.decode, encoded.dictionary.to_pylist()))
    names, notes = sorted(set().union(*distinct)), []
    if len(names) > MAX_ATTRIBUTES:
        uses = Counter[str]()
        for given, count in zip(distinct, np.bincount(codes).tolist(), strict=True):
            uses.update(dict.fromkeys(given, count))
        notes.append(
            f"The ledger has {len(names):,} attributes; read the {MAX_ATTRIBUTES} most used"
        )
        names = sorted(sorted(names, key=lambda name: -uses[name])[:MAX_ATTRIBUTES])
    columns = {name: column_from_values([one.get(name) for one in distinct]) for name in names}
    return {PREFIX + n: one.take(codes).reset_index(drop=True) for n, one in columns.items()}, notes
