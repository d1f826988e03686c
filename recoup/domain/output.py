"""Helpers for writing files and messages."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A spreadsheet runs a cell as a formula if it starts with =, +, - or @. Some also start a new cell
# after a semicolon or a tab. Writers put an apostrophe between the two groups.
FORMULA = re.compile(r"(^|[;\t])(\s*[=+\-@])")


@contextmanager
def atomic_write(out: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `out` only if the block finishes without an error."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        yield (draft := Path(folder) / out.name)
        draft.replace(out)


def pluralise(count: int, noun: str) -> str:
    """Format a count as in `1 row` or `2,000 rows`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
