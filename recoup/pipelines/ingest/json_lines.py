"""A long file of flat JSON Lines, which Arrow reads several times faster than Python does."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from recoup.pipelines.ingest.text import arrow_stream
from recoup.providers.mapping.layout import normalise_name

# Left to itself, Arrow would take text for times, and drop their zones.
_TYPES = {
    frozenset[type](): pa.string(),
    frozenset([str]): pa.string(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
}


def flat_table(path: Path, first: list[dict[str, Any]]) -> Any:
    """The whole file if it goes on with the keys and types of its `first` records; else None."""
    names = dict.fromkeys(name for record in first for name in record)
    seen = (frozenset(type(record.get(name)) for record in first) for name in names)
    types = [_TYPES.get(kinds - {type(None)}) for kinds in seen]
    if None in types or len(set(map(normalise_name, names))) < len(names):
        return None
    schema = pa.schema(zip(names, types, strict=True))
    options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error")
    try:
        table = pyarrow.json.read_json(arrow_stream(path), parse_options=options)
        table.validate(full=True)
    except (pa.ArrowInvalid, OSError):
        return None
    return table
