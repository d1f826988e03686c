"""Replays a log's attempts through the rules, a column at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recoup.domain.times import DAY, FOREVER, NEVER
from recoup.numeric.arrays import Array
from recoup.numeric.grouping import group_rows
from recoup.numeric.jit import compiled
from recoup.policy_gate.counters import count_declines
from recoup.policy_gate.daily_rules import daily_blocks
from recoup.policy_gate.history import NONE, FactKind, History
from recoup.policy_gate.payment_state import PAYMENT_STATE, PaymentState
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_schema import EffectivePolicy
from recoup.policy_gate.reasons import Reason
from recoup.policy_gate.rules import NO_FAILURE, RULES
from recoup.policy_gate.segments import policy_equivalents
from recoup.policy_gate.state_builder import compute_states
from recoup.policy_gate.vocabulary import BUCKET_INDEX, Bucket


class Assessment(NamedTuple):
    """Row `k` of `states` falls under `terms[which[k]]`."""

    states: Array
    effective: list[EffectivePolicy]
    which: Array


class Breach(NamedTuple):
    """The rows of an assessment whose attempt broke one rule."""

    rule_id: str
    reason: Reason
    binding: bool
    rows: Array


def replay(history: History, policy: Policy, indices: Array) -> Assessment:
    """How things stood just before each attempt at `indices`, which must be in order."""
    facts, states = history.facts, np.zeros(len(indices), PAYMENT_STATE)
    asked = facts.take(indices)
    states["now"] = states["known_by"] = asked["at"]
    states["seen"], states["dunning_ends_at"] = indices, FOREVER
    states["payment"], states["token"] = asked["payment"], asked["token"]
    states["manual"], states["amount_due"] = asked["manual"], asked["amount"]
    states["profile"] = np.where(asked["described"], asked["profile"], NONE)
    counted_before = compute_states(history, states)
    np.copyto(states["profile"], asked["profile"], where=states["profile"] == NONE)
    effective, which = effective_policies(
        history, policy, states["profile"], states["bucket"], states["now"]
    )
    count_declines(facts, counted_before, states, effective, which)
    return Assessment(states, effective, which)


def breaches(history: History, assessment: Assessment) -> Iterator[Breach]:
    """Every rule that the replayed attempts broke. A rule may come up once for each terms."""
    order = np.argsort(assessment.which, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(assessment.which))[:-1])
    for effective, rows in zip(assessment.effective, groups, strict=False):
        block = assessment.states.take(rows)
        s = PaymentState(*(np.ascontiguousarray(block[name]) for name in PaymentState._fields))
        # The details that this very attempt brings answer whatever stopped the ones before.
        unchanged = ~history.facts["details_changed"][s.seen]
        s = s._replace(
            block=np.where(unchanged, s.block, NONE),
            block_is_binding=s.block_is_binding & unchanged,
            bucket=np.where(unchanged, s.bucket, NONE),
        )
        for breach in _broken(s, effective):
            if breach.rows.any():
                yield breach._replace(rows=rows[breach.rows])


def _broken(s: PaymentState, effective: EffectivePolicy) -> Iterator[Breach]:
    """Here `rows` is a mask."""
    for rule in RULES:
        if rule is not NO_FAILURE:
            start, end = rule.blocked(s, effective)
            inside = (start < s.now) & (s.now < end)
            yield Breach(rule.name(effective), rule.reason, rule.binds(effective), inside)
    for manual in (False, True):
        asked = (s.manual == manual) & (s.first_failed_at < FOREVER)
        for daily in daily_blocks(effective, s.now.min(), s.now.max(), manual, exact=False):
            starts, ends = np.array(daily.blocked, np.int64).reshape(-1, 2).T
            begun, ended = (
                np.searchsorted(starts, s.now),
                np.searchsorted(np.sort(ends), s.now, "right"),
            )
            yield Breach(daily.rule_id, daily.reason, daily.binding, asked & (begun > ended))


def effective_policies(
    history: History, policy: Policy, profiles: Array, buckets: Array, times: Array
) -> tuple[list[EffectivePolicy], Array]:
    """The distinct terms, and each row's place among them."""
    eras = np.searchsorted(policy.era_starts, times, "right")
    kinds = policy_equivalents(history.profiles)[profiles], buckets, eras
    which, examples = group_rows(kinds)
    numbers: dict[EffectivePolicy, int] = {}
    shared = [
        numbers.setdefault(history.effective(policy, *kind), len(numbers))
        for kind in zip(*(column[examples].tolist() for column in kinds), strict=True)
    ]
    return list(numbers), np.array(shared, np.int64)[which]


