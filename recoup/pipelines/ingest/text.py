"""Opens a file as text, gzipped or not."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from recoup.domain.errors import InvalidInputError

STANDARD_INPUT = Path("-")


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def format_of(path: Path) -> str:
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def arrow_stream(path: Path) -> Any:
    import pyarrow as pa

    return pa.input_stream(path, compression="gzip" if is_gzipped(path) else None)


def not_text(path: Path, encoding: str | None) -> InvalidInputError:
    return InvalidInputError(
        f"{path} is not {encoding or 'UTF-8'} text; save it as UTF-8, or name its encoding, "
        "as in --encoding cp1252 or --encoding utf-16"
    )


@contextmanager
def opened(path: Path, encoding: str | None, errors: str = "strict") -> Iterator[TextIO]:
    """Every kind of line end reads as a newline. `-` is standard input."""
    source = sys.stdin.fileno() if path == STANDARD_INPUT else path
    opener: Any = gzip.open if is_gzipped(path) else open
    try:
        with opener(source, "rt", encoding=encoding or "utf-8-sig", errors=errors) as file:
            yield file
    except UnicodeError:
        raise not_text(path, encoding) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InvalidInputError(f"{path} is not a whole gzip file; download it again") from None
