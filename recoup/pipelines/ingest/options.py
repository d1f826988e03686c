"""Where a log is, and what a user can say about it that its files do not."""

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
    """`day_first` and `decimal_comma` are needed only where the values leave it open."""

    events: str | Path | None = None
    mapping: str | Path | None = None
    timezone: str | None = None
    day_first: bool | None = None
    decimal_comma: bool | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.timezone and not known_zone(self.timezone):
            raise InvalidInputError(f"{self.timezone!r} is not an IANA zone such as Europe/Berlin")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise InvalidInputError(
                f"{self.encoding!r} is not an encoding such as cp1252"
            ) from None
