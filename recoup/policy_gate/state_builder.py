"""Computes payment states in one pass over a history."""

from typing import Any, NamedTuple

import numpy as np

from recoup.domain.times import FOREVER, NEVER
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled, compiled_helper
from recoup.numeric.structured import Flag, Int32, as_record
from recoup.policy_gate.history import NONE, FactKind, History
from recoup.policy_gate.payment_state import FactIndex, Micros
from recoup.policy_gate.vocabulary import BUCKET_INDEX, FIRST_NON_SOFT, Bucket

_HARD = BUCKET_INDEX[Bucket.HARD]
_CUSTOMER_ACTION = BUCKET_INDEX[Bucket.CUSTOMER_ACTION]
_AUTHENTICATION = BUCKET_INDEX[Bucket.AUTHENTICATION]
_OUTCOME_UNKNOWN = BUCKET_INDEX[Bucket.OUTCOME_UNKNOWN]
_COMMUNICATION_ERROR = BUCKET_INDEX[Bucket.COMMUNICATION_ERROR]


class _CardState(NamedTuple):
    """What the facts so far say about a card. There is one row for each token's number."""

    profile: Int32 = NONE
    described: Flag = False
    block: FactIndex = NONE
    needs_customer: FactIndex = NONE
    last_counted: FactIndex = NONE
    wait_until: Micros = NEVER
    binding_wait_until: Micros = NEVER
    updated_at: Micros = NEVER
    succeeded_at: Micros = NEVER
    # These three describe the token with this number, not its card.
    moved_to: Int32 = NONE
    moved_at: Micros = NEVER
    token_block: FactIndex = NONE


class _PaymentFacts(NamedTuple):
    """The ends of a payment's linked list of facts, and the card that a dispute would block."""

    first: FactIndex = NONE
    last: FactIndex = NONE
    charged_card: Int32 = NONE
    paid: Flag = False


_NEW_CARD, _NEW_PAYMENT = as_record(_CardState()), as_record(_PaymentFacts())


def compute_states(history: History, states: Array) -> Array:
    """Fill in `states`, except for the rolling counters. They must be sorted by `visible_facts`.

    Returns a linked list for `count_declines`: for each fact that counts towards a card's limits,
    the index of the previous such fact.
    """
    visible = states["visible_facts"]
    assert (np.diff(visible) >= 0).all(), "the scan cannot go back in time"
    assert not len(visible) or visible[-1] <= len(history.facts)
    cards, payments = _NEW_CARD.repeat(len(history.cards)), _NEW_PAYMENT.repeat(history.payments)
    next_fact = np.full(len(history.facts), NONE, np.int32)
    previous_counted = next_fact.copy()
    _scan(history.facts, history.cards, cards, payments, next_fact, previous_counted, states)
    return previous_counted


@compiled
def _scan(
    facts: Array,
    card_of: Array,
    cards: Array,
    payments: Array,
    next_fact: Array,
    previous_counted: Array,
    states: Array,
) -> None:
    index = 0
    for state in states:
        while index < state["visible_facts"]:
            _apply_to_payment(facts, index, payments, next_fact)
            _apply_to_card(facts, index, card_of, cards, payments, previous_counted)
            index += 1
        first = payments[state["payment"]]["first"]
        _fill_payment_fields(state, facts, first, next_fact, cards)
        _choose_token(state, facts, first, card_of, cards)
        _fill_presentation_fields(state, facts, first, next_fact, card_of[state["token"]], cards)
        _fill_card_fields(state, facts, cards[card_of[state["token"]]], cards[state["token"]])


@compiled_helper
def _apply_to_payment(facts: Array, index: int, payments: Array, next_fact: Array) -> None:
    fact = facts[index]
    if fact["payment"] == NONE:
        return
    payment = payments[fact["payment"]]
    if payment["first"] == NONE:
        payment["first"] = index
    else:
        next_fact[payment["last"]] = index
    payment["last"] = index
    if fact["card"] != NONE and (fact["kind"] == FactKind.SUCCEEDED or not payment["paid"]):
        payment["charged_card"], payment["paid"] = fact["card"], fact["kind"] == FactKind.SUCCEEDED


