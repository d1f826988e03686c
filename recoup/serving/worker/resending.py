"""Decides whether and when a charge with an unknown outcome may be sent again."""

from typing import Literal

from recoup.domain.decisions import Charge
from recoup.domain.times import HOUR, MINUTE, to_micros
from recoup.ledger.session import LedgerSession, TooManyFactsError
from recoup.policy_gate.gate import Permit, evaluate
from recoup.policy_gate.merging import is_unresolved
from recoup.serving.decision_service import DecisionService
from recoup.serving.loading import linked_history, load_context, payment_keys

# A provider must remember an idempotency key for 24 hours. Stripe may forget it after that.
_RESEND_WINDOW = 23 * HOUR
_MIN_BACKOFF = MINUTE
_MAX_BACKOFF = 4 * HOUR


def is_key_still_valid(charge: Charge, at: int) -> bool:
    """Return whether the provider is sure to remember the charge's idempotency key at `at`."""
    return at < to_micros(charge.confirmed_at) + _RESEND_WINDOW


def next_resend_at(charge: Charge, now: int) -> int | None:
    """Return the next resend's time, with exponential backoff, or None if it would be too late."""
    at = now + min(max(now - to_micros(charge.confirmed_at), _MIN_BACKOFF), _MAX_BACKOFF)
    return at if is_key_still_valid(charge, at) else None


def check_resend(
    charge: Charge, service: DecisionService
) -> Literal["settled", "allowed", "refused"]:
    """Ask the gate about a resend as if it were a new charge, since it may be the first to arrive.

    Returns `settled` if the charge needs no resend.
    """
    payment_id = charge.payment_id
    with service.ledger.reading() as connection:
        try:
            session = LedgerSession(
                connection, set(payment_keys(payment_id, None)), service.clock, locking=False
            )
        except TooManyFactsError:
            return "refused"
    gate_input = load_context(
        payment_id, None, linked_history(payment_id, None, session), session, service.policy
    ).gate_input
    attempt = next(
        (one for one in gate_input.attempts if one.decision_id == charge.decision_id), None
    )
    # A provider that gave a reference has the charge, and will report its outcome.
    if attempt is None or attempt.provider_reference or not is_unresolved(attempt, service.policy):
        return "settled"
    as_new_charge = gate_input._replace(
        attempts=[one for one in gate_input.attempts if one is not attempt],
        payment_method_id=charge.payment_method_id,
        amount_due_minor=charge.amount_minor,
        now=session.now,
        proposed_at=session.now,
        manual=attempt.trigger == "manual",
    )
    ruling = evaluate([as_new_charge], service.policy)[0].ruling
    return "allowed" if isinstance(ruling, Permit) else "refused"
