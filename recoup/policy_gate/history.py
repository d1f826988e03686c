"""Attempts and events as one array in time order, the form that rules and features read."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import NamedTuple

import numpy as np

from recoup.domain.records import Attempt, Event
from recoup.domain.times import HOUR, to_micros
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled, compiled_helper
from recoup.policy_gate.declines import DeclineClassification
from recoup.policy_gate.merging import profile_of
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_schema import EffectivePolicy
from recoup.policy_gate.segments import PaymentProfile
from recoup.policy_gate.vocabulary import BUCKET_INDEX, BUCKETS, Bucket

NONE = -1
_NO_PROFILE = PaymentProfile("card", None, None, None, "USD", None, None, False, None, None)


class FactKind(IntEnum):
    """Facts of one instant are taken in this order, the one that allows least."""

    UPDATED = 0
    SUCCEEDED = 1
    FAILED = 2
    PENDING = 3
    RESERVED = 4
    PAID = 5
    CLOSED = 6
    DISPUTED = 7
    RETRY_CANCELLED = 8
    RETRY_SCHEDULED = 9


# Ids are numbers from 0, or NONE. `card` joins the tokens that share a fingerprint. `source` is the
# row of the attempt or event that the fact came from. `known_at` is when an outcome became known,
# or the time of a provider's own retry. `bucket` and what follows it repeat the fact's reading.
FACT = np.dtype(
    [
        ("at", "i8"),
        ("known_at", "i8"),
        ("amount", "i8"),
        ("kind", "i1"),
        ("by_customer", "?"),
        ("manual", "?"),
        ("details_changed", "?"),
        ("payment", "i4"),
        ("token", "i4"),
        ("new_token", "i4"),
        ("card", "i4"),
        ("customer", "i4"),
        ("profile", "i4"),
        ("classification", "i4"),
        ("source", "i4"),
        ("described", "?"),
        ("bucket", "i1"),
        ("binding", "?"),
        ("wait_is_binding", "?"),
        ("reached_network", "?"),
        ("may_have_charged", "?"),
        ("wait", "i8"),
    ],
    align=True,
)
READ_FIELDS = (
    "bucket",
    "binding",
    "wait_is_binding",
    "reached_network",
    "may_have_charged",
    "wait",
)
STATUS_KINDS = {
    "succeeded": FactKind.SUCCEEDED,
    "failed": FactKind.FAILED,
    "pending": FactKind.PENDING,
}

_NO_DECLINE: tuple[int, ...] = (NONE, False, False, True, False, 0)
_EVENT_KINDS = {
    "payment_method_updated": FactKind.UPDATED,
    "payment_paid": FactKind.PAID,
    "payment_refunded": FactKind.PAID,
    "payment_closed": FactKind.CLOSED,
    "payment_disputed": FactKind.DISPUTED,
    "provider_retry_cancelled": FactKind.RETRY_CANCELLED,
    "provider_retry_scheduled": FactKind.RETRY_SCHEDULED,
}


class Reservation(NamedTuple):
    """Another payment's planned retry, which holds a place in its card's counters."""

    payment_id: str
    payment_method_id: str
    at: int


@dataclass(frozen=True)
class History:
    """`facts` index `profiles` and `classifications`; `cards` gives each token's card."""

    facts: Array
    profiles: Sequence[PaymentProfile]
    classifications: Sequence[DeclineClassification]
    cards: Array
    payments: int

    def effective(self, policy: Policy, profile: int, bucket: int, era: int) -> EffectivePolicy:
        described = _NO_PROFILE if profile == NONE else self.profiles[profile]
        return policy.effective(described, None if bucket == NONE else BUCKETS[bucket], era)


def numbering(numbers: "count[int]") -> defaultdict[object, int]:
    """Gives each new key the next number."""
    return defaultdict(numbers.__next__)


