"""The gate: for each case, a refusal or a permit that holds the allowed times."""

import logging
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from recoup.domain.records import Attempt, Event
from recoup.domain.times import FOREVER, MINUTE, hours
from recoup.policy_gate.counters import count_declines
from recoup.policy_gate.daily_rules import daily_blocks
from recoup.policy_gate.history import NONE, History, HistoryBuilder, Reservation
from recoup.policy_gate.intervals import Intervals, contains, next_from, without
from recoup.policy_gate.payment_state import PAYMENT_STATE, QUESTION_FIELDS, PaymentState
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_schema import EffectivePolicy
from recoup.policy_gate.reasons import Reason
from recoup.policy_gate.rules import RULES, gap_after
from recoup.policy_gate.state_builder import compute_states
from recoup.policy_gate.vocabulary import BUCKETS, Bucket

logger = logging.getLogger(__name__)
_UNANSWERED = (0,) * (len(PaymentState._fields) - len(QUESTION_FIELDS))


class GateInput(NamedTuple):
    """One question, and all that is known of its payment, payment method and customer.

    `attempts` holds each attempt once. Times are microseconds.
    """

    payment_id: str
    now: int
    attempts: Sequence[Attempt] = ()
    events: Sequence[Event] = ()
    reservations: Sequence[Reservation] = ()
    payment_method_id: str | None = None
    amount_due_minor: int | None = None
    dunning_ends_at: int | None = None
    proposed_at: int | None = None
    manual: bool = False
    incomplete: bool = False


class Refusal(NamedTuple):
    action: Literal["stop", "hold"]
    reason: Reason
    rule_id: str
    ask_again_at: int | None = None


class Permit(NamedTuple):
    """Leave to retry. A timing gets this and nothing else, so it cannot choose a forbidden time."""

    intervals: Intervals
    state: PaymentState
    effective: EffectivePolicy
    history: History

    @property
    def earliest(self) -> int:
        return self.intervals[0][0]

    @property
    def latest(self) -> int:
        return self.intervals[-1][1]

    @property
    def bucket(self) -> Bucket | None:
        """Of the last decline on this payment method; None if it is new or has been updated."""
        return None if self.state.bucket == NONE else BUCKETS[self.state.bucket]

    @property
    def retries_left(self) -> int:
        """This retry included, if every one fails softly."""
        s, effective = self.state, self.effective
        left = min(
            effective.schedule.max_retries - s.retries, effective.ceiling.max_attempts - s.attempts
        )
        return int(min(left, effective.rail_retries + 1 - s.presented) if effective.rail else left)

    def gap_after(self, step: int) -> int:
        """The least wait between planned retry `step` (0 is this one) and the next."""
        gap, rail = (
            int(gap_after(self.state.declines + step + 1, self.effective)),
            self.effective.rail,
        )
        if rail is None:
            return gap
        settling = rail.wait_hours + 24 * rail.settles_in_days / 2
        return max(gap, hours(max(settling, rail.gap_hours, 24 * rail.one_a_date)))

    def allows(self, at: int) -> bool:
        return contains(self.intervals, at)

    def nearest(self, at: int) -> int:
        """`at` if it is allowed, else the next allowed time, else the last."""
        later = next_from(self.intervals, at)
        return self.latest if later is None else later


class GateResult(NamedTuple):
    """`allowed` is every time that the rules leave, whatever was proposed."""

    ruling: Permit | Refusal
    allowed: Intervals
    state: PaymentState
    effective: EffectivePolicy
    history: History
    payment_method_id: str | None


def evaluate(gate_inputs: Sequence[GateInput], policy: Policy) -> list[GateResult]:
    if not gate_inputs:
        return []
    recorder, questions, tokens = HistoryBuilder(policy), [], []
    for gate_input in gate_inputs:
        recorder.begin()
        questions.append(_record(gate_input, recorder))
        tokens.append({number: token for token, number in recorder.tokens.items()})
    history = recorder.history()
    states = np.array(questions, PAYMENT_STATE)
    states["seen"] = len(history.facts)
    counted_before = compute_states(history, states)
    kinds = zip(states["profile"].tolist(), states["bucket"].tolist(), gate_inputs, strict=True)
    effective = [
        history.effective(policy, p, bucket, policy.era(gate_input.now))
        for p, bucket, gate_input in kinds
    ]
    count_declines(history.facts, counted_before, states, effective, np.arange(len(gate_inputs)))
    results = []
    for gate_input, row, own_effective, names in zip(
        gate_inputs, states.tolist(), effective, tokens, strict=True
    ):
        s = PaymentState._make(row)
        ruling, allowed = _rule_on(gate_input, s, own_effective, history)
        token = names.get(s.token)
        results.append(GateResult(ruling, allowed, s, own_effective, history, token))  # type: ignore[arg-type]
    return results


