"""A table in any file format: its header at once, and the columns that are asked for on demand."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from itertools import islice
from typing import Any, NamedTuple, TypeAlias, TypeVar

import pyarrow as pa

from recoup.domain.errors import InvalidInputError
from recoup.domain.records import ATTEMPT_IDS
from recoup.pipelines.ingest.nested import nested_paths, unpack
from recoup.providers.mapping.fields import cell_text
from recoup.providers.mapping.layout import TIME_FIELDS, Layout, normalise_name

T = TypeVar("T")
# For each wanted place in the header, whether its values seldom repeat.
Wanted: TypeAlias = Mapping[int, bool]

TEXT = pa.large_string()
# How far down a header is looked for, below titles and export details.
HEAD_ROWS = 50


class Sheet(NamedTuple):
    """`load` gives an Arrow array for each wanted place. Data starts at row `first_row`.

    `load_natively` may run in another thread. It gives None where `load` is needed after all.
    """

    name: str
    header: Sequence[str]
    load: Callable[[Wanted], dict[int, Any]]
    first_row: int = 1
    unit: str = "row"
    load_natively: Callable[[Wanted], dict[int, Any] | None] = lambda wanted: None

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(map(normalise_name, self.header))


class Loading:
    """The columns that a layout reads from a sheet. A `pool` starts on them at once."""

    def __init__(self, sheet: Sheet, layout: Layout, pool: Executor) -> None:
        self.sheet, self.layout, self._places = sheet, layout, dict[str, int]()
        self._nested = nested_paths(layout, sheet.keys)
        keys = layout.keys | self._nested.keys()
        for index, name in enumerate(sheet.header):
            if (
                normalise_name(name) in keys
                and self._places.setdefault(normalise_name(name), index) != index
            ):
                raise InvalidInputError(f"{sheet.name} has two columns named `{name}`; remove one")
        varied = layout.keys_of((*TIME_FIELDS, *ATTEMPT_IDS)) | self._nested.keys()
        self._wanted = {index: name in varied for name, index in self._places.items()}
        self._native = pool.submit(sheet.load_natively, self._wanted)

    def hand_over(self) -> dict[str, Any]:
        """Arrow cells by key. None is kept here, so each is freed when its reader lets it go."""
        loaded = self._native.result() or self.sheet.load(self._wanted)
        cells = {name: loaded.pop(index) for name, index in self._places.items()}
        unpack(cells, self._nested)
        return {name: column for name, column in cells.items() if name in self.layout.keys}


def likeness(row: Sequence[object], known: Collection[str]) -> tuple[int, int]:
    """How much a row looks like a header: by the names that are known, then by its width."""
    names = {normalise_name(cell) for cell in row if isinstance(cell, str)} - {""}
    return sum(name in known for name in names), len(names)


def header_place(rows: Sequence[Sequence[object]], known: Collection[str]) -> int:
    scores = [likeness(row, known) for row in rows[:HEAD_ROWS]]
    return scores.index(max(scores)) if scores else 0


def text_array(values: Sequence[object]) -> Any:
    is_text = set(map(type, values)) <= {str, type(None)}
    return pa.array(values if is_text else [cell_text(value) for value in values], TEXT)


def columns_of(rows: Iterable[Sequence[object]], wanted: Wanted) -> dict[int, Any]:
    chunks: dict[int, list[Any]] = {index: [] for index in wanted}
    for batch in batches(rows):
        for index, column in chunks.items():
            column.append(text_array([row[index] for row in batch]))
    return {index: pa.chunked_array(column, TEXT) for index, column in chunks.items()}


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """Few enough at a time that Python's objects for them stay small."""
    remaining = iter(items)
    while batch := list(islice(remaining, 5_000)):
        yield batch
