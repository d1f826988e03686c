"""Every rule that each of a log's attempts broke."""

from typing import NamedTuple

import numpy as np

from policy_gate.assessment import breaches, replay
from policy_gate.history import NONE, History, Kind
from policy_gate.kernel import Array, entry
from policy_gate.policy import Policy
from policy_gate.reasons import Reason
from policy_gate.times import DAY, FOREVER, NEVER
from policy_gate.vocabulary import NUMBER, Bucket

_HARD = NUMBER[Bucket.HARD]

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
    disputed[facts["payment"][facts["kind"] == Kind.DISPUTED]] = True
    wary_until, chosen = np.full(len(history.cards), NEVER), np.zeros(len(facts), bool)
    _choose(facts, known, disputed, wary_until, chosen)
    return np.flatnonzero(chosen)


@entry
def _choose(facts: Array, known: Array, disputed: Array, wary_until: Array, chosen: Array) -> None:
    """Nothing forbids a scheduled first attempt on a card with no block, wait or recent decline."""
    for place in range(len(facts)):
        fact = facts[place]
        if fact["payment"] == NONE:
            continue
        if fact["kind"] < Kind.RESERVED:
            card = fact["card"]
            in_doubt = known[fact["payment"]] or fact["manual"] or fact["at"] <= wary_until[card]
            chosen[place] = in_doubt and not fact["by_customer"] and fact["amount"] > 0
            if fact["bucket"] == _HARD or disputed[fact["payment"]]:
                wary_until[card] = FOREVER
            elif fact["kind"] != Kind.SUCCEEDED:
                wary_until[card] = max(wary_until[card], fact["at"] + max(30 * DAY, fact["wait"]))
        known[fact["payment"]] = True


def breaches_at(history: History, policy: Policy, places: Array) -> Breaches:
    if not len(places):
        return Breaches([], np.empty(0, BREACH))
    assessment, facts = replay(history, policy, places), history.facts
    fees = np.array([t.network.fee_usd if t.network else (0, 0) for t in assessment.terms], float)
    numbers: dict[BrokenRule, int] = {}
    blocks = [np.empty(0, BREACH)]
    for rule_id, reason, binding, rows in breaches(history, assessment):
        block = np.zeros(len(rows), BREACH)
        block["row"] = facts["source"][places[rows]]
        block["rule"] = numbers.setdefault(BrokenRule(rule_id, reason, binding), len(numbers))
        cause = assessment.standings["block" if reason is Reason.HARD_DECLINE else "last"][rows]
        is_attempt = (cause != NONE) & (facts["kind"][cause] < Kind.RESERVED)
        block["after"] = np.where(is_attempt, facts["source"][cause], NONE)
        if binding:
            block["low"], block["high"] = fees[assessment.which[rows]].T
        blocks.append(block)
    found = np.concatenate(blocks)
    return Breaches(list(numbers), found[np.argsort(found["row"], kind="stable")])
