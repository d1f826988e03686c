"""Buckets of declines, and one provider's or network's table of codes."""

from enum import StrEnum

from msgspec import Struct


class Bucket(StrEnum):
    """What a decline means for a retry, from the mildest to the strictest."""

    FUNDS = "funds"
    GENERIC = "generic"
    LIMIT = "limit"
    ISSUER_UNAVAILABLE = "issuer_unavailable"
    GATEWAY_ERROR = "gateway_error"
    COMMUNICATION_ERROR = "communication_error"
    NEEDS_ADVICE = "needs_advice"
    UNRECOGNISED = "unrecognised"
    CUSTOMER_ACTION = "customer_action"
    AUTHENTICATION = "authentication"
    MERCHANT_FIX = "merchant_fix"
    OUTCOME_UNKNOWN = "outcome_unknown"
    HARD = "hard"


# A bucket's number in arrays is its place here, so the soft ones come first.
BUCKETS = tuple(Bucket)
BUCKET_INDEX = {bucket: number for number, bucket in enumerate(BUCKETS)}
SOFT = frozenset(BUCKETS[: BUCKET_INDEX[Bucket.NEEDS_ADVICE]])


class Vocabulary(Struct, frozen=True, forbid_unknown_fields=True):
    """Codes are kept in lower case; codes.toml describes the fields."""

    source: str
    buckets: dict[str, Bucket] = {}
    unlisted: Bucket | None = None
    never_retry: tuple[str, ...] = ()
    no_guidance: tuple[str, ...] = ()
    stops: tuple[str, ...] = ()
    own_blocks: tuple[str, ...] = ()
    wait_hours: dict[str, float] = {}
    responses: dict[str, str] = {}

    def entry(self, code: str | None) -> str | None:
        """The entry that lists `code`: itself, or a range such as `2109-2999`."""
        if code is None or code in self.buckets or code in self.never_retry:
            return code
        for entry in self.buckets:
            low, _, high = entry.partition("-")
            if high and len(code) == len(low) and code.isdigit() and low <= code <= high:
                return entry
        return None

    def bucket(self, code: str | None) -> Bucket | None:
        entry = self.entry(code)
        if entry is None:
            return None
        return Bucket.HARD if entry in self.never_retry else self.buckets[entry]


def plain_code(text: str | None) -> str | None:
    """The code alone: Adyen sends `01 : New account information available`."""
    return (text or "").partition(":")[0].strip().lower() or None
