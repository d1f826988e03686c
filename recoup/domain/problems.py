"""Problems in a log, each with its column, its rows and how to fix it."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from recoup.domain.errors import InvalidInputError
from recoup.domain.masking import MASK, mask

if TYPE_CHECKING:
    from recoup.numeric.arrays import Array

_ROWS_SHOWN = 5
_PROBLEMS_SHOWN = 12
_LONG_NUMBER = re.compile(r"\d(?:[ -]?\d){11,}")


class RowOrigins(NamedTuple):
    """Where each attempt was read: attempt `k` is row `rows[k]` of `table_names[tables[k]]`.

    A name ends with what its rows are called, as in `a.csv, row` or `a.json, record`.
    """

    table_names: Sequence[str]
    tables: "Array"
    rows: "Array"

    def take(self, indices: "Array") -> "RowOrigins":
        return RowOrigins(self.table_names, self.tables[indices], self.rows[indices])

    def describe(self, indices: "Array") -> str:
        """Name those attempts for a message, as in `a.csv, rows 2, 7, 9 and 40 more`."""
        rows_by_table: dict[int, list[str]] = {}
        for index in indices[:_ROWS_SHOWN]:
            rows_by_table.setdefault(self.tables[index], []).append(str(self.rows[index]))
        listed = "; ".join(
            f"{self.table_names[table]}{'s' * (len(rows) > 1)} {', '.join(rows)}"
            for table, rows in rows_by_table.items()
        )
        more = len(indices) - _ROWS_SHOWN
        return mask(listed) + (f" and {more:,} more" if more > 0 else "")


class Problem(Struct):
    """One fault, found in `count` rows of a column.

    `remedy` completes a sentence that starts with the column's name and the example value.
    """

    column: str
    count: int
    rows: str
    example: str | None
    remedy: str

    def __str__(self) -> str:
        example = "" if self.example is None else f" {self.example}"
        return f"{self.rows}: `{self.column}`{example} {self.remedy}"


class InvalidLogError(InvalidInputError):
    """Lists every problem that was found, so that they can all be fixed at once."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = list(problems)
        lines = [str(problem) for problem in problems[:_PROBLEMS_SHOWN]]
        if len(problems) > len(lines):
            lines.append(f"and {len(problems) - len(lines)} more problems")
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[object, ...]:
        return InvalidLogError, (self.problems,)


def problem_at(
    origins: RowOrigins, indices: "Array", column: str, example: object, remedy: str
) -> Problem:
    """A problem in the attempts at `indices`, with any card or account number masked."""
    shown = None if example is None else quoted(example)
    return Problem(mask(column), len(indices), origins.describe(indices), shown, remedy)


def masked_for_display(text: str) -> str:
    """Mask account numbers, and also any other long number, which may be a mistyped card."""
    return _LONG_NUMBER.sub(MASK, mask(text))


def quoted(value: object) -> str:
    """A value from a file, masked, shortened and quoted for a message."""
    text = masked_for_display(str(value))
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
