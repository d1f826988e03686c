"""The attempts that say something of when a customer can pay, and the retries that are labels."""

from typing import Any, NamedTuple

import numpy as np

from policy_gate.history import NONE, History, Kind
from policy_gate.kernel import Array, entry, inner
from policy_gate.times import FOREVER, NEVER
from policy_gate.vocabulary import BUCKETS, NUMBER, Bucket

# How an attempt was answered. The last two are outages, which say nothing of the customer.
ANSWERS = ("approved", "funds", "generic", "limit", "final", "issuer_down", "not_sent")
APPROVED, FUNDS, GENERIC, LIMIT, FINAL, ISSUER_DOWN, NOT_SENT = range(len(ANSWERS))
_SOFT_ANSWERS = {
    Bucket.FUNDS: FUNDS,
    Bucket.GENERIC: GENERIC,
    Bucket.LIMIT: LIMIT,
    Bucket.ISSUER_UNAVAILABLE: ISSUER_DOWN,
    Bucket.GATEWAY_ERROR: NOT_SENT,
    Bucket.COMMUNICATION_ERROR: NOT_SENT,
}
_ANSWER_OF = np.array([_SOFT_ANSWERS.get(bucket, FINAL) for bucket in BUCKETS], np.int8)

# `place` is in the history's facts; `first` is the customer's first observation, and `follows` the
# failure that this one is a timed retry of. `fresh` means that the payment method is another, or
# may have been mended, since the customer's last observation. `opened_at` is the payment's start.
OBSERVATION = np.dtype(
    [(name, "i8") for name in ("at", "known_at", "opened_at", "amount")]
    + [(name, "i4") for name in ("place", "first", "follows", "payment", "profile")]
    + [("answer", "i1"), ("fresh", "?")],
    align=True,
)
# When to retry after the observation `failure`, given the outcomes that were known by `known_by`.
QUESTION = np.dtype([("failure", "i8"), ("known_by", "i8")])

_CUSTOMER = np.dtype([("first", "i4"), ("next", "i4"), ("card", "i4")])
_CARD = np.dtype([("changed", "i4"), ("observed", "i4"), ("profile", "i4")])
_PAYMENT = np.dtype([("opened_at", "i8"), ("failure", "i4"), ("ended", "?")], align=True)


class Observed(NamedTuple):
    """`rows` are in order of customer, then time. `row_of` gives each fact's row, or NONE."""

    rows: Array
    row_of: Array

    def retries(self) -> Array:
        """The rows that are timing labels."""
        return np.flatnonzero(self.rows["follows"] != NONE)

    def questions(self, failures: Array) -> Array:
        """Each is asked at the first moment it could be: when its failure became known."""
        questions = np.empty(len(failures), QUESTION)
        questions["failure"], questions["known_by"] = failures, self.rows["known_at"][failures]
        return questions


def observe(history: History, until: int = FOREVER, customers: Array | None = None) -> Observed:
    """Only outcomes known before `until`, and only of the `customers` marked by number."""
    facts = history.facts
    kind, customer = facts["kind"], facts["customer"]
    # People pay by hand when they know that it will work, which no timing can take credit for.
    scheduled = (kind == Kind.SUCCEEDED.value) & ~facts["by_customer"] & ~facts["manual"]
    unknown = facts["may_have_charged"] | (facts["bucket"] == NUMBER[Bucket.OUTCOME_UNKNOWN])
    declined = (kind == Kind.FAILED.value) & ~unknown
    wanted = (scheduled | declined) & (facts["known_at"] < until)
    if customers is not None:
        wanted &= customers[customer]
    counts = np.bincount(customer[wanted])
    people = np.empty(len(counts), _CUSTOMER)
    people["first"] = people["next"] = counts.cumsum() - counts
    cards = np.array((NONE, NONE, NONE), _CARD).repeat(len(history.cards))
    payments = np.zeros(history.payments, _PAYMENT)
    payments["opened_at"], payments["failure"] = NEVER, NONE
    observed = Observed(np.empty(counts.sum(), OBSERVATION), np.full(len(facts), NONE, np.int32))
    _collect(facts, wanted, history.cards, people, cards, payments, *observed)
    return observed


def timed_retries(history: History) -> Array:
    """The places, in order, of the retries whose outcome can be put down to their timing.

    Left out are retries after a change of payment method or its details, attempts by the customer
    or by hand, unknown outcomes, and attempts that never reached the network.
    """
    observed = observe(history)
    return np.sort(observed.rows["place"][observed.retries()]).astype(np.int64)


@entry
def _collect(
    facts: Array,
    wanted: Array,
    card_of: Array,
    people: Array,
    cards: Array,
    payments: Array,
    rows: Array,
    row_of: Array,
) -> None:
    for place in range(len(facts)):
        fact = facts[place]
        if fact["kind"] == Kind.UPDATED:
            cards[card_of[fact["new_token"]]]["changed"] = place
        elif fact["kind"] == Kind.PAID or fact["kind"] == Kind.CLOSED:
            payments[fact["payment"]]["ended"] = True
        elif fact["kind"] <= Kind.PENDING:
            card, payment = cards[fact["card"]], payments[fact["payment"]]
            _note(fact, place, card, payment)
            if wanted[place]:
                person = people[fact["customer"]]
                row_of[place] = person["next"]
                _add(facts, place, person, card, payment, rows)
            else:
                payment["failure"] = NONE


@inner
def _note(fact: Any, place: int, card: Any, payment: Any) -> None:
    by_hand = fact["by_customer"] or fact["manual"]
    if fact["details_changed"] or (by_hand and fact["kind"] != Kind.FAILED):
        card["changed"] = place
    # A sparse report of an attempt must not hide the card's issuer and country.
    if fact["described"]:
        card["profile"] = fact["profile"]
    if payment["opened_at"] == NEVER:
        payment["opened_at"] = fact["at"]


@inner
def _add(facts: Array, place: int, person: Any, card: Any, payment: Any, rows: Array) -> None:
    fact, number = facts[place], person["next"]
    row = rows[number]
    row["at"], row["known_at"], row["amount"] = fact["at"], fact["known_at"], fact["amount"]
    row["place"], row["first"], row["payment"] = place, person["first"], fact["payment"]
    row["opened_at"] = payment["opened_at"]
    row["profile"] = fact["profile"] if card["profile"] == NONE else card["profile"]
    answer = APPROVED if fact["kind"] == Kind.SUCCEEDED else _ANSWER_OF[fact["bucket"]]
    row["answer"] = answer if fact["reached_network"] or answer == FINAL else NOT_SENT
    another = number == person["first"] or person["card"] != fact["card"]
    row["fresh"] = another or card["changed"] > card["observed"]
    row["follows"] = NONE
    if payment["failure"] != NONE and not payment["ended"]:
        before = rows[payment["failure"]]
        same = facts[before["place"]]["card"] == fact["card"] and card["changed"] <= before["place"]
        timed = not (fact["by_customer"] or fact["manual"]) and before["known_at"] <= fact["at"]
        if same and timed and fact["reached_network"] and row["answer"] != NOT_SENT:
            row["follows"] = payment["failure"]
    payment["failure"] = NONE if answer in (APPROVED, FINAL) else number
    person["next"], person["card"], card["observed"] = number + 1, fact["card"], place
    # Whoever charges a card again after a final decline believes that something has changed.
    if answer == FINAL:
        card["changed"] = place + 1
