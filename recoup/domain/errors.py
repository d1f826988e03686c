"""Faults that the user can mend. Their messages are safe to print and to log."""

from recoup.domain.masking import mask


class RecoupError(Exception):
    """Something the user can put right; the message says what and how."""

    def __init__(self, message: str) -> None:
        super().__init__(mask(message))


class InvalidInputError(RecoupError):
    """A record, file or option that cannot be used as it is."""


class MalformedJsonError(InvalidInputError):
    """A body that is not JSON at all."""


class UnauthorizedError(RecoupError):
    """A missing or wrong API key or webhook signature."""


class ConflictError(InvalidInputError):
    """Two records that claim the same id and disagree on what cannot change."""


class NotFoundError(RecoupError):
    """Nothing is stored under that id."""


class LedgerUnavailableError(RecoupError):
    """Nothing was decided, because nothing could be recorded."""
