"""The gate: for each case, a refusal or a permit that holds the allowed times."""

import logging
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from policy_gate.counters import count_declines
from policy_gate.daily import daily_bars
from policy_gate.fold import answer
from policy_gate.history import NONE, History, Recorder, Reservation
from policy_gate.policy import Policy
from policy_gate.reasons import Reason
from policy_gate.records import Attempt, Event
from policy_gate.rules import RULES, gap_after, hours
from policy_gate.spans import Spans, contains, next_from, without
from policy_gate.standing import QUESTION_FIELDS, STANDING, Standing
from policy_gate.terms import Terms
from policy_gate.times import FOREVER, MINUTE
from policy_gate.vocabulary import BUCKETS, Bucket

logger = logging.getLogger(__name__)
_UNANSWERED = (0,) * (len(Standing._fields) - len(QUESTION_FIELDS))


class Case(NamedTuple):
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

    spans: Spans
    standing: Standing
    terms: Terms
    history: History

    @property
    def earliest(self) -> int:
        return self.spans[0][0]

    @property
    def latest(self) -> int:
        return self.spans[-1][1]

    @property
    def bucket(self) -> Bucket | None:
        """Of the last decline on this payment method; None if it is new or has been updated."""
        return None if self.standing.bucket == NONE else BUCKETS[self.standing.bucket]

    @property
    def retries_left(self) -> int:
        """This retry included, if every one fails softly."""
        s, terms = self.standing, self.terms
        left = min(terms.schedule.max_retries - s.retries, terms.ceiling.max_attempts - s.attempts)
        return int(min(left, terms.rail_retries + 1 - s.presented) if terms.rail else left)

    def gap_after(self, step: int) -> int:
        """The least wait between planned retry `step` (0 is this one) and the next."""
        gap, rail = int(gap_after(self.standing.declines + step + 1, self.terms)), self.terms.rail
        if rail is None:
            return gap
        settling = rail.wait_hours + 24 * rail.settles_in_days / 2
        return max(gap, hours(max(settling, rail.gap_hours, 24 * rail.one_a_date)))

    def allows(self, at: int) -> bool:
        return contains(self.spans, at)

    def nearest(self, at: int) -> int:
        """`at` if it is allowed, else the next allowed time, else the last."""
        later = next_from(self.spans, at)
        return self.latest if later is None else later


class Verdict(NamedTuple):
    """`allowed` is every time that the rules leave, whatever was proposed."""

    ruling: Permit | Refusal
    allowed: Spans
    standing: Standing
    terms: Terms
    history: History
    payment_method_id: str | None


def judge(cases: Sequence[Case], policy: Policy) -> list[Verdict]:
    if not cases:
        return []
    recorder, questions, tokens = Recorder(policy), [], []
    for case in cases:
        recorder.begin()
        questions.append(_record(case, recorder))
        tokens.append({number: token for token, number in recorder.tokens.items()})
    history = recorder.history()
    standings = np.array(questions, STANDING)
    standings["seen"] = len(history.facts)
    counted_before = answer(history, standings)
    kinds = zip(standings["profile"].tolist(), standings["bucket"].tolist(), cases, strict=True)
    terms = [history.terms(policy, p, bucket, policy.era(case.now)) for p, bucket, case in kinds]
    count_declines(history.facts, counted_before, standings, terms, np.arange(len(cases)))
    verdicts = []
    for case, row, own_terms, names in zip(cases, standings.tolist(), terms, tokens, strict=True):
        s = Standing._make(row)
        ruling, allowed = _rule_on(case, s, own_terms, history)
        token = names.get(s.token)
        verdicts.append(Verdict(ruling, allowed, s, own_terms, history, token))  # type: ignore[arg-type]
    return verdicts


def _record(case: Case, recorder: Recorder) -> tuple[int, ...]:
    recorder.add_attempts(case.attempts)
    recorder.add_events(case.events)
    recorder.add_reservations(case.reservations)
    # A payment with no attempts still needs a card to ask about: an empty one of its own.
    tried = any(attempt.payment_id == case.payment_id for attempt in case.attempts)
    token = case.payment_method_id or (None if tried else "")
    return (
        case.now,
        FOREVER,
        0,
        recorder.payments[case.payment_id],
        NONE if token is None else recorder.tokens[token],
        NONE,
        NONE if case.amount_due_minor is None else case.amount_due_minor,
        FOREVER if case.dunning_ends_at is None else case.dunning_ends_at,
        case.manual,
        *_UNANSWERED,
    )


def _rule_on(
    case: Case, s: Standing, terms: Terms, history: History
) -> tuple[Permit | Refusal, Spans]:
    try:
        spans, refusal = _allowed_times(s, terms, case.proposed_at)
    except Exception:
        logger.exception("a rule failed, so the retry is refused")
        spans, refusal = [], Refusal("hold", Reason.RULE_FAILED, "gate.rule_failed")
    if case.incomplete:
        spans, refusal = [], Refusal("hold", Reason.HISTORY_TOO_LONG, "ledger.max_linked_facts")
    if refusal is None:
        proposed = case.proposed_at
        choices = _with_margin(spans, terms) if proposed is None else [(proposed, proposed)]
        return Permit(choices, s, terms, history), spans
    if refusal.action == "hold":
        refusal = refusal._replace(ask_again_at=_when_to_ask(case, refusal, s, terms, spans))
    return refusal, spans


def _allowed_times(s: Standing, terms: Terms, proposed: int | None) -> tuple[Spans, Refusal | None]:
    """Take away what each rule bars, and name the rule that takes the last or proposed time."""
    spans, refusal = [(s.now, FOREVER - 1)], None
    if proposed is not None and proposed < s.now:
        refusal = Refusal("hold", Reason.TIME_PASSED, "request.proposed_at")
    for rule in RULES:
        start, end = rule.bar(s, terms)
        if end <= s.now or start >= spans[-1][1]:
            continue
        if not (spans := without(spans, [(start, end)])):
            return spans, Refusal(rule.action, rule.reason, rule.name(terms))
        if proposed is not None and not refusal and start < proposed < end:
            refusal = Refusal("hold", rule.reason, rule.name(terms))
    for daily in daily_bars(terms, spans[0][0], spans[-1][1], s.manual, exact=proposed is None):
        if not (spans := without(spans, daily.bars)):
            return spans, Refusal("stop", daily.reason, daily.rule_id)
        if proposed is not None and not refusal and not contains(spans, proposed):
            refusal = Refusal("hold", daily.reason, daily.rule_id)
    return spans, refusal


def _with_margin(spans: Spans, terms: Terms) -> Spans:
    margin = round(terms.schedule.margin_minutes * MINUTE)
    return [(low, max(low, (high - margin) // MINUTE * MINUTE)) for low, high in spans]


def _when_to_ask(case: Case, refusal: Refusal, s: Standing, terms: Terms, spans: Spans) -> int:
    if spans and case.proposed_at is not None:
        return next_from(spans, case.proposed_at) or spans[0][0]
    waits_for_provider = refusal.reason is Reason.PROVIDER_WILL_RETRY
    since: int = max(s.now, s.provider_retry_at) if waits_for_provider else s.now
    return since + hours(terms.execution.ask_again_hours)
