"""CSV and its relatives."""

import csv
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from recoup.domain.errors import InvalidInputError
from recoup.pipelines.ingest.sheet import HEAD_ROWS, Sheet, Wanted, columns_of, likeness
from recoup.pipelines.ingest.text import arrow_stream, is_gzipped, not_text, opened

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 200_000


class _Form(NamedTuple):
    path: Path
    encoding: str | None
    separator: str
    lines_above: int
    width: int
    is_spaced: bool


def delimited_sheet(path: Path, known: Collection[str], encoding: str | None) -> Sheet:
    # Bytes in another encoding do no harm in a column that is never read.
    with opened(path, encoding, errors="replace") as file:
        lines = file.read(_HEAD_CHARACTERS).split("\n")[:HEAD_ROWS]
    if "\0" in lines[0]:
        raise not_text(path, encoding)
    readings = [(line, mark) for line in range(len(lines)) for mark in _SEPARATORS]
    rows = [_split(lines[line], mark) for line, mark in readings]
    best = max(range(len(rows)), key=lambda index: likeness(rows[index], known))
    (line, mark), header = readings[best], rows[best]
    form = _Form(path, encoding, mark, line + 1, len(header), f"{mark} " in lines[line])
    carefully, natively = partial(_load_carefully, form), partial(_load_natively, form)
    return Sheet(str(path), header, carefully, first_row=line + 2, load_natively=natively)


def _split(line: str, separator: str) -> list[str]:
    cells = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(cells, [])]


def _load_natively(form: _Form, wanted: Wanted) -> dict[int, Any] | None:
    """Arrow reads a regular file fast. Python's reader takes the rest, and can name a bad row."""
    if form.is_spaced:
        return None
    names, repeating = [str(p) for p in range(form.width)], pa.dictionary(pa.int32(), pa.string())
    types = {names[-1]: pa.binary()}
    types |= {names[p]: pa.string() if varied else repeating for p, varied in wanted.items()}
    try:
        table = pyarrow.csv.read_csv(
            arrow_stream(form.path),
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=form.lines_above,
                encoding=form.encoding or "utf8",
                block_size=1 << 22,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=form.separator,
                newlines_in_values=_may_quote(form),
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                strings_can_be_null=True,
                null_values=[""],
            ),
        )
    except (pa.ArrowInvalid, UnicodeError, OSError):
        return None
    # A quote that never closes makes one last cell of all the rows below it.
    if len(table) and "\\n" in repr(table[names[-1]][-1].as_py()):
        return None
    return {index: table[names[index]] for index in wanted}


def _may_quote(form: _Form) -> bool:
    """Looking out for line breaks inside quotes costs Arrow a quarter of its time.

    They matter only where it cuts the file into blocks, which is never near the header.
    """
    if form.encoding or is_gzipped(form.path):
        return True
    with form.path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as whole:
        return whole.find(b'"', _HEAD_CHARACTERS) >= 0


def _load_carefully(form: _Form, wanted: Wanted) -> dict[int, Any]:
    return columns_of(_rows(form), wanted)


def _rows(form: _Form) -> Iterator[list[str]]:
    with opened(form.path, form.encoding) as file:
        lines, row, usual = islice(file, form.lines_above, None), form.lines_above, 0
        reader = csv.reader(lines, delimiter=form.separator, skipinitialspace=True, strict=True)
        try:
            for row, cells in enumerate(reader, form.lines_above + 1):
                # A row of one cell is a remark.
                if "".join(cells[1:]).strip():
                    usual = usual or len(cells)
                    _check_width(cells, usual, form, row)
                yield cells + [""] * (form.width - len(cells))
        except csv.Error as error:
            raise InvalidInputError(
                f"{form.path}, row {row + 1}: a quote is stray or never closes ({error})"
            ) from None


def _check_width(cells: list[str], usual: int, form: _Form, row: int) -> None:
    """Every row may end in a spare separator. If only some do, their values may have shifted."""
    if not form.width <= len(cells) == usual or "".join(cells[form.width :]).strip():
        expected = f"the header {form.width}" if len(cells) == usual else f"those above {usual}"
        raise InvalidInputError(
            f"{form.path}, row {row} has {len(cells)} cells, and {expected}; "
            f"quote any value that holds {form.separator!r}, and check that the file is whole"
        )
