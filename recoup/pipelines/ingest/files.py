"""The sheets in a file, by its format, or in a DataFrame."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from recoup.domain.errors import InvalidInputError
from recoup.pipelines.ingest.delimited import delimited_sheet
from recoup.pipelines.ingest.json_sheet import json_sheet
from recoup.pipelines.ingest.sheet import Sheet, Wanted, columns_of, header_place, text_array
from recoup.pipelines.ingest.text import format_of

if TYPE_CHECKING:
    import pandas as pd

_JSON = (".json", ".jsonl", ".ndjson")
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
FORMATS = (".csv", ".tsv", ".txt", *_JSON, *_PARQUET, *_WORKBOOKS)


def sheets_in(path: Path, known: Collection[str], encoding: str | None) -> list[Sheet]:
    """`known` has the keys of every column that may be asked for."""
    if not path.is_file():
        raise InvalidInputError(f"{path} is not a file on disk")
    if not path.stat().st_size:
        raise InvalidInputError(f"{path} is empty; export it again")
    kind = format_of(path)
    if kind in _PARQUET:
        return [_parquet_sheet(path)]
    if kind in _WORKBOOKS:
        return _workbook_sheets(path, known)
    return [(json_sheet if kind in _JSON else delimited_sheet)(path, known, encoding)]


def frame_sheet(frame: "pd.DataFrame") -> Sheet:
    named = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame

    def cells(column: "pd.Series[Any]") -> Any:
        if column.dtype != object:
            return pa.array(column, from_pandas=True)
        return text_array(column.where(column.notna(), None).tolist())

    def load(wanted: Wanted) -> dict[int, Any]:
        return {index: cells(frame.iloc[:, index]) for index in wanted}

    return Sheet("the DataFrame", [str(name) for name in frame.columns], load, first_row=0)


def _parquet_sheet(path: Path) -> Sheet:
    import pyarrow.parquet as pq

    def read(reader: Any, **options: Any) -> Any:
        try:
            return reader(path, **options)
        except (pa.ArrowException, OSError) as error:
            raise InvalidInputError(f"{path} is not a whole Parquet file: {error}") from None

    leaves = list(_leaves(read(pq.read_schema)))

    def load(wanted: Wanted) -> dict[int, Any]:
        table = read(pq.read_table, columns=list({leaves[index][0] for index in wanted}))
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        return {index: table[".".join(leaves[index])] for index in wanted}

    return Sheet(str(path), [".".join(leaf) for leaf in leaves], load)


def _leaves(fields: Any) -> Iterator[tuple[str, ...]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from ((field.name, *leaf) for leaf in _leaves(field.type))
        elif not pa.types.is_nested(field.type):
            yield (field.name,)


def _workbook_sheets(path: Path, known: Collection[str]) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            session = CalamineWorkbook.from_filelike(file)
        grids = {
            name: session.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in session.sheet_names
        }
    except CalamineError as error:
        raise InvalidInputError(f"{path} is not a whole workbook: {error}") from None
    sheets = []
    for name, rows in grids.items():
        if rows:
            index = header_place(rows, known)
            header, load = (
                [str(c).strip() for c in rows[index]],
                partial(columns_of, rows[index + 1 :]),
            )
            sheets.append(Sheet(f"{path}, sheet {name}", header, load, first_row=index + 2))
    return sheets
