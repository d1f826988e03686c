"""The history of a whole log, built a column at a time."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recoup.domain.log import (
    TIME_COLUMNS,
    Log,
    codes_of,
    column_micros,
    plain_values,
)
from recoup.domain.records import DECLINE_CODES
from recoup.numeric.arrays import Array
from recoup.numeric.grouping import group_rows
from recoup.numeric.jit import compiled
from recoup.policy_gate.declines import DeclineClassification
from recoup.policy_gate.history import (
    FACT,
    NONE,
    READ_FIELDS,
    STATUS_KINDS,
    FactKind,
    History,
    connected_components,
    event_rows,
    is_described,
    order_of,
    ranks,
    read_fields,
)
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.segments import PaymentProfile, policy_equivalents

# Attempts that agree on these differ only in their ids, times and amounts.
_OF_A_KIND = [
    "status",
    "initiator",
    "trigger",
    "details_changed",
    *DECLINE_CODES,
    *PaymentProfile._fields,
]


def history_of(log: Log, policy: Policy) -> History:
    """Payments and tokens are numbered by their category, and `source` is the row in the log."""
    frame, events = log.attempts, log.events
    payment_numbers, payments = _numbers(frame["payment_id"], {e.payment_id for e in events})
    named = {t for e in events for t in (e.payment_method_id, e.new_payment_method_id)}
    token_numbers, tokens = _numbers(frame["payment_method_id"], named)
    news = np.array(event_rows(events, payment_numbers, token_numbers), FACT)
    own, cards = _own_fields(frame), _cards(frame, tokens)
    eras = np.searchsorted(policy.era_starts, own.at, "right")
    which, examples = group_rows([eras, *(codes_of(frame[name]) for name in _OF_A_KIND)])
    kinds, profiles, classifications = _kinds(
        frame[_OF_A_KIND].take(examples), eras[examples], policy
    )
    order = order_of(np.append(own.at, news["at"]), np.append(ranks(kinds)[which], ranks(news)))
    facts = np.empty(len(order), FACT)
    _lay_out(facts, order, kinds, which, own, news, cards)
    return History(facts, profiles, classifications, cards, payments)


class _Own(NamedTuple):
    """Columns of what differs from one attempt to the next."""

    at: Array
    resolved_at: Array
    amount: Array
    payment: Array
    token: Array
    customer: Array


@compiled
def _lay_out(
    facts: Array, order: Array, kinds: Array, which: Array, own: _Own, news: Array, cards: Array
) -> None:
    for index in range(len(facts)):
        row, fact = order[index], facts[index]
        if row >= len(which):
            facts[index] = news[row - len(which)]
        else:
            facts[index] = kinds[which[row]]
            fact["at"], fact["known_at"] = own.at[row], max(own.at[row], own.resolved_at[row])
            fact["payment"], fact["token"] = own.payment[row], own.token[row]
            fact["amount"], fact["customer"] = own.amount[row], own.customer[row]
            fact["source"] = row
        fact["card"] = NONE if fact["token"] == NONE else cards[fact["token"]]


def _numbers(column: "pd.Series[Any]", wanted: set[str | None]) -> tuple[dict[object, int], int]:
    """The numbers of the `wanted` ids, and how many ids there are with those the log lacks."""
    known, names = column.cat.categories, sorted(name for name in wanted if name)
    # Looking each name up would first index every id in the log.
    indices = np.flatnonzero(known.isin(names)).tolist() if names else []
    found = dict(zip(known[indices].tolist(), indices, strict=True))
    unused = count(len(known))
    return {name: found[name] if name in found else next(unused) for name in names}, next(unused)


def _own_fields(frame: pd.DataFrame) -> _Own:
    """A payment's customer holds for all its attempts; with none, the token stands in."""
    payment, token, named = (
        codes_of(frame[name]).astype(np.int32)
        for name in ("payment_id", "payment_method_id", "customer_id")
    )
    owner = np.full(len(frame["payment_id"].cat.categories), NONE, np.int32)
    owner[payment[named != NONE]] = named[named != NONE]
    customer, stand_in = owner[payment], token + len(frame["customer_id"].cat.categories)
    np.copyto(customer, stand_in, where=customer == NONE)
    # Copies, so that the loop is compiled once, whether or not pandas lets a column be written to.
    at, resolved_at = (column_micros(frame[name]).copy() for name in TIME_COLUMNS)
    amount = frame["amount_minor"].to_numpy(copy=True)
    return _Own(at, resolved_at, amount, payment, token, customer)


def _cards(frame: pd.DataFrame, tokens: int) -> Array:
    token, fingerprint = codes_of(frame["payment_method_id"]), codes_of(frame["fingerprint"])
    linked = fingerprint != NONE
    links = np.column_stack([token[linked], fingerprint[linked].astype(np.int32) + tokens])
    return connected_components(tokens + len(frame["fingerprint"].cat.categories), links)[:tokens]


def _kinds(
    examples: pd.DataFrame, eras: Array, policy: Policy
) -> tuple[Array, list[PaymentProfile], list[DeclineClassification]]:
    """For each example, a fact with all that the attempts like it share."""
    kinds = np.zeros(len(examples), FACT)
    kinds["kind"] = [STATUS_KINDS[status] for status in plain_values(examples["status"])]
    kinds["by_customer"] = examples["initiator"] == "customer"
    kinds["manual"] = examples["trigger"] == "manual"
    kinds["details_changed"], kinds["new_token"] = examples["details_changed"], NONE
    kinds["profile"], first = group_rows(
        [codes_of(examples[name]) for name in PaymentProfile._fields]
    )
    profiles = list(map(PaymentProfile._make, _rows(examples, PaymentProfile._fields, first)))
    kinds["described"] = np.array([is_described(p) for p in profiles], bool)[kinds["profile"]]
    return kinds, profiles, _read_declines(kinds, examples, eras, profiles, policy)


def _read_declines(
    kinds: Array,
    examples: pd.DataFrame,
    eras: Array,
    profiles: list[PaymentProfile],
    policy: Policy,
) -> list[DeclineClassification]:
    failed = np.flatnonzero(kinds["kind"] == FactKind.FAILED)
    profile, era = policy_equivalents(profiles)[kinds["profile"][failed]], eras[failed]
    codes = [codes_of(examples[name])[failed] for name in DECLINE_CODES]
    which, first = group_rows([profile, era, *codes])
    said = _rows(examples, DECLINE_CODES, failed[first])
    numbers: dict[DeclineClassification, int] = {}
    shared = [
        numbers.setdefault(policy.classification(profiles[p], c, e), len(numbers))
        for p, c, e in zip(profile[first].tolist(), said, era[first].tolist(), strict=True)
    ]
    kinds["classification"] = NONE
    kinds["classification"][failed] = np.array(shared, np.int32)[which]
    # NONE, being -1, takes the last row: that of an attempt with no decline.
    table = zip(*(read_fields(one) for one in [*numbers, None]), strict=True)
    for name, values in zip(READ_FIELDS, table, strict=True):
        kinds[name] = np.array(values, FACT[name])[kinds["classification"]]
    return list(numbers)


def _rows(frame: pd.DataFrame, names: Sequence[str], rows: Array) -> Iterator[tuple[Any, ...]]:
    return zip(*(plain_values(frame[name].take(rows)) for name in names), strict=True)
