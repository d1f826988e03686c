"""What the service takes and gives, beside requests and decisions."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from recoup.domain.decisions import Request
from recoup.domain.errors import (
    InvalidInputError,
    MalformedJsonError,
)

T = TypeVar("T")


def validated(value: object, kind: type[T]) -> T:
    """Building a record checks less than reading one does, so even a record is read again."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_plain), type=kind)
    except (msgspec.MsgspecError, TypeError, UnicodeError) as error:
        raise InvalidInputError(str(error)) from None


def request_or_error(value: object, dry_run: bool = False) -> Request | InvalidInputError:
    try:
        if dry_run:
            value = (value if isinstance(value, dict) else validated(value, dict)) | {
                "dry_run": True
            }
        return validated(value, Request)
    except InvalidInputError as error:
        return error


def _plain(value: Any) -> object:
    """Values from pandas and NumPy."""
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("isoformat", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} cannot be part of a request")


def decode_json(body: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise InvalidInputError(str(error)[:500]) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise MalformedJsonError(f"the body is not JSON: {error}") from None
