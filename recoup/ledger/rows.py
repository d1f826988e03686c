"""Records as the ledger keeps them."""

import re
from typing import Any

import msgspec

from recoup.domain.decisions import CurrentDecision, Decision
from recoup.domain.records import Attempt, Event, Fact
from recoup.domain.times import to_micros


# What was accepted once must always open, whatever later releases check on the way in.
class _StoredAttempt(Attempt, kw_only=True):
    def __post_init__(self) -> None: ...


class _StoredEvent(Event, kw_only=True):
    def __post_init__(self) -> None: ...


_encode = msgspec.json.Encoder().encode
_decode_attempt = msgspec.json.Decoder(_StoredAttempt).decode
_decode_event = msgspec.json.Decoder(_StoredEvent).decode
read_decision = msgspec.json.Decoder(Decision).decode
read_current = msgspec.json.Decoder(CurrentDecision).decode


def body_of(record: object) -> str:
    return _encode(record).decode()


def read_fact(is_event: bool, body: str) -> Fact:
    return _upgraded(_decode_event(body)) if is_event else _decode_attempt(body)


def _upgraded(event: Event) -> Event:
    """Release 0.1.0 stored a refund's charge and running total only in the event's id."""
    lacks_charge = event.type == "payment_refunded" and event.attempt_id is None
    if lacks_charge and (found := re.fullmatch(r"(.+):refunded:(\d{1,15})", event.event_id)):
        event.attempt_id, event.refunded_total_minor = found[1], int(found[2])
    return event


def fact_row(fact: Fact, body: str, now: int) -> tuple[Any, ...]:
    if isinstance(fact, Attempt):
        method = (fact.payment_method_id, None, fact.fingerprint)
        ids = (fact.attempt_id, fact.provider_reference, fact.decision_id, fact.customer_id, None)
        return (False, fact.payment_id, *method, *ids, to_micros(fact.attempted_at), now, body)
    tokens = (fact.payment_method_id, fact.new_payment_method_id, None)
    processor = fact.processor if fact.type.startswith("processor_") else None
    others = (None, None, None, None, processor)
    return (True, fact.payment_id, *tokens, *others, to_micros(fact.occurred_at), now, body)


def decision_row(decision: Decision, aside: bool) -> tuple[Any, ...]:
    at = to_micros(decision.decided_at)
    return (decision.decision_id, decision.payment_id, aside, at, body_of(decision))


def current_row(s: CurrentDecision) -> tuple[Any, ...]:
    times = (s.retry_at, s.lapses_at, s.overdue_at, s.contact_since)
    return (s.payment_id, s.decision_id, s.other_token, *times, body_of(s))
