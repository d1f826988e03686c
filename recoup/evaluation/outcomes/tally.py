"""One pass over a history: what became of each payment, and what kind of try each attempt was."""

from enum import IntEnum
from typing import Any

import numpy as np

from recoup.domain.times import FOREVER, NEVER
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled, compiled_helper
from recoup.policy_gate.history import NONE, FactKind, History


class AttemptKind(IntEnum):
    """How a payment was tried or paid. Only TIMING is to the credit of a schedule."""

    FIRST_ATTEMPT = 0
    TIMING = 1
    CARD_UPDATE = 2
    MANUAL = 3
    CUSTOMER = 4


# `first`, `last` and `armed` are places: of the merchant's first and last attempts, and of the
# first that names an arm. `way` is how the payment was paid in full, or NONE.
PAYMENT = np.dtype(
    [
        *((name, "i8") for name in ("billed", "collected", "last_timed_at", "overpaid_at")),
        *((name, "i4") for name in ("first", "last", "armed", "retries")),
        ("way", "i1"),
        ("updated", "?"),
        ("paid_otherwise", "?"),
    ],
    align=True,
)
# For each fact. `number` is 0 for a first attempt, and NONE for all but the merchant's attempts.
# `before` is the place of the merchant's previous attempt.
TRY = np.dtype([("number", "i4"), ("before", "i4"), ("way", "i1")], align=True)
_UNTOUCHED = np.array((0, 0, NEVER, FOREVER, NONE, NONE, NONE, 0, NONE, False, False), PAYMENT)


def tally(history: History, names_arm: Array) -> tuple[Array, Array]:
    """A PAYMENT for each payment and a TRY for each fact. `names_arm` goes by the log's rows."""
    payments = _UNTOUCHED.repeat(history.payments)
    tries = np.array((NONE, NONE, NONE), TRY).repeat(len(history.facts))
    _walk(history.facts, names_arm, np.full(len(history.cards), NEVER), payments, tries)
    return payments, tries


@compiled
def _walk(facts: Array, names_arm: Array, updated_at: Array, payments: Array, tries: Array) -> None:
    for index in range(len(facts)):
        fact = facts[index]
        if fact["kind"] == FactKind.UPDATED:
            updated_at[fact["card"]] = fact["at"]
        elif fact["kind"] == FactKind.PAID:
            payment = payments[fact["payment"]]
            if payment["way"] == NONE:
                payment["way"], payment["paid_otherwise"] = AttemptKind.CUSTOMER, True
        elif fact["kind"] < FactKind.RESERVED:
            payment, one = payments[fact["payment"]], tries[index]
            one["way"] = AttemptKind.CUSTOMER
            if not fact["by_customer"]:
                _count_try(facts, index, updated_at[fact["card"]], payment, one)
                if payment["armed"] == NONE and names_arm[fact["source"]]:
                    payment["armed"] = index
            _count_money(fact, payment, one["way"])


@compiled_helper
def _count_try(facts: Array, index: int, updated_at: int, payment: Any, one: Any) -> None:
    fact = facts[index]
    one["before"], payment["last"] = payment["last"], index
    if payment["first"] == NONE:
        payment["first"], one["number"], one["way"] = index, 0, AttemptKind.FIRST_ATTEMPT
        return
    first = facts[payment["first"]]
    payment["retries"] += 1
    one["number"] = payment["retries"]
    if fact["details_changed"] or fact["card"] != first["card"] or updated_at > first["at"]:
        payment["updated"] = True
    if payment["updated"]:
        one["way"] = AttemptKind.CARD_UPDATE
    elif fact["manual"]:
        one["way"] = AttemptKind.MANUAL
    else:
        one["way"], payment["last_timed_at"] = AttemptKind.TIMING, fact["at"]


@compiled_helper
def _count_money(fact: Any, payment: Any, way: int) -> None:
    payment["billed"] = max(payment["billed"], fact["amount"])
    if fact["kind"] != FactKind.SUCCEEDED:
        return
    payment["collected"] += fact["amount"]
    if payment["collected"] >= payment["billed"] and payment["way"] == NONE:
        payment["way"] = way
    if payment["collected"] > payment["billed"]:
        payment["overpaid_at"] = fact["known_at"]
