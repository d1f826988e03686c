"""A column as its distinct values and a code for each row, so that Python sees each value once."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recoup.numeric.arrays import Array
from recoup.numeric.grouping import group_rows
from recoup.pipelines.ingest.distinct import surely_distinct
from recoup.pipelines.ingest.sheet import TEXT, text_array
from recoup.providers.mapping.fields import BLANKS

T = TypeVar("T")
R = TypeVar("R")
EMPTY = -1


class Column(NamedTuple):
    """`values` is an Arrow array without repeats or nulls. An empty cell has the code EMPTY."""

    codes: Array
    values: Any

    @property
    def filled(self) -> Array:
        filled: Array = self.codes != EMPTY
        return filled

    @property
    def repeats(self) -> bool:
        """Whether two rows have one value."""
        return int(np.count_nonzero(self.filled)) > len(self.compact().values)

    def at(self, row: int) -> Any:
        return None if self.codes[row] == EMPTY else self.values[self.codes[row]].as_py()

    def cells(self) -> Any:
        if not len(self.values):
            return pa.nulls(len(self.codes), self.values.type)
        if len(self.values) == len(self.codes) and (self.codes == np.arange(len(self.codes))).all():
            return self.values
        return self.values.take(pa.array(self.codes, mask=~self.filled))

    def take(self, rows: Array) -> "Column":
        return Column(self.codes.take(rows), self.values)

    def spread(self, of_values: Any, if_empty: Any) -> Array:
        """Give each row what `of_values` has for its value."""
        table = np.asarray(of_values)
        return _looked_up(np.append(table, np.array(if_empty, table.dtype)), self.codes)

    def numbers(self) -> Array:
        """Whole numbers, with zero for an empty cell."""
        return self.spread(np.array(self.values.to_pylist(), np.int64), 0)

    def renamed(self, values: Any) -> "Column":
        """With other values in the same places. They may repeat, or be null."""
        new = _encoded(values)
        return Column(self.spread(new.codes, EMPTY), new.values)

    def extended(self, cells: Any) -> "Column":
        """With Arrow cells below its own."""
        more = _encoded(cells)
        kind = self.values.type if len(self.values) else more.values.type
        return (
            stacked([self, Column(more.codes, more.values.cast(kind))])
            if len(more.values)
            else stacked([self, empty(len(cells))])
        )

    def compact(self) -> "Column":
        """Without the values that no row has."""
        used = np.zeros(len(self.values) + 1, bool)
        # With few values, the first rows often show them all.
        for codes in (self.codes[:10_000], self.codes[10_000:]):
            used[codes] = True
            if used[:-1].all():
                return self
        codes = self.spread(np.cumsum(used[:-1], dtype=self.codes.dtype) - 1, EMPTY)
        return Column(codes, self.values.filter(used[:-1]))


class Failure(NamedTuple):
    rows: Array
    complaint: str


def empty(size: int) -> Column:
    return Column(np.full(size, EMPTY, np.int8), pa.array([], TEXT))


def text_column(cells: Any, likely_distinct: bool = False) -> Column:
    """Arrow cells of any type, as trimmed text."""
    raw = _numbered(cells) if likely_distinct else _encoded(cells)
    kind = raw.values.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_integer(kind):
        raw = Column(raw.codes, raw.values.cast(TEXT))
        tidy = trimmed(raw.values)
        return raw if tidy.equals(raw.values) else raw.renamed(tidy)
    return raw.renamed(text_array(raw.values.to_pylist()))


def trimmed(texts: Any) -> Any:
    texts = pc.utf8_trim_whitespace(texts)
    if (pc.min(pc.binary_length(texts)).as_py() or 0) > max(map(len, BLANKS)):
        return texts
    return pc.if_else(pc.is_in(texts, pa.array(BLANKS, texts.type)), None, texts)


def each(read: Callable[..., Any], *columns: Column) -> tuple[Column, list[Failure]]:
    """Call `read` on each distinct row. Rows for which it raises ValueError come out empty."""
    which, arguments = _distinct(columns)
    results, failed = [], dict[str, list[int]]()
    for code, values in enumerate(arguments, EMPTY):
        try:
            results.append(read(*values))
        except ValueError as error:
            results.append(None)
            failed.setdefault(str(error), []).append(code)
    failures = [Failure(np.flatnonzero(np.isin(which, c)), why) for why, c in failed.items()]
    is_text = all(result is None or isinstance(result, str) for result in results)
    distinct = _encoded(pa.array(results, TEXT if is_text else None))
    codes = _looked_up(np.roll(distinct.codes, -1), which)
    return Column(codes, distinct.values), [failure for failure in failures if len(failure.rows)]


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """For work on whole columns, in which Arrow and NumPy release the interpreter's lock."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, items))


def first_filled(columns: Sequence[Column]) -> Column:
    result = columns[0]
    for column in columns[1:]:
        if not result.filled.any():
            result = column
        elif len(column.values) and not result.filled.all():
            both, size = stacked([result, column]), len(column.codes)
            codes = np.where(result.filled, both.codes[:size], both.codes[size:])
            result = Column(codes, both.values)
    return result


def stacked(columns: Sequence[Column]) -> Column:
    """One below the other."""
    valued = [column.values for column in columns if len(column.values)]
    if len(columns) == 1 or not valued:
        return Column(np.concatenate([column.codes for column in columns]), columns[0].values)
    union = _encoded(pa.chunked_array(valued))
    ends = np.cumsum([len(column.values) for column in columns])
    codes = map(Column.spread, columns, np.split(union.codes, ends[:-1]), [EMPTY] * len(columns))
    return Column(np.concatenate(list(codes)), union.values)


def _looked_up(table: Array, codes: Array) -> Array:
    """EMPTY finds the last item. Most tables of a clean log say one thing, or change nothing."""
    if len(codes) and (table == table[-1]).all():
        return np.full(len(codes), table[-1], table.dtype)
    if table.dtype == codes.dtype and np.array_equal(table, np.r_[: len(table) - 1, EMPTY]):
        return codes.copy()
    return table.take(codes)


def _numbered(cells: Any) -> Column:
    if cells.type in (pa.string(), TEXT):
        cells = pa.chunked_array(cells.cast(TEXT)).combine_chunks()
        if surely_distinct(cells):
            return Column(np.arange(len(cells), dtype=np.int32), cells)
    return _encoded(cells)


def _encoded(cells: Any) -> Column:
    coded = pc.dictionary_encode(cells)
    if isinstance(coded, pa.ChunkedArray):
        # Chunks that were encoded in one call already share their values.
        shared = coded.unify_dictionaries() if pa.types.is_dictionary(cells.type) else coded
        coded = shared.combine_chunks()
    codes = coded.indices.cast(pa.int32()).fill_null(EMPTY).to_numpy()
    small = len(coded.dictionary) < np.iinfo(np.int8).max
    return Column(codes.astype(np.int8) if small else codes, coded.dictionary)


def _distinct(columns: Sequence[Column]) -> tuple[Array, list[tuple[Any, ...]]]:
    """A number from EMPTY up for each row, and the values that each number stands for."""
    varied = [column for column in columns if len(column.values)]
    if len(varied) <= 1:
        only = varied[0] if varied else columns[0]
        values = [None, *only.values.to_pylist()]
        return only.codes, [tuple(v if c is only else None for c in columns) for v in values]
    which, example = group_rows([column.codes for column in varied])
    cells = [column.take(example).cells().to_pylist() for column in columns]
    return which - 1, list(zip(*cells, strict=True))
