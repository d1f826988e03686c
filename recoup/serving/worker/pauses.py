"""Keeps an outage from turning every due retry into a lost or unknown attempt."""

from collections.abc import Sequence

from recoup.domain.times import MINUTE
from recoup.providers.charging import Reply

_FIRST, _LONGEST = MINUTE, 30 * MINUTE
_OUTAGES = ("communication_error", "configuration_error")


class Pause:
    """After calls that all went wrong, a sender rests, and then tries one charge at a time."""

    def __init__(self) -> None:
        self._length, self._until = 0, 0

    def room(self, most: int, now: int) -> int:
        return 0 if now < self._until else 1 if self._length else most

    def note(self, replies: Sequence[Reply], now: int) -> None:
        if not all(map(_is_outage, replies)):
            self._length = 0
        elif replies:
            self._length = min(2 * self._length or _FIRST, _LONGEST)
            self._until = now + self._length


def _is_outage(reply: Reply) -> bool:
    unreached = reply.result == "unsent" and reply.fields.get("decline_code") in _OUTAGES
    return unreached or reply.result == "unknown"
