"""The attempts that say something of when a customer can pay, and the retries that are labels."""

from typing import Any, NamedTuple

import numpy as np

from recoup.domain.times import FOREVER, NEVER
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled, compiled_helper
from recoup.policy_gate.history import NONE, FactKind, History
from recoup.policy_gate.vocabulary import BUCKET_INDEX, BUCKETS, Bucket

# How an attempt was answered. The last two are outages, which say nothing of the customer.
OUTCOMES = ("approved", "funds", "generic", "limit", "final", "issuer_down", "not_sent")
APPROVED, FUNDS, GENERIC, LIMIT, FINAL, ISSUER_DOWN, NOT_SENT = range(len(OUTCOMES))
_SOFT_ANSWERS = {
    Bucket.FUNDS: FUNDS,
    Bucket.GENERIC: GENERIC,
    Bucket.LIMIT: LIMIT,
    Bucket.ISSUER_UNAVAILABLE: ISSUER_DOWN,
    Bucket.GATEWAY_ERROR: NOT_SENT,
    Bucket.COMMUNICATION_ERROR: NOT_SENT,
}
_ANSWER_OF = np.array([_SOFT_ANSWERS.get(bucket, FINAL) for bucket in BUCKETS], np.int8)

# `index` is in the history's facts; `first` is the customer's first observation, and `follows` the
# failure that this one is a timed retry of. `fresh` means that the payment method is another, or
# may have been mended, since the customer's last observation. `opened_at` is the payment's start.
OBSERVATION = np.dtype(
    [(name, "i8") for name in ("at", "known_at", "opened_at", "amount")]
    + [(name, "i4") for name in ("index", "first", "follows", "payment", "profile")]
    + [("answer", "i1"), ("fresh", "?")],
    align=True,
)
# When to retry after the observation `failure`, given the outcomes that were known by `known_by`.
QUERY = np.dtype([("failure", "i8"), ("known_by", "i8")])

_CUSTOMER = np.dtype([("first", "i4"), ("next", "i4"), ("card", "i4")])
_CARD = np.dtype([("changed", "i4"), ("observed", "i4"), ("profile", "i4")])
_PAYMENT = np.dtype([("opened_at", "i8"), ("failure", "i4"), ("ended", "?")], align=True)


class Observations(NamedTuple):
    """`rows` are in order of customer, then time. `row_of` gives each fact's row, or NONE."""

    rows: Array
    row_of: Array

    def retries(self) -> Array:
        """The rows that are timing labels."""
        return np.flatnonzero(self.rows["follows"] != NONE)

    def questions(self, failures: Array) -> Array:
        """Each is asked at the first moment it could be: when its failure became known."""
        questions = np.empty(len(failures), QUERY)
        questions["failure"], questions["known_by"] = failures, self.rows["known_at"][failures]
        return questions


def observe(history: History, until: int = FOREVER, customers: Array | None = None) -> Observations:
    """Only outcomes known before `until`, and only of the `customers` marked by number."""
    facts = history.facts
    kind, customer = facts["kind"], facts["customer"]
    # People pay by hand when they know that it will work, which no timing can take credit for.
    scheduled = (kind == FactKind.SUCCEEDED.value) & ~facts["by_customer"] & ~facts["manual"]
    unknown = facts["may_have_charged"] | (facts["bucket"] == BUCKET_INDEX[Bucket.OUTCOME_UNKNOWN])
    declined = (kind == FactKind.FAILED.value) & ~unknown
    wanted = (scheduled | declined) & (facts["known_at"] < until)
    if customers is not None:
        wanted &= customers[customer]
    counts = np.bincount(customer[wanted])
    people = np.empty(len(counts), _CUSTOMER)
    people["first"] = people["next"] = counts.cumsum() - counts
    cards = np.array((NONE, NONE, NONE), _CARD).repeat(len(history.cards))
    payments = np.zeros(history.payments, _PAYMENT)
    payments["opened_at"], payments["failure"] = NEVER, NONE
    observed = Observations(
        np.empty(counts.sum(), OBSERVATION), np.full(len(facts), NONE, np.int32)
    )
    _collect(facts, wanted, history.cards, people, cards, payments, *observed)
    return observed


def timed_retries(history: History) -> Array:
    """The places, in order, of the retries whose outcome can be put down to their timing.

    Left out are retries after a change of payment method or its details, attempts by the customer
    or by hand, unknown outcomes, and attempts that never reached the network.
    """
    observed = observe(history)
    return np.sort(observed.rows["index"][observed.retries()]).astype(np.int64)


@compiled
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
    for index in range(len(facts)):
        fact = facts[index]
        if fact["kind"] == FactKind.UPDATED:
            cards[card_of[fact["new_token"]]]["changed"] = index
        elif fact["kind"] == FactKind.PAID or fact["kind"] == FactKind.CLOSED:
            payments[fact["payment"]]["ended"] = True
        elif fact["kind"] <= FactKind.PENDING:
            card, payment = cards[fact["card"]], payments[fact["payment"]]
            _note(fact, index, card, payment)
            if wanted[index]:
                person = people[fact["customer"]]
                row_of[index] = person["next"]
                _add(facts, index, person, card, payment, rows)
            else:
                payment["failure"] = NONE


@compiled_helper
def _note(fact: Any, index: int, card: Any, payment: Any) -> None:
    by_hand = fact["by_customer"] or fact["manual"]
    if fact["details_changed"] or (by_hand and fact["kind"] != FactKind.FAILED):
        card["changed"] = index
    # A sparse report of an attempt must not hide the card's issuer and country.
    if fact["described"]:
        card["profile"] = fact["profile"]
    if payment["opened_at"] == NEVER:
        payment["opened_at"] = fact["at"]


@compiled_helper
def _add(facts: Array, index: int, person: Any, card: Any, payment: Any, rows: Array) -> None:
    fact, number = facts[index], person["next"]
    row = rows[number]
    row["at"], row["known_at"], row["amount"] = fact["at"], fact["known_at"], fact["amount"]
    row["index"], row["first"], row["payment"] = index, person["first"], fact["payment"]
    row["opened_at"] = payment["opened_at"]
    row["profile"] = fact["profile"] if card["profile"] == NONE else card["profile"]
    answer = APPROVED if fact["kind"] == FactKind.SUCCEEDED else _ANSWER_OF[fact["bucket"]]
    row["answer"] = answer if fact["reached_network"] or answer == FINAL else NOT_SENT
    another = number == person["first"] or person["card"] != fact["card"]
    row["fresh"] = another or card["changed"] > card["observed"]
    row["follows"] = NONE
    if payment["failure"] != NONE and not payment["ended"]:
        before = rows[payment["failure"]]
        same = facts[before["index"]]["card"] == fact["card"] and card["changed"] <= before["index"]
        timed = not (fact["by_customer"] or fact["manual"]) and before["known_at"] <= fact["at"]
        if same and timed and fact["reached_network"] and row["answer"] != NOT_SENT:
            row["follows"] = payment["failure"]
    payment["failure"] = NONE if answer in (APPROVED, FINAL) else number
    person["next"], person["card"], card["observed"] = number + 1, fact["card"], index
    # Whoever charges a card again after a final decline believes that something has changed.
    if answer == FINAL:
        card["changed"] = index + 1
