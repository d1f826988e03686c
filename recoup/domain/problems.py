"""What is wrong with a log, said so that its owner can find it and mend it."""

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


class Origins(NamedTuple):
    """Attempt `k` came from row `rows[k]` of `sheets[sheet[k]]`, a name such as `a.csv, row`."""

    sheets: Sequence[str]
    sheet: "Array"
    rows: "Array"

    def take(self, indices: "Array") -> "Origins":
        return Origins(self.sheets, self.sheet[indices], self.rows[indices])

    def where(self, indices: "Array") -> str:
        """As in `a.csv, rows 2, 7, 9 and 40 more`."""
        by_sheet: dict[int, list[str]] = {}
        for index in indices[:_ROWS_SHOWN]:
            by_sheet.setdefault(self.sheet[index], []).append(str(self.rows[index]))
        listed = "; ".join(
            f"{self.sheets[sheet]}{'s' * (len(rows) > 1)} {', '.join(rows)}"
            for sheet, rows in by_sheet.items()
        )
        more = len(indices) - _ROWS_SHOWN
        return mask(listed) + (f" and {more:,} more" if more > 0 else "")


class Problem(Struct):
    """`remedy` finishes a sentence that starts with the column and an example of its values."""

    column: str
    count: int
    rows: str
    example: str | None
    remedy: str

    def __str__(self) -> str:
        example = "" if self.example is None else f" {self.example}"
        return f"{self.rows}: `{self.column}`{example} {self.remedy}"


class InvalidLogError(InvalidInputError):
    """Every problem that was found, so that one round of edits can mend them all."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = list(problems)
        lines = [str(problem) for problem in problems[:_PROBLEMS_SHOWN]]
        if len(problems) > len(lines):
            lines.append(f"and {len(problems) - len(lines)} more problems")
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[object, ...]:
        return InvalidLogError, (self.problems,)


def problem(
    origins: Origins, indices: "Array", column: str, example: object, remedy: str
) -> Problem:
    shown = None if example is None else quoted(example)
    return Problem(mask(column), len(indices), origins.where(indices), shown, remedy)


def masked_for_display(text: str) -> str:
    """A file's text, safe to print: a mistyped card number is masked too, though it is invalid."""
    return _LONG_NUMBER.sub(MASK, mask(text))


def quoted(value: object) -> str:
    text = masked_for_display(str(value))
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
