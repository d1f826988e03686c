"""The last check before money moves."""

from msgspec.structs import replace

from recoup.domain.decisions import Confirmation, Decision
from recoup.domain.records import Attempt
from recoup.domain.times import to_datetime
from recoup.policy_gate.gate import GateResult, Refusal, evaluate
from recoup.policy_gate.merging import is_unresolved
from recoup.policy_gate.reasons import REASON_TEXT, Reason
from recoup.scheduling.context import DecisionContext
from recoup.scheduling.routing import last_on_method
from recoup.serving import current_decision
from recoup.serving.loading import linked_history, load_context
from recoup.serving.transaction import DecisionTransaction

_CHARGE = (
    "decision_id",
    "attempt_id",
    "payment_id",
    "payment_method_id",
    "customer_id",
    "amount_minor",
    "currency",
)
_REFUSALS = {
    "not_a_retry": "The decision is not a retry.",
    "already_attempted": "The retry has been made, and its outcome is known.",
    "superseded": "A newer decision has replaced this one.",
    "not_due": "The retry is not due yet.",
    "lapsed": "The retry was not confirmed in time.",
}


def confirm(decision: Decision, transaction: DecisionTransaction) -> Confirmation:
    session, payment_id = transaction.session, decision.payment_id
    context = load_context(
        payment_id, None, linked_history(payment_id, None, session), session, transaction.policy
    )
    if decision.retry_at is None:
        return _refused(decision, "not_a_retry")
    if made := _attempt_for(decision, context):
        return _again(decision, made, context, transaction)
    reason = _why_not(decision, context, transaction)
    if reason is None:
        return _allowed(decision, _record_pending(decision, context, transaction))
    current = transaction.decisions(transaction.review([payment_id]))[0]
    return _refused(
        decision, reason, None if current.decision_id == decision.decision_id else current
    )


def _attempt_for(decision: Decision, context: DecisionContext) -> Attempt | None:
    ours = (
        a
        for a in context.gate_input.attempts
        if a.decision_id == decision.decision_id or a.attempt_id == decision.attempt_id
    )
    return next(ours, None)


def _again(
    decision: Decision, made: Attempt, context: DecisionContext, transaction: DecisionTransaction
) -> Confirmation:
    """The first answer may have been lost, so the same key is given until the outcome is known."""
    if not is_unresolved(made, transaction.policy):
        return _refused(decision, "already_attempted")
    state = _verdict_now(context, transaction).state
    if state.paid or state.closed:
        return _refused(decision, Reason.PAID if state.paid else Reason.CLOSED)
    return replace(_allowed(decision, made), repeat=True)


def _why_not(
    decision: Decision, context: DecisionContext, transaction: DecisionTransaction
) -> str | None:
    current, now = context.current, transaction.session.now
    if current is None or current.decision_id != decision.decision_id or current.retry_at is None:
        return "superseded"
    if now < current.retry_at:
        return "not_due"
    if now >= (current.lapses_at or 0):
        return "lapsed"
    result = _verdict_now(context, transaction)
    if isinstance(result.ruling, Refusal):
        return result.ruling.reason
    same_charge = (current.token, current.attempts) == (
        result.payment_method_id,
        context.attempt_count,
    )
    same_charge &= decision.amount_minor == result.state.amount_due
    return (
        None
        if same_charge
        and current_decision.same_route(context.gate_input, result, current, transaction.policy)
        else "superseded"
    )


def _verdict_now(context: DecisionContext, transaction: DecisionTransaction) -> GateResult:
    now = transaction.session.now
    return evaluate([context.gate_input._replace(now=now, proposed_at=now)], transaction.policy)[0]


def _record_pending(
    decision: Decision, context: DecisionContext, transaction: DecisionTransaction
) -> Attempt:
    """From here the attempt holds the place that the reservation held."""
    pending = _pending_attempt(decision, context, transaction.session.now)
    transaction.session.add([pending])
    effective = _verdict_now(context, transaction).effective
    overdue_at = current_decision.overdue_at([pending], effective, transaction.policy)
    current = transaction.session.current_decisions[decision.payment_id]
    transaction.session.set_current(
        replace(current, retry_at=None, lapses_at=None, overdue_at=overdue_at)
    )
    return pending


def _pending_attempt(decision: Decision, context: DecisionContext, now: int) -> Attempt:
    """It describes the payment method as its last attempt did, for reports that say less."""
    last = last_on_method(context.gate_input, decision.payment_method_id)
    known = last.payment_method_id == decision.payment_method_id
    of_method = ("issuer", "funding", "method", "network", "fingerprint") if known else ()
    of_customer = ("country", "timezone", "billing_period_days")
    fields = {name: getattr(last, name) for name in (*of_method, *of_customer)}
    fields |= {name: getattr(decision, name) for name in _CHARGE}
    return Attempt(
        **fields,
        attempted_at=to_datetime(now),
        status="pending",
        processor=decision.route.processor if decision.route else None,
        merchant_account=decision.route.merchant_account if decision.route else None,
        trigger="manual" if decision.override else "scheduled",
        arm=decision.arm or decision.timing_method,
        propensity=decision.propensity,
    )


def _allowed(decision: Decision, pending: Attempt) -> Confirmation:
    return Confirmation(
        **{name: getattr(decision, name) for name in (*_CHARGE, "idempotency_key", "route")},
        allowed=True,
        reason=Reason.ALLOWED.value,
        explanation="Charge now, with this idempotency key.",
        confirmed_at=pending.attempted_at,
    )


def _refused(decision: Decision, reason: str, current: Decision | None = None) -> Confirmation:
    return Confirmation(
        allowed=False,
        decision_id=decision.decision_id,
        payment_id=decision.payment_id,
        reason=str(reason),
        explanation=_REFUSALS.get(reason) or REASON_TEXT[Reason(reason)][0],
        current=current,
    )
