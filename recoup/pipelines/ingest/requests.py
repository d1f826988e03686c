"""Reads a file of decision requests, for `recoup score`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from recoup.domain.decisions import Request
from recoup.domain.errors import InvalidInputError
from recoup.domain.records import Attempt, Event
from recoup.pipelines.ingest.text import decode_json, json_texts
from recoup.providers.mapping.layout import normalise_name

_FIELD_NAMES = {
    normalise_name(name): name
    for struct in (Request, Attempt, Event)
    for name in struct.__struct_fields__
}
_ENUM_FIELDS = ("status", "method", "funding", "initiator", "trigger", "type")


class _DryRunRequest(Request, kw_only=True):
    """Requests from a file are never stored, so they may set `as_of` without `dry_run`."""

    dry_run: bool = True


_decode_strictly = msgspec.json.Decoder(_DryRunRequest).decode


def read_requests(
    path: str | Path, encoding: str | None = None
) -> Iterator[Request | InvalidInputError]:
    """Yield the requests in JSON Lines, a JSON array or a batch body. `-` is standard input.

    An invalid request yields an error instead. A file that is not text raises InvalidInputError.
    """
    path = Path(path)
    for number, text in json_texts(path, encoding):
        try:
            yield _decode_strictly(text)
        except (msgspec.DecodeError, RecursionError):
            yield from _decode_leniently(path, number, text)


def _decode_leniently(path: Path, number: int, text: str) -> Iterator[Request | InvalidInputError]:
    try:
        value = decode_json(path, number, text)
    except InvalidInputError as error:
        yield error
        return
    if isinstance(value, dict) and list(map(normalise_name, value)) == ["requests"]:
        [value] = value.values()
    for item, request in enumerate(value if isinstance(value, list) else [value], 1):
        try:
            yield msgspec.convert(_normalise(request), _DryRunRequest, strict=False)
        except (ValueError, RecursionError) as error:
            where = f"request {item}" if isinstance(value, list) else f"line {number}"
            yield InvalidInputError(f"{path}: {where}: {str(error).replace('`$.', '`')}")


def _normalise(value: Any, name: str = "") -> Any:
    """Accept keys in any case or spacing, and enum values in any case. Drop empty values."""
    if isinstance(value, list):
        return [_normalise(item) for item in value]
    if isinstance(value, str):
        return value.strip().lower() if name in _ENUM_FIELDS else value.strip()
    if name == "attributes" or not isinstance(value, dict):
        return value
    fields = {
        _FIELD_NAMES.get(normalise_name(given), str(given)): item for given, item in value.items()
    }
    if len(fields) < len(value):
        raise ValueError("a key is given twice")
    return {name: _normalise(item, name) for name, item in fields.items() if item not in (None, "")}
