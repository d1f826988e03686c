"""The arguments of `read_log`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from recoup.domain.errors import InvalidInputError
from recoup.domain.times import known_zone

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | Path | Sequence[str | Path] | pd.DataFrame"


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What a log's files cannot say for themselves.

    events: a file of events, such as card updates and disputes.
    mapping: a TOML file that says which column holds which field.
    timezone: the IANA zone of times that are written without one.
    day_first: whether 3/4/26 is 3 April. Needed only if every date is ambiguous.
    decimal_comma: whether the comma in 1,250 is a decimal mark. Needed only if ambiguous.
    encoding: the encoding of text files, if it is not UTF-8.
    metadata: the keys of a provider's metadata to read as attributes. No others are read.
    """

    events: str | Path | None = None
    mapping: str | Path | None = None
    timezone: str | None = None
    day_first: bool | None = None
    decimal_comma: bool | None = None
    encoding: str | None = None
    metadata: Sequence[str] = ()

    def __post_init__(self) -> None:
        given = [self.metadata] if isinstance(self.metadata, str) else self.metadata
        keys = (key.strip() for text in given for key in text.split(","))
        object.__setattr__(self, "metadata", tuple(filter(None, keys)))
        if self.timezone and not known_zone(self.timezone):
            raise InvalidInputError(f"{self.timezone!r} is not an IANA zone such as Europe/Berlin")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise InvalidInputError(
                f"{self.encoding!r} is not an encoding such as cp1252"
            ) from None