@compiled_helper
def _apply_to_card(
    facts: Array, index: int, card_of: Array, cards: Array, payments: Array, previous_counted: Array
) -> None:
    fact = facts[index]
    if fact["kind"] == FactKind.UPDATED:
        _apply_update(fact, card_of, cards)
    elif fact["kind"] == FactKind.DISPUTED:
        charged = payments[fact["payment"]]["charged_card"]
        if charged != NONE and cards[charged]["block"] == NONE:
            cards[charged]["block"] = index
    elif fact["kind"] <= FactKind.RESERVED:
        card = cards[fact["card"]]
        if fact["kind"] != FactKind.RESERVED:
            _apply_attempt(facts, index, card, cards[fact["token"]])
        if fact["kind"] != FactKind.SUCCEEDED:
            previous_counted[index], card["last_counted"] = card["last_counted"], index


@compiled_helper
def _apply_update(fact: Any, card_of: Array, cards: Array) -> None:
    card, old, new = cards[fact["card"]], cards[fact["token"]], cards[fact["new_token"]]
    if fact["new_token"] != fact["token"]:
        old["moved_to"], old["moved_at"], new["moved_to"] = fact["new_token"], fact["at"], NONE
        # The old token stays blocked even if the new one turns out to be the same card.
        old["token_block"] = max(old["token_block"], card["block"], card["needs_customer"])
    # Moving to a different card does not lift that card's own block.
    if card_of[fact["new_token"]] == fact["card"]:
        new["token_block"], card["block"], card["needs_customer"] = NONE, NONE, NONE
        card["updated_at"] = fact["at"]


@compiled_helper
def _apply_attempt(facts: Array, index: int, card: Any, token: Any) -> None:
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
        # A success lifts a block only if it came after the blocking decline became known.
        if card["block"] != NONE and facts[card["block"]]["known_at"] < fact["at"]:
            card["block"] = NONE
    if fact["bucket"] == _HARD and (card["block"] == NONE or fact["binding"]):
        card["block"] = index
    if fact["wait"]:
        card["wait_until"] = max(card["wait_until"], fact["at"] + fact["wait"])
    if fact["wait_is_binding"]:
        card["binding_wait_until"] = max(card["binding_wait_until"], fact["at"] + fact["wait"])


@compiled_helper
def _fill_payment_fields(
    state: Any, facts: Array, first: int, next_fact: Array, cards: Array
) -> None:
    state["last"], state["last_at"], state["first_failed_at"] = NONE, NEVER, FOREVER
    state["provider_retry_at"], state["attempted_after_notice_at"] = NEVER, NEVER
    updated_at = _last_update(facts, first, next_fact, cards)
    billed, collected, succeeded, index = 0, 0, False, first
    while index != NONE:
        fact = facts[index]
        if fact["kind"] > FactKind.RESERVED:
            _count_event(state, fact)
        else:
            _count_attempt(state, fact, updated_at)
            state["last"], state["last_at"] = index, fact["at"]
            if fact["kind"] == FactKind.SUCCEEDED:
                collected, succeeded = collected + fact["amount"], True
            else:
                billed = max(billed, fact["amount"])
        index = next_fact[index]
    state["just_updated"] = updated_at > state["last_at"]
    if state["amount_due"] == NONE and state["last"] != NONE:
        last = facts[state["last"]]
        state["amount_due"] = 0 if last["kind"] == FactKind.SUCCEEDED else last["amount"]
    # After a partial payment, only an amount that is known to be outstanding may be charged.
    state["paid"] |= state["amount_due"] == 0 or (
        succeeded and collected + state["amount_due"] > billed
    )


@compiled_helper
def _last_update(facts: Array, first: int, next_fact: Array, cards: Array) -> int:
    """The last time that a payment method was updated after this payment was attempted on it."""
    latest, index = NEVER, first
    while index != NONE:
        fact = facts[index]
        if fact["card"] != NONE:
            at = max(cards[fact["card"]]["updated_at"], cards[fact["token"]]["moved_at"])
            if at > fact["at"]:
                latest = max(latest, at)
        index = next_fact[index]
    return latest


