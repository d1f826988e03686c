"""Turns a request, or the need to look at a payment again, into a case for the gate."""

import hashlib
import secrets

from msgspec.structs import replace

from recoup.domain.decisions import CurrentDecision, Decision, Instructions, Request
from recoup.domain.records import Attempt, Fact
from recoup.domain.times import CLOCK_SKEW, to_micros
from recoup.ledger.rows import body_of
from recoup.ledger.session import Key, LedgerSession, LinkedHistory, links
from recoup.policy_gate.gate import GateInput, GateResult
from recoup.policy_gate.history import Reservation
from recoup.policy_gate.policy import Policy
from recoup.scheduling.context import DecisionContext
from recoup.serving.admission import merge_facts, time_of


def payment_keys(payment_id: str, request: Request | Decision | None) -> list[Key]:
    keys = [("payment_id", payment_id)]
    if request and request.payment_method_id:
        keys.append(("token", request.payment_method_id))
    return keys


def linked_history(
    payment_id: str, request: Request | None, session: LedgerSession
) -> LinkedHistory:
    """A dry run's facts are in no book, so they join only its own file."""
    keys = payment_keys(payment_id, request)
    if request is None or not request.dry_run:
        return session.linked(keys)
    sent: list[Fact] = [*request.attempts, *request.events]
    linked = session.linked(keys + [key for fact in sent for key in links(fact)])
    return linked._replace(facts=linked.facts | {body_of(fact): fact for fact in sent})


def load_context(
    payment_id: str,
    request: Request | None,
    linked: LinkedHistory,
    session: LedgerSession,
    policy: Policy,
) -> DecisionContext:
    as_of = request.as_of if request else None
    now = to_micros(as_of) if as_of else session.now
    facts = [*_with_customers(payment_id, linked, session).values(), *session.processor_events]
    if as_of:
        facts = [fact for fact in facts if time_of(fact) <= now + CLOCK_SKEW]
    attempts, events = merge_facts(facts, policy)
    current = session.current_decisions.get(payment_id)
    count = sum(attempt.payment_id == payment_id for attempt in attempts)
    instructions = _instructions(request, current, count, now)
    proposed = instructions.proposed_at
    if proposed is None and instructions.actor:
        proposed = now
    elif proposed is not None and not as_of and now - CLOCK_SKEW <= proposed < now:
        # The caller's "now" is a moment behind ours by the time it arrives.
        now = proposed
    gate_input = GateInput(
        payment_id,
        now,
        attempts,
        events,
        _reservations(payment_id, linked, now),
        instructions.payment_method_id,
        instructions.amount_due_minor,
        _dunning_end(request, current, now),
        proposed,
        manual=instructions.actor is not None,
        incomplete=not session.complete,
    )
    return DecisionContext(gate_input, _new_id(gate_input, request), request, instructions, current)


def without_proposal(context: DecisionContext) -> DecisionContext:
    """Only a request proposes a time: a remembered proposal just keeps its own retry alive."""
    instructions = replace(context.instructions, proposed_at=None, actor=None, override_reason=None)
    return context._replace(
        gate_input=context.gate_input._replace(proposed_at=None, manual=False),
        instructions=instructions,
    )


def basis_digest(context: DecisionContext, result: GateResult, policy: Policy) -> str:
    """A digest of what a decision rests on, apart from the clock and the card's other payments."""
    s = result.state
    history = (s.last_at, s.attempts, s.retries, s.declines, s.bucket, s.just_updated)
    charge = (result.payment_method_id, s.amount_due, s.dunning_ends_at)
    asked_for = (context.instructions.proposed_at, context.instructions.actor)
    words = repr((policy.digest, history, charge, asked_for))
    return hashlib.blake2b(words.encode(), digest_size=8).hexdigest()


def _with_customers(
    payment_id: str, linked: LinkedHistory, session: LedgerSession
) -> dict[str, Fact]:
    customers = {
        f.customer_id
        for f in linked.facts.values()
        if isinstance(f, Attempt) and f.payment_id == payment_id
    }
    return session.with_keys(("customer_id", one) for one in customers if one) | linked.facts


def _dunning_end(request: Request | None, current: CurrentDecision | None, now: int) -> int | None:
    """It can be moved until it has passed."""
    known = current.dunning_ends_at if current else None
    if request is None or request.dunning_ends_at is None or (known is not None and known < now):
        return known
    return to_micros(request.dunning_ends_at)


def _reservations(payment_id: str, linked: LinkedHistory, now: int) -> list[Reservation]:
    return [
        Reservation(current.payment_id, current.token, current.retry_at)
        for current in linked.current_decisions
        if current.payment_id != payment_id
        and current.retry_at
        and current.token
        and now < (current.lapses_at or 0)
    ]


def _instructions(
    request: Request | None, current: CurrentDecision | None, attempts: int, now: int
) -> Instructions:
    """What the request leaves out stays as last told, until the payment's next attempt."""
    kept = current.instructions if current and current.attempts == attempts else Instructions()
    if request is None:
        return kept
    manual = request.trigger == "manual"
    if request.proposed_at or manual:
        proposed = request.proposed_at and to_micros(request.proposed_at)
        actor, why = (request.actor, request.override_reason) if manual else (None, None)
        kept = replace(kept, proposed_at=proposed, actor=actor, override_reason=why)
    due = kept.amount_due_minor if request.amount_due_minor is None else request.amount_due_minor
    token = request.payment_method_id or kept.payment_method_id
    return replace(kept, payment_method_id=token, amount_due_minor=due)


def _new_id(gate_input: GateInput, request: Request | None) -> str:
    """Ids rise with time, which keeps their index compact. A dry run's is the same each time."""
    if request and request.dry_run:
        words = f"{gate_input.payment_id} {gate_input.now}".encode()
        return f"dry_x{hashlib.blake2b(words, digest_size=14).hexdigest()}"
    # The letter keeps the digits from ever passing for a card number.
    return f"dec_{gate_input.now // 1000:011x}x{secrets.token_hex(8)}"
