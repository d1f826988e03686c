"""One pass over a history, which says where each payment stood when it was asked about."""

from typing import Any

import numpy as np

from recoup.domain.times import FOREVER, NEVER
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled, compiled_helper
from recoup.policy_gate.history import NONE, FactKind, History
from recoup.policy_gate.vocabulary import BUCKET_INDEX, SOFT, Bucket

_HARD = BUCKET_INDEX[Bucket.HARD]
_CUSTOMER_ACTION, _AUTHENTICATION = (
    BUCKET_INDEX[Bucket.CUSTOMER_ACTION],
    BUCKET_INDEX[Bucket.AUTHENTICATION],
)
_SOFT = len(SOFT)
_OUTCOME_UNKNOWN = BUCKET_INDEX[Bucket.OUTCOME_UNKNOWN]
_COMMUNICATION_ERROR = BUCKET_INDEX[Bucket.COMMUNICATION_ERROR]


_CARD = np.dtype(
    [
        ("profile", "i4"),
        ("described", "?"),
        ("block", "i4"),
        ("needs_customer", "i4"),
        ("last_counted", "i4"),
        ("wait_until", "i8"),
        ("binding_wait_until", "i8"),
        ("updated_at", "i8"),
        ("succeeded_at", "i8"),
        # These three belong to the token with this number, not to its card.
        ("moved_to", "i4"),
        ("moved_at", "i8"),
        ("token_block", "i4"),
    ]
)
_NEW_CARD = np.array(
    (NONE, 0, NONE, NONE, NONE, NEVER, NEVER, NEVER, NEVER, NONE, NEVER, NONE), _CARD
)
_PAYMENT = np.dtype([("first", "i4"), ("last", "i4"), ("charged_card", "i4"), ("paid", "?")])
_NEW_PAYMENT = np.array((NONE, NONE, NONE, False), _PAYMENT)


def compute_states(history: History, states: Array) -> Array:
    """Fill in questions that are ordered by `seen`, up to the counters.

    Returns, for each fact that counts against a card, the place of the one before it.
    """
    cards, payments = _NEW_CARD.repeat(len(history.cards)), _NEW_PAYMENT.repeat(history.payments)
    following = np.full(len(history.facts), NONE, np.int32)
    counted_before = following.copy()
    _fold(history.facts, history.cards, cards, payments, following, counted_before, states)
    return counted_before


@compiled
def _fold(
    facts: Array,
    card_of: Array,
    cards: Array,
    payments: Array,
    following: Array,
    counted_before: Array,
    states: Array,
) -> None:
    index = 0
    for state in states:
        while index < state["seen"]:
            _note_payment(facts, index, payments, following)
            _note_card(facts, index, card_of, cards, payments, counted_before)
            index += 1
        first = payments[state["payment"]]["first"]
        _read_payment(state, facts, first, following, cards)
        _choose_token(state, facts, first, card_of, cards)
        _read_presentations(state, facts, first, following, card_of[state["token"]], cards)
        _read_card(state, facts, cards[card_of[state["token"]]], cards[state["token"]])


@compiled_helper
def _note_payment(facts: Array, index: int, payments: Array, following: Array) -> None:
    fact = facts[index]
    if fact["payment"] == NONE:
        return
    payment = payments[fact["payment"]]
    if payment["first"] == NONE:
        payment["first"] = index
    else:
        following[payment["last"]] = index
    payment["last"] = index
    if fact["card"] != NONE and (fact["kind"] == FactKind.SUCCEEDED or not payment["paid"]):
        payment["charged_card"], payment["paid"] = fact["card"], fact["kind"] == FactKind.SUCCEEDED


@compiled_helper
def _note_card(
    facts: Array, index: int, card_of: Array, cards: Array, payments: Array, counted_before: Array
) -> None:
    fact = facts[index]
    if fact["kind"] == FactKind.UPDATED:
        _note_update(fact, card_of, cards)
    elif fact["kind"] == FactKind.DISPUTED:
        charged = payments[fact["payment"]]["charged_card"]
        if charged != NONE and cards[charged]["block"] == NONE:
            cards[charged]["block"] = index
    elif fact["kind"] <= FactKind.RESERVED:
        card = cards[fact["card"]]
        if fact["kind"] != FactKind.RESERVED:
            _note_attempt(facts, index, card, cards[fact["token"]])
        if fact["kind"] != FactKind.SUCCEEDED:
            counted_before[index], card["last_counted"] = card["last_counted"], index


