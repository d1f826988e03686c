"""What the ledger remembers of a decision, and whether that decision is still right."""

from recoup.domain.decisions import CurrentDecision, Decision
from recoup.domain.records import Attempt
from recoup.domain.times import days, hours, to_micros
from recoup.policy_gate.gate import GateInput, GateResult, Permit
from recoup.policy_gate.merging import is_unresolved
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_schema import EffectivePolicy
from recoup.scheduling.context import DecisionContext
from recoup.scheduling.routing import route_for
from recoup.serving.loading import basis_digest


def current_of(
    decision: Decision, context: DecisionContext, result: GateResult, policy: Policy
) -> CurrentDecision:
    gate_input, s, token = context.gate_input, result.state, result.payment_method_id
    own = [
        attempt for attempt in gate_input.attempts if attempt.payment_id == gate_input.payment_id
    ]
    contacted = context.current.contact_since if context.current else None
    return CurrentDecision(
        payment_id=gate_input.payment_id,
        decision_id=decision.decision_id,
        action=decision.action,
        rule_id=decision.rule_id,
        basis=basis_digest(context, result, policy),
        attempts=context.attempt_count,
        instructions=context.instructions,
        dunning_ends_at=gate_input.dunning_ends_at,
        token=token,
        other_token=token if token and all(a.payment_method_id != token for a in own) else None,
        processor=decision.route.processor if decision.route else None,
        retry_at=to_micros(decision.retry_at) if decision.retry_at else None,
        lapses_at=to_micros(decision.lapses_at) if decision.lapses_at else None,
        ask_again_at=to_micros(decision.ask_again_at) if decision.ask_again_at else None,
        overdue_at=overdue_at(own, result.effective, policy)
        if s.unresolved or s.may_have_charged
        else None,
        contact_since=(contacted or gate_input.now) if decision.contact_customer else None,
        settled_from=gate_input.now
        if s.paid or s.closed
        else s.first_failed_at + days(result.effective.window_days),
    )


def overdue_at(attempts: list[Attempt], effective: EffectivePolicy, policy: Policy) -> int | None:
    """When a person should look into the oldest unknown outcome."""
    times = [
        to_micros(attempt.attempted_at) for attempt in attempts if is_unresolved(attempt, policy)
    ]
    settling = days(effective.rail.settles_in_days) if effective.rail else 0
    return min(times) + settling + hours(effective.execution.overdue_hours) if times else None


def at_its_time(context: DecisionContext, now: int) -> GateInput | None:
    """The case that asks whether the live retry is still allowed; None if there is none."""
    current = context.current
    if current is None or current.retry_at is None or now >= (current.lapses_at or 0):
        return None
    return context.gate_input._replace(now=now, proposed_at=max(current.retry_at, now))


def same_route(
    gate_input: GateInput, result: GateResult, current: CurrentDecision, policy: Policy
) -> bool:
    if not isinstance(result.ruling, Permit):
        return False
    return (
        route_for(gate_input, result.ruling, result.payment_method_id, policy).processor
        == current.processor
    )


def retry_stands(context: DecisionContext, result: GateResult, policy: Policy) -> bool:
    """`result` is on the case from `at_its_time`."""
    current = context.current
    if current is None or current.basis != basis_digest(context, result, policy):
        return False
    return same_route(context.gate_input, result, current, policy)


def refusal_stands(old: CurrentDecision | None, new: CurrentDecision, now: int) -> bool:
    if old is None or new.action == "retry":
        return False
    same = (old.action, old.rule_id, old.basis, old.overdue_at) == (
        new.action,
        new.rule_id,
        new.basis,
        new.overdue_at,
    )
    return same and (old.ask_again_at is None or now < old.ask_again_at)
