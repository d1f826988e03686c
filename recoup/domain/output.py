"""What the writers of files share."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A spreadsheet runs a cell that starts with one of these, also after a separator of its own.
FORMULA = re.compile(r"(^|[;\t])(\s*[=+\-@])")


@contextmanager
def atomic_write(out: Path) -> Iterator[Path]:
    """A file to write to, which becomes `out` only when it is whole."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        yield (draft := Path(folder) / out.name)
        draft.replace(out)


def pluralise(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
