"""What facts must pass before they are stored, and what is noticed about them."""

from collections.abc import Sequence

from recoup.domain.errors import InvalidInputError
from recoup.domain.records import Attempt, Event, Fact
from recoup.domain.times import CLOCK_SKEW, to_datetime, to_micros
from recoup.ledger.erasure import is_erased
from recoup.ledger.lookups import record_incident
from recoup.ledger.session import LedgerSession
from recoup.policy_gate.merging import (
    distinct_events,
    group_by_attempt,
    identities,
    merge_reports,
    refuse_conflict,
)
from recoup.policy_gate.policy import Policy


def time_of(fact: Fact) -> int:
    return to_micros(fact.attempted_at if isinstance(fact, Attempt) else fact.occurred_at)


def refuse_future(attempts: Sequence[Attempt], events: Sequence[Event], now: int) -> None:
    latest = to_datetime(now + CLOCK_SKEW)
    for attempt in attempts:
        if attempt.attempted_at > latest:
            raise _ahead("attempted_at", attempt.attempt_id)
        if attempt.resolved_at and attempt.resolved_at > latest:
            raise _ahead("resolved_at", attempt.attempt_id)
    for event in events:
        if event.occurred_at > latest:
            raise _ahead("occurred_at", event.event_id)


def admissible(attempts: Sequence[Attempt], session: LedgerSession) -> Sequence[Attempt]:
    """Refuses a conflict, and leaves out a report that would undo a customer's erasure."""
    keys = [key for attempt in attempts for key in identities(attempt)]
    stored = [fact for fact in session.with_keys(keys).values() if isinstance(fact, Attempt)]
    erased = {key for one in stored if is_erased(one) for key in identities(one)}
    if erased:
        attempts = [attempt for attempt in attempts if erased.isdisjoint(identities(attempt))]
    if stored or len(set(keys)) < len(keys):
        for group in group_by_attempt([*stored, *attempts]):
            refuse_conflict(group)
    return attempts


def merge_facts(facts: Sequence[Fact], policy: Policy) -> tuple[list[Attempt], list[Event]]:
    """Each attempt once and each event once, the same whatever order they came in."""
    reports = [fact for fact in facts if isinstance(fact, Attempt)]
    events = distinct_events([fact for fact in facts if isinstance(fact, Event)])
    return merge_reports(reports, events, policy), events


def note_duplicate_charges(session: LedgerSession, policy: Policy) -> None:
    for payment_id in {
        fact.payment_id
        for fact in session.new_facts
        if fact.status == "succeeded" and fact.payment_id
    }:
        facts = list(session.with_keys([("payment_id", payment_id)]).values())
        if sum(fact.status == "succeeded" for fact in facts) < 2:
            continue
        attempts, _ = merge_facts(facts, policy)
        charged = [attempt for attempt in attempts if attempt.status == "succeeded"]
        billed = max((attempt.amount_minor for attempt in attempts), default=0)
        if sum(attempt.amount_minor for attempt in charged) > billed:
            names = ", ".join(sorted(attempt.attempt_id for attempt in charged))
            record_incident(
                session.connection,
                payment_id,
                "duplicate_charge",
                session.now,
                f"charged by {names}",
            )


def _ahead(field: str, record_id: str) -> InvalidInputError:
    return InvalidInputError(
        f"`{field}` of {record_id} is more than five minutes ahead of the clock"
    )
