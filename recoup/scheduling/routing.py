"""Which processor a retry goes to. It is the last one used, unless the policy pairs it."""

from collections.abc import Sequence

from recoup.domain.decisions import Route
from recoup.domain.records import Attempt, Event
from recoup.domain.times import to_datetime
from recoup.policy_gate.gate import GateInput, Permit
from recoup.policy_gate.merging import profile_of
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.segments import RoutePair


def route_for(gate_input: GateInput, permit: Permit, token: str | None, policy: Policy) -> Route:
    """There is no permit while an outcome is unknown, so no charge is rerouted until it is."""
    last = last_on_method(gate_input, token)
    same = Route(processor=last.processor, merchant_account=last.merchant_account)
    # A token that has not been tried, or has just been updated, belongs where it is.
    if not policy.routes or permit.bucket is None:
        return same
    down = processors_down(gate_input.events)
    pairs = [pair for pair in policy.routes if _applies(pair, permit, last, down)]
    if not pairs:
        return same
    pair = min(pairs, key=lambda pair: pair.kind != "failover")
    return Route(
        processor=pair.to_processor,
        kind=pair.kind,
        name=pair.name,
        merchant_account=pair.to_merchant_account,
        internal_attempt_id=internal_id(last.attempt_id),
    )


def last_on_method(gate_input: GateInput, token: str | None) -> Attempt:
    """The payment's latest attempt on `token`, else any payment's, else the payment's latest."""
    return max(
        gate_input.attempts,
        key=lambda a: (
            a.payment_method_id == token,
            a.payment_id == gate_input.payment_id,
            a.attempted_at,
            a.attempt_id,
        ),
    )


def internal_id(attempt_id: str) -> str:
    """A reroute's id is the attempt's own, then `~` and a mark of its own."""
    return attempt_id.partition("~")[0]


def processors_down(events: Sequence[Event]) -> set[str | None]:
    news = [event for event in events if event.type in ("processor_down", "processor_up")]
    # At one instant "up" comes last: no charge is moved on doubtful news.
    news.sort(key=lambda event: (event.occurred_at, event.type))
    latest = {event.processor: event.type for event in news}
    return {processor for processor, state in latest.items() if state == "processor_down"}


def _applies(pair: RoutePair, permit: Permit, last: Attempt, down: set[str | None]) -> bool:
    three_ds = None if last.three_ds is None else str(last.three_ds)
    return (
        pair.in_force(to_datetime(permit.state.now).date())
        and pair.matches(profile_of(last), last.merchant_account, three_ds, permit.state.amount_due)
        and (not pair.bucket or permit.bucket in pair.bucket)
        and (pair.kind == "approval" or pair.from_processor in down)
        and pair.to_processor not in down
    )