class HistoryBuilder:
    """Builds one history from the records of many requests, which never see each other's."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._rows: list[tuple[int, ...]] = []
        self._links: list[tuple[int, int]] = []
        self._profiles: dict[PaymentProfile, int] = {}
        self._classifications: dict[DeclineClassification, int] = {}
        self._payment_numbers, self._token_numbers = count(), count()
        self._customer_numbers = count()
        self.begin()

    def begin(self) -> None:
        """Start the next request."""
        self.payments = numbering(self._payment_numbers)
        self.tokens = numbering(self._token_numbers)
        self._customers = numbering(self._customer_numbers)

    def add_attempts(self, attempts: Sequence[Attempt]) -> None:
        owners = {a.payment_id: a.customer_id for a in attempts if a.customer_id}
        for source, attempt in enumerate(attempts):
            self._add_attempt(attempt, source, owners.get(attempt.payment_id))

    def add_events(self, events: Sequence[Event]) -> None:
        self._rows += event_rows(events, self.payments, self.tokens)

    def add_reservations(self, reservations: Iterable[Reservation]) -> None:
        self._rows += [
            _bare_row(FactKind.RESERVED, at, at, NONE, self.tokens[token], NONE, NONE)
            for _, token, at in reservations
        ]

    def history(self) -> History:
        links = np.array(self._links, np.int32).reshape(-1, 2)
        facts, cards = (
            np.array(self._rows, FACT),
            connected_components(next(self._token_numbers), links),
        )
        facts = facts.take(order_of(facts["at"], ranks(facts)))
        facts["card"] = np.where(facts["token"] == NONE, NONE, cards[facts["token"]])
        payments = next(self._payment_numbers)
        return History(facts, list(self._profiles), list(self._classifications), cards, payments)

    def _add_attempt(self, attempt: Attempt, source: int, owner: str | None) -> None:
        at, profile = to_micros(attempt.attempted_at), profile_of(attempt)
        token = self.tokens[attempt.payment_method_id]
        if attempt.fingerprint:
            self._links.append((token, self.tokens["fingerprint", attempt.fingerprint]))
        classification_index, read = NONE, _NO_DECLINE
        if attempt.status == "failed":
            codes = (attempt.decline_code, attempt.response_code, attempt.advice_code)
            classification = self._policy.classification(profile, codes, self._policy.era(at))
            classification_index = self._classifications.setdefault(
                classification, len(self._classifications)
            )
            read = read_fields(classification)
        self._rows.append(
            (
                at,
                max(at, to_micros(attempt.resolved_at)) if attempt.resolved_at else at,
                attempt.amount_minor,
                STATUS_KINDS[attempt.status],
                attempt.initiator == "customer",
                attempt.trigger == "manual",
                attempt.details_changed,
                self.payments[attempt.payment_id],
                token,
                NONE,
                NONE,
                self._customers[owner or token],
                self._profiles.setdefault(profile, len(self._profiles)),
                classification_index,
                source,
                is_described(profile),
                *read,
            )
        )


def read_fields(classification: DeclineClassification | None) -> tuple[int, ...]:
    """The values of READ_FIELDS."""
    if classification is None:
        return _NO_DECLINE
    wait = round(classification.wait_hours * HOUR)
    flags = classification.binding, classification.wait_is_binding, classification.reached_network
    return BUCKET_INDEX[classification.bucket], *flags, classification.may_have_charged, wait


def is_described(profile: PaymentProfile) -> bool:
    """A sparse report must not take a card out from under its network's rules."""
    return profile.network is not None or profile.method != "card"


def event_rows(
    events: Sequence[Event], payments: dict[object, int], tokens: dict[object, int]
) -> list[tuple[int, ...]]:
    """Facts for the events that rules read. Returns and resolutions change their attempt."""
    rows = []
    for source, event in enumerate(events):
        kind = _EVENT_KINDS.get(event.type)
        if kind is None or (kind is FactKind.UPDATED and not event.verified):
            continue
        at = to_micros(event.occurred_at)
        due = to_micros(event.retry_at) if event.retry_at else at
        if kind is FactKind.UPDATED:
            token = tokens[event.payment_method_id]
            new = tokens[event.new_payment_method_id or event.payment_method_id]
            rows.append(_bare_row(kind, at, at, NONE, token, new, source))
        else:
            rows.append(_bare_row(kind, at, due, payments[event.payment_id], NONE, NONE, source))
    return rows


def _bare_row(
    kind: FactKind, at: int, known_at: int, payment: int, token: int, new_token: int, source: int
) -> tuple[int, ...]:
    bucket = BUCKET_INDEX[Bucket.HARD] if kind is FactKind.DISPUTED else NONE
    ids = (payment, token, new_token, NONE, NONE, NONE, NONE, source)
    return (at, known_at, 0, kind, False, False, False, *ids, False, bucket, *_NO_DECLINE[1:])


def ranks(facts: Array) -> Array:
    """Below 256, and higher for the stricter of two facts."""
    return facts["kind"].astype(np.int16) * 16 + facts["bucket"] + 1  # type: ignore[no-any-return]


def order_of(times: Array, ranked: Array) -> Array:
    """By time, with the strictest of an instant last."""
    return np.argsort(times * 256 + ranked, kind="stable")


def connected_components(tokens: int, links: Array) -> Array:
    """For each number below `tokens`, the lowest that a chain of linked pairs reaches."""
    lowest = np.arange(tokens, dtype=np.int32)
    if len(links):
        _join(lowest, links)
    return lowest


@compiled
def _join(lowest: Array, links: Array) -> None:
    for link in range(len(links)):
        one, other = _root(lowest, links[link, 0]), _root(lowest, links[link, 1])
        lowest[max(one, other)] = min(one, other)
    for token in range(len(lowest)):
        lowest[token] = lowest[lowest[token]]


@compiled_helper
def _root(lowest: Array, token: int) -> int:
    while lowest[token] != token:
        lowest[token] = lowest[lowest[token]]
        token = lowest[token]
    return token