def _record(gate_input: GateInput, recorder: HistoryBuilder) -> tuple[int, ...]:
    recorder.add_attempts(gate_input.attempts)
    recorder.add_events(gate_input.events)
    recorder.add_reservations(gate_input.reservations)
    # A payment with no attempts still needs a card to ask about: an empty one of its own.
    tried = any(attempt.payment_id == gate_input.payment_id for attempt in gate_input.attempts)
    token = gate_input.payment_method_id or (None if tried else "")
    return (
        gate_input.now,
        FOREVER,
        0,
        recorder.payments[gate_input.payment_id],
        NONE if token is None else recorder.tokens[token],
        NONE,
        NONE if gate_input.amount_due_minor is None else gate_input.amount_due_minor,
        FOREVER if gate_input.dunning_ends_at is None else gate_input.dunning_ends_at,
        gate_input.manual,
        *_UNANSWERED,
    )


def _rule_on(
    gate_input: GateInput, s: PaymentState, effective: EffectivePolicy, history: History
) -> tuple[Permit | Refusal, Intervals]:
    try:
        intervals, refusal = _allowed_times(s, effective, gate_input.proposed_at)
    except Exception:
        logger.exception("a rule failed, so the retry is refused")
        intervals, refusal = [], Refusal("hold", Reason.RULE_FAILED, "gate.rule_failed")
    if gate_input.incomplete:
        intervals, refusal = [], Refusal("hold", Reason.HISTORY_TOO_LONG, "ledger.max_linked_facts")
    if refusal is None:
        proposed = gate_input.proposed_at
        choices = _with_margin(intervals, effective) if proposed is None else [(proposed, proposed)]
        return Permit(choices, s, effective, history), intervals
    if refusal.action == "hold":
        refusal = refusal._replace(
            ask_again_at=_when_to_ask(gate_input, refusal, s, effective, intervals)
        )
    return refusal, intervals


def _allowed_times(
    s: PaymentState, effective: EffectivePolicy, proposed: int | None
) -> tuple[Intervals, Refusal | None]:
    """Take away what each rule bars, and name the rule that takes the last or proposed time."""
    intervals, refusal = [(s.now, FOREVER - 1)], None
    if proposed is not None and proposed < s.now:
        refusal = Refusal("hold", Reason.TIME_PASSED, "request.proposed_at")
    for rule in RULES:
        start, end = rule.blocked(s, effective)
        if end <= s.now or start >= intervals[-1][1]:
            continue
        if not (intervals := without(intervals, [(start, end)])):
            return intervals, Refusal(rule.action, rule.reason, rule.name(effective))
        if proposed is not None and not refusal and start < proposed < end:
            refusal = Refusal("hold", rule.reason, rule.name(effective))
    for daily in daily_blocks(
        effective, intervals[0][0], intervals[-1][1], s.manual, exact=proposed is None
    ):
        if not (intervals := without(intervals, daily.blocked)):
            return intervals, Refusal("stop", daily.reason, daily.rule_id)
        if proposed is not None and not refusal and not contains(intervals, proposed):
            refusal = Refusal("hold", daily.reason, daily.rule_id)
    return intervals, refusal


def _with_margin(intervals: Intervals, effective: EffectivePolicy) -> Intervals:
    margin = round(effective.schedule.margin_minutes * MINUTE)
    return [(low, max(low, (high - margin) // MINUTE * MINUTE)) for low, high in intervals]


def _when_to_ask(
    gate_input: GateInput,
    refusal: Refusal,
    s: PaymentState,
    effective: EffectivePolicy,
    intervals: Intervals,
) -> int:
    if intervals and gate_input.proposed_at is not None:
        return next_from(intervals, gate_input.proposed_at) or intervals[0][0]
    waits_for_provider = refusal.reason is Reason.PROVIDER_WILL_RETRY
    since: int = max(s.now, s.provider_retry_at) if waits_for_provider else s.now
    return since + hours(effective.execution.ask_again_hours)
