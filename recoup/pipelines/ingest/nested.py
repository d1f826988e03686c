"""Objects that a table keeps as JSON in its cells, as warehouses and DataFrames do."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from recoup.domain.errors import InvalidInputError
from recoup.providers.mapping.fields import cell_text
from recoup.providers.mapping.layout import Layout, normalise_name


def nested_paths(layout: Layout, keys: frozenset[str]) -> dict[str, list[str]]:
    """For each column that may hold objects, the layout's dotted names that only it could give."""
    paths: dict[str, list[str]] = {}
    for name in sorted({one.column for sources in layout.sources.values() for one in sources}):
        stem, dot, _ = name.partition(".")
        if dot and normalise_name(stem) in keys and normalise_name(name) not in keys:
            paths.setdefault(normalise_name(stem), []).append(name)
    return paths


def unpack(loaded: dict[str, Any], paths: Mapping[str, list[str]]) -> None:
    """Adds a column for each path that finds anything. An object is no value of its own column."""
    for stem, names in paths.items():
        cells = loaded[stem]
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if cells.type not in (pa.string(), pa.large_string()):
            continue
        is_object = pc.starts_with(cells, "{")
        if not pc.any(is_object).as_py():
            continue
        loaded[stem] = pc.if_else(is_object, None, cells)
        # Most objects, such as a shop's own metadata, hold nothing that is wanted.
        wanted = "|".join({re.escape(name.rpartition(".")[2]) for name in names})
        texts = pc.unique(cells.filter(pc.and_(is_object, pc.match_substring_regex(cells, wanted))))
        steps = [name.split(".")[1:] for name in names]
        objects = (_object(names[0].partition(".")[0], text) for text in texts.to_pylist())
        rows = [[_at(one, path) for path in steps] for one in objects]
        indices = pc.index_in(cells, texts)
        for name, values in zip(names, zip(*rows, strict=True), strict=False):
            loaded[normalise_name(name)] = pa.array(values, pa.large_string()).take(indices)


def _object(column: str, text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        pass
    # pandas writes a dictionary to CSV as Python does.
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise InvalidInputError(f"`{column}` holds an object that is not valid JSON") from None


def _at(value: object, path: list[str]) -> str | None:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return None if isinstance(value, dict | list) else cell_text(value)
