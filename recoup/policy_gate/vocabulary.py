"""Decline buckets, and the tables that map a processor's or network's codes to them."""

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


# Arrays store a bucket as its index in BUCKETS.
BUCKETS = tuple(Bucket)
BUCKET_INDEX = {bucket: index for index, bucket in enumerate(BUCKETS)}
# The buckets that allow a retry.
SOFT = frozenset(
    {
        Bucket.FUNDS,
        Bucket.GENERIC,
        Bucket.LIMIT,
        Bucket.ISSUER_UNAVAILABLE,
        Bucket.GATEWAY_ERROR,
        Bucket.COMMUNICATION_ERROR,
    }
)
FIRST_NON_SOFT = len(SOFT)
assert set(BUCKETS[:FIRST_NON_SOFT]) == SOFT, "rules compare an index with FIRST_NON_SOFT"
assert BUCKETS[-1] is Bucket.HARD, "of two classifications, the later bucket wins"


class Vocabulary(Struct, frozen=True, forbid_unknown_fields=True):
    """One table of codes.toml, which describes the fields. Codes are in lower case."""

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
    """The code in lower case, without any description after a colon.

    Adyen, for example, sends `01 : New account information available`.
    """
    return (text or "").partition(":")[0].strip().lower() or None