@compiled_helper
def _count_attempt(state: Any, fact: Any, updated_at: int) -> None:
    if not fact["by_customer"]:
        state["attempts"] += 1
        state["retries"] += state["last"] != NONE and fact["at"] >= updated_at
        if not fact["manual"]:
            state["attempted_after_notice_at"] = fact["at"]
    if fact["kind"] == FactKind.FAILED:
        state["first_failed_at"] = min(state["first_failed_at"], fact["at"])
        state["declines"] += 1
        state["communication_errors"] += fact["bucket"] == _COMMUNICATION_ERROR
    state["may_have_charged"] |= fact["may_have_charged"]
    unknown = fact["kind"] == FactKind.PENDING or fact["bucket"] == _OUTCOME_UNKNOWN
    state["unresolved"] |= unknown or fact["known_at"] > state["known_by"]


@compiled_helper
def _count_event(state: Any, fact: Any) -> None:
    if fact["kind"] == FactKind.RETRY_SCHEDULED:
        state["provider_retry_at"], state["attempted_after_notice_at"] = fact["known_at"], NEVER
    elif fact["kind"] == FactKind.RETRY_CANCELLED:
        state["provider_retry_at"] = NEVER
    elif fact["kind"] == FactKind.PAID:
        state["paid"] = True
    else:
        state["closed"] = True


@compiled_helper
def _choose_token(state: Any, facts: Array, first: int, card_of: Array, cards: Array) -> None:
    """Use the requested token. Without one, follow updates from the last attempt's token."""
    if state["token"] == NONE:
        token, since = facts[state["last"]]["token"], facts[first]["at"]
        # An update clears `moved_to` on its new token, so this chain cannot loop.
        while cards[token]["moved_to"] != NONE and cards[token]["moved_at"] >= since:
            token = cards[token]["moved_to"]
        state["token"] = token
    if state["profile"] == NONE:
        state["profile"] = cards[card_of[state["token"]]]["profile"]
    if state["profile"] == NONE and state["last"] != NONE:
        state["profile"] = cards[facts[state["last"]]["card"]]["profile"]


@compiled_helper
def _fill_presentation_fields(
    state: Any, facts: Array, first: int, next_fact: Array, card: int, cards: Array
) -> None:
    state["decline"], state["bucket"], state["first_presented_at"] = NONE, NONE, FOREVER
    state["last_presented_at"], state["last_known_at"], index = NEVER, NEVER, first
    while index != NONE:
        fact = facts[index]
        if fact["card"] == card and fact["kind"] != FactKind.SUCCEEDED:
            state["presented"] += state["presented"] == 0 or not fact["by_customer"]
            state["first_presented_at"] = min(state["first_presented_at"], fact["at"])
            state["last_presented_at"] = fact["at"]
            state["last_known_at"] = max(state["last_known_at"], fact["known_at"])
            if fact["kind"] == FactKind.FAILED and fact["at"] >= cards[card]["updated_at"]:
                _apply_decline(state, fact, index, cards[card]["succeeded_at"])
        index = next_fact[index]


@compiled_helper
def _apply_decline(state: Any, fact: Any, index: int, succeeded_at: int) -> None:
    """Record a decline.

    A soft decline replaces one that needs the customer only if it shows that someone has acted.
    """
    acted = (
        fact["by_customer"] or fact["manual"] or fact["details_changed"] or state["succeeded_since"]
    )
    if _needs_customer(state["bucket"]) and fact["bucket"] < FIRST_NON_SOFT and not acted:
        return
    state["decline"], state["bucket"] = index, fact["bucket"]
    state["binding"] = fact["binding"] and fact["known_at"] <= state["known_by"]
    state["succeeded_since"] = succeeded_at > fact["known_at"]


@compiled_helper
def _needs_customer(bucket: int) -> bool:
    return bucket in (_CUSTOMER_ACTION, _AUTHENTICATION)


@compiled_helper
def _fill_card_fields(state: Any, facts: Array, card: Any, token: Any) -> None:
    block = card["block"] if card["block"] != NONE else token["token_block"]
    state["block"] = (
        block if block != NONE and facts[block]["known_at"] <= state["known_by"] else NONE
    )
    state["block_is_binding"] = state["block"] != NONE and facts[block]["binding"]
    state["wait_until"], state["binding_wait_until"] = (
        card["wait_until"],
        card["binding_wait_until"],
    )
    state["last_counted"] = card["last_counted"]