_HARD = BUCKET_INDEX[Bucket.HARD]

# `row` is the attempt's in the log, and `after` that of the one it answers to: the decline that
# blocked its card, else its payment's last attempt, else NONE. Fees are US dollars.
BREACH = np.dtype([("row", "i4"), ("rule", "i4"), ("after", "i4"), ("low", "f8"), ("high", "f8")])


class BrokenRule(NamedTuple):
    rule_id: str
    reason: Reason
    binding: bool


class Breaches(NamedTuple):
    """`found` has a BREACH for each attempt and rule that it broke, in the log's order."""

    rules: list[BrokenRule]
    found: Array

    def of(self, wanted: list[bool]) -> Array:
        """The breaches of the rules that are marked."""
        chosen: Array = self.found[np.array(wanted, bool)[self.found["rule"]]]
        return chosen


def merchant_attempts(history: History) -> Array:
    """The places of the merchant's attempts, less those that no rule could forbid."""
    facts = history.facts
    known = np.zeros(history.payments, bool)
    disputed = np.zeros(history.payments, bool)
    disputed[facts["payment"][facts["kind"] == FactKind.DISPUTED]] = True
    wary_until, chosen = np.full(len(history.cards), NEVER), np.zeros(len(facts), bool)
    _choose(facts, known, disputed, wary_until, chosen)
    return np.flatnonzero(chosen)


@compiled
def _choose(facts: Array, known: Array, disputed: Array, wary_until: Array, chosen: Array) -> None:
    """Nothing forbids a scheduled first attempt on a card with no block, wait or recent decline."""
    for index in range(len(facts)):
        fact = facts[index]
        if fact["payment"] == NONE:
            continue
        if fact["kind"] < FactKind.RESERVED:
            card = fact["card"]
            in_doubt = known[fact["payment"]] or fact["manual"] or fact["at"] <= wary_until[card]
            chosen[index] = in_doubt and not fact["by_customer"] and fact["amount"] > 0
            if fact["bucket"] == _HARD or disputed[fact["payment"]]:
                wary_until[card] = FOREVER
            elif fact["kind"] != FactKind.SUCCEEDED:
                wary_until[card] = max(wary_until[card], fact["at"] + max(30 * DAY, fact["wait"]))
        known[fact["payment"]] = True


def breaches_at(history: History, policy: Policy, indices: Array) -> Breaches:
    if not len(indices):
        return Breaches([], np.empty(0, BREACH))
    assessment, facts = replay(history, policy, indices), history.facts
    fees = np.array(
        [t.network.fee_usd if t.network else (0, 0) for t in assessment.effective], float
    )
    numbers: dict[BrokenRule, int] = {}
    blocks = [np.empty(0, BREACH)]
    for rule_id, reason, binding, rows in breaches(history, assessment):
        block = np.zeros(len(rows), BREACH)
        block["row"] = facts["source"][indices[rows]]
        block["rule"] = numbers.setdefault(BrokenRule(rule_id, reason, binding), len(numbers))
        cause = assessment.states["block" if reason is Reason.HARD_DECLINE else "last"][rows]
        is_attempt = (cause != NONE) & (facts["kind"][cause] < FactKind.RESERVED)
        block["after"] = np.where(is_attempt, facts["source"][cause], NONE)
        if binding:
            block["low"], block["high"] = fees[assessment.which[rows]].T
        blocks.append(block)
    found = np.concatenate(blocks)
    return Breaches(list(numbers), found[np.argsort(found["row"], kind="stable")])
