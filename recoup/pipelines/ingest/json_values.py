"""The values of a JSON or JSON Lines file."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from recoup.domain.errors import InvalidInputError
from recoup.pipelines.ingest.text import opened

_REMARKS = ("//", "#", "```")
# How an indented document starts, and a line that was cut short does not.
_OPENS_A_DOCUMENT = re.compile(r"\[|\{\s*$|\{.*[\[{,]\s*$")


def json_texts(path: Path, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Each line that holds a value, with its number; or all of a document that spans lines."""
    with opened(path, encoding) as file:
        numbered = ((number, line.strip()) for number, line in enumerate(file, 1))
        lines = ((n, line) for n, line in numbered if line and not line.startswith(_REMARKS))
        for number, line in lines:
            if _OPENS_A_DOCUMENT.match(line) and not _is_json(line):
                yield number, "\n".join(chain([line], (rest for _, rest in lines)))
            else:
                yield number, line
                yield from lines


def decoded(path: Path, number: int, text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        where = f"the document from line {number}" if "\n" in text else f"line {number}"
        raise InvalidInputError(f"{path}: {where} is not valid JSON: {cause}") from None


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