@compiled_helper
def _note_update(fact: Any, card_of: Array, cards: Array) -> None:
    card, old, new = cards[fact["card"]], cards[fact["token"]], cards[fact["new_token"]]
    if fact["new_token"] != fact["token"]:
        old["moved_to"], old["moved_at"], new["moved_to"] = fact["new_token"], fact["at"], NONE
        # The old token stays blocked even if the new one turns out to be the same card.
        old["token_block"] = max(old["token_block"], card["block"], card["needs_customer"])
    # Moving to another card says nothing of a block that it has of its own.
    if card_of[fact["new_token"]] == fact["card"]:
        new["token_block"], card["block"], card["needs_customer"] = NONE, NONE, NONE
        card["updated_at"] = fact["at"]


@compiled_helper
def _note_attempt(facts: Array, index: int, card: Any, token: Any) -> None:
    fact = facts[index]
    if fact["described"] or not card["described"]:
        card["profile"], card["described"] = fact["profile"], fact["described"]
    if fact["details_changed"]:
        card["block"] = NONE
    if fact["kind"] != FactKind.PENDING:
        card["needs_customer"] = index if _needs_customer(fact["bucket"]) else NONE
    if fact["kind"] == FactKind.SUCCEEDED:
        card["succeeded_at"], token["token_block"] = fact["at"], NONE
        card["wait_until"], card["binding_wait_until"] = NEVER, NEVER
        # A debit that was collected before an earlier one came back proves nothing.
        if card["block"] != NONE and facts[card["block"]]["known_at"] < fact["at"]:
            card["block"] = NONE
    if fact["bucket"] == _HARD and (card["block"] == NONE or fact["binding"]):
        card["block"] = index
    if fact["wait"]:
        card["wait_until"] = max(card["wait_until"], fact["at"] + fact["wait"])
    if fact["wait_is_binding"]:
        card["binding_wait_until"] = max(card["binding_wait_until"], fact["at"] + fact["wait"])


@compiled_helper
def _read_payment(s: Any, facts: Array, first: int, following: Array, cards: Array) -> None:
    s["last"], s["last_at"], s["first_failed_at"] = NONE, NEVER, FOREVER
    s["provider_retry_at"], s["since_provider_notice"] = NEVER, NEVER
    updated_at = _last_update(facts, first, following, cards)
    billed, collected, succeeded, index = 0, 0, False, first
    while index != NONE:
        fact = facts[index]
        if fact["kind"] > FactKind.RESERVED:
            _count_event(s, fact)
        else:
            _count_attempt(s, fact, updated_at)
            s["last"], s["last_at"] = index, fact["at"]
            if fact["kind"] == FactKind.SUCCEEDED:
                collected, succeeded = collected + fact["amount"], True
            else:
                billed = max(billed, fact["amount"])
        index = following[index]
    s["just_updated"] = updated_at > s["last_at"]
    if s["amount_due"] == NONE and s["last"] != NONE:
        last = facts[s["last"]]
        s["amount_due"] = 0 if last["kind"] == FactKind.SUCCEEDED else last["amount"]
    # After a part payment, only what is demonstrably left may be charged.
    s["paid"] |= s["amount_due"] == 0 or (succeeded and collected + s["amount_due"] > billed)


@compiled_helper
def _last_update(facts: Array, first: int, following: Array, cards: Array) -> int:
    """When a method was last updated after this payment had been tried on it."""
    latest, index = NEVER, first
    while index != NONE:
        fact = facts[index]
        if fact["card"] != NONE:
            at = max(cards[fact["card"]]["updated_at"], cards[fact["token"]]["moved_at"])
            if at > fact["at"]:
                latest = max(latest, at)
        index = following[index]
    return latest


