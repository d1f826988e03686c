"""Whether a charge with an unknown outcome may be sent again."""

from typing import Literal

from recoup.domain.decisions import Charge
from recoup.ledger.session import LedgerSession, TooManyFactsError
from recoup.policy_gate.gate import Permit, evaluate
from recoup.policy_gate.merging import is_unresolved
from recoup.serving.decision_service import DecisionService
from recoup.serving.loading import linked_history, load_context, payment_keys


def standing_of(
    charge: Charge, service: DecisionService
) -> Literal["settled", "allowed", "barred"]:
    """A repeat may be the first call to arrive, so the gate must allow it as it would a new one."""
    payment_id = charge.payment_id
    with service.ledger.reading() as connection:
        try:
            session = LedgerSession(
                connection, set(payment_keys(payment_id, None)), service.clock, locking=False
            )
        except TooManyFactsError:
            return "barred"
    gate_input = load_context(
        payment_id, None, linked_history(payment_id, None, session), session, service.policy
    ).gate_input
    own = next((one for one in gate_input.attempts if one.decision_id == charge.decision_id), None)
    # With a reference, the provider has the charge, and will report its outcome.
    if own is None or own.provider_reference or not is_unresolved(own, service.policy):
        return "settled"
    without_it = gate_input._replace(
        attempts=[one for one in gate_input.attempts if one is not own],
        payment_method_id=charge.payment_method_id,
        amount_due_minor=charge.amount_minor,
        now=session.now,
        proposed_at=session.now,
        manual=own.trigger == "manual",
    )
    return (
        "allowed"
        if isinstance(evaluate([without_it], service.policy)[0].ruling, Permit)
        else "barred"
    )
