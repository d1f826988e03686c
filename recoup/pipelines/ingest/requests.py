"""A file of requests for decisions, as people save it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from recoup.domain.decisions import Request
from recoup.domain.errors import InvalidInputError
from recoup.domain.records import Attempt, Event
from recoup.pipelines.ingest.json_values import decoded, json_texts
from recoup.providers.mapping.layout import normalise_name

_NAMES = {
    normalise_name(name): name
    for kind in (Request, Attempt, Event)
    for name in kind.__struct_fields__
}
_KEYWORDS = ("status", "method", "funding", "initiator", "trigger", "type")


class _DryRun(Request, kw_only=True):
    """A file's requests store nothing, so each may give `as_of` without saying so."""

    dry_run: bool = True


_strictly = msgspec.json.Decoder(_DryRun).decode


def read_requests(
    path: str | Path, encoding: str | None = None
) -> Iterator[Request | InvalidInputError]:
    """JSON Lines, a JSON array or a batch's body; `-` is standard input.

    A bad request gives an error in its place. A file that is not text raises one.
    """
    path = Path(path)
    for number, text in json_texts(path, encoding):
        try:
            yield _strictly(text)
        except (msgspec.DecodeError, RecursionError):
            yield from _tolerantly(path, number, text)


def _tolerantly(path: Path, number: int, text: str) -> Iterator[Request | InvalidInputError]:
    try:
        value = decoded(path, number, text)
    except InvalidInputError as error:
        yield error
        return
    if isinstance(value, dict) and list(map(normalise_name, value)) == ["requests"]:
        [value] = value.values()
    for item, request in enumerate(value if isinstance(value, list) else [value], 1):
        try:
            yield msgspec.convert(_tidy(request), _DryRun, strict=False)
        except (ValueError, RecursionError) as error:
            where = f"request {item}" if isinstance(value, list) else f"line {number}"
            yield InvalidInputError(f"{path}: {where}: {str(error).replace('`$.', '`')}")


def _tidy(value: Any, name: str = "") -> Any:
    """Keys in any case or spacing, and keywords in any case, can each mean only one thing."""
    if isinstance(value, list):
        return [_tidy(item) for item in value]
    if isinstance(value, str):
        return value.strip().lower() if name in _KEYWORDS else value.strip()
    if not isinstance(value, dict):
        return value
    fields = {_NAMES.get(normalise_name(given), str(given)): item for given, item in value.items()}
    if len(fields) < len(value):
        raise ValueError("a key is given twice")
    return {name: _tidy(item, name) for name, item in fields.items() if item not in (None, "")}