@compiled_helper
def _count_attempt(s: Any, fact: Any, updated_at: int) -> None:
    if not fact["by_customer"]:
        s["attempts"] += 1
        s["retries"] += s["last"] != NONE and fact["at"] >= updated_at
        if not fact["manual"]:
            s["since_provider_notice"] = fact["at"]
    if fact["kind"] == FactKind.FAILED:
        s["first_failed_at"] = min(s["first_failed_at"], fact["at"])
        s["declines"] += 1
        s["communication_errors"] += fact["bucket"] == _COMMUNICATION_ERROR
    s["may_have_charged"] |= fact["may_have_charged"]
    unknown = fact["kind"] == FactKind.PENDING or fact["bucket"] == _OUTCOME_UNKNOWN
    s["unresolved"] |= unknown or fact["known_at"] > s["known_by"]


@compiled_helper
def _count_event(s: Any, fact: Any) -> None:
    if fact["kind"] == FactKind.RETRY_SCHEDULED:
        s["provider_retry_at"], s["since_provider_notice"] = fact["known_at"], NEVER
    elif fact["kind"] == FactKind.RETRY_CANCELLED:
        s["provider_retry_at"] = NEVER
    elif fact["kind"] == FactKind.PAID:
        s["paid"] = True
    else:
        s["closed"] = True


@compiled_helper
def _choose_token(s: Any, facts: Array, first: int, card_of: Array, cards: Array) -> None:
    """The token that was asked about, else the last attempt's, followed through updates."""
    if s["token"] == NONE:
        token, since = facts[s["last"]]["token"], facts[first]["at"]
        # Each update clears the move of the token it leads to, so the chain has no loop.
        while cards[token]["moved_to"] != NONE and cards[token]["moved_at"] >= since:
            token = cards[token]["moved_to"]
        s["token"] = token
    if s["profile"] == NONE:
        s["profile"] = cards[card_of[s["token"]]]["profile"]
    if s["profile"] == NONE and s["last"] != NONE:
        s["profile"] = cards[facts[s["last"]]["card"]]["profile"]


@compiled_helper
def _read_presentations(
    s: Any, facts: Array, first: int, following: Array, card: int, cards: Array
) -> None:
    s["decline"], s["bucket"], s["first_presented_at"] = NONE, NONE, FOREVER
    s["last_presented_at"], s["last_known_at"], index = NEVER, NEVER, first
    while index != NONE:
        fact = facts[index]
        if fact["card"] == card and fact["kind"] != FactKind.SUCCEEDED:
            s["presented"] += s["presented"] == 0 or not fact["by_customer"]
            s["first_presented_at"] = min(s["first_presented_at"], fact["at"])
            s["last_presented_at"] = fact["at"]
            s["last_known_at"] = max(s["last_known_at"], fact["known_at"])
            if fact["kind"] == FactKind.FAILED and fact["at"] >= cards[card]["updated_at"]:
                _note_decline(s, fact, index, cards[card]["succeeded_at"])
        index = following[index]


@compiled_helper
def _note_decline(s: Any, fact: Any, index: int, succeeded_at: int) -> None:
    """A soft decline ends the wait for the customer only if it shows that someone has acted."""
    acted = fact["by_customer"] or fact["manual"] or fact["details_changed"] or s["succeeded_since"]
    if _needs_customer(s["bucket"]) and fact["bucket"] < _SOFT and not acted:
        return
    s["decline"], s["bucket"] = index, fact["bucket"]
    s["binding"] = fact["binding"] and fact["known_at"] <= s["known_by"]
    s["succeeded_since"] = succeeded_at > fact["known_at"]


@compiled_helper
def _needs_customer(bucket: int) -> bool:
    return bucket in (_CUSTOMER_ACTION, _AUTHENTICATION)


@compiled_helper
def _read_card(s: Any, facts: Array, card: Any, token: Any) -> None:
    block = card["block"] if card["block"] != NONE else token["token_block"]
    s["block"] = block if block != NONE and facts[block]["known_at"] <= s["known_by"] else NONE
    s["block_is_binding"] = s["block"] != NONE and facts[block]["binding"]
    s["wait_until"], s["binding_wait_until"] = card["wait_until"], card["binding_wait_until"]
    s["last_counted"] = card["last_counted"]
