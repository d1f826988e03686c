"""The history of a whole log, built a column at a time."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from policy_gate.declines import Reading
from policy_gate.grouping import alike, combinations
from policy_gate.history import (
    FACT,
    NONE,
    READ_FIELDS,
    STATUS_KINDS,
    History,
    Kind,
    event_rows,
    is_described,
    join_tokens,
    order_of,
    ranks,
    read_fields,
)
from policy_gate.kernel import Array, entry
from policy_gate.policy import Policy
from policy_gate.records import DECLINE_CODES, Attempt, Event
from policy_gate.segments import Profile

TIME_COLUMNS = ("attempted_at", "resolved_at")
_TYPES = {
    "attempted_at": "datetime64[us, UTC]",
    "resolved_at": "datetime64[us, UTC]",
    "attempt_id": "str",
    "provider_reference": "str",
    "decision_id": "str",
    "amount_minor": "int64",
    "details_changed": "bool",
    "mandate_forbids_retry": "bool",
    "propensity": "float64",
    "billing_period_days": "Int64",
}
# A log's frame has every field, each attempt once, and values as `Attempt` keeps them.
COLUMN_TYPES: dict[str, Any] = {
    name: _TYPES.get(name, "category") for name in Attempt.__struct_fields__
}
# Attempts that agree on these differ only in their ids, times and amounts.
_OF_A_KIND = ["status", "initiator", "trigger", "details_changed", *DECLINE_CODES, *Profile._fields]


def frame_of(attempts: Sequence[Attempt]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: pd.Series([getattr(attempt, name) for attempt in attempts], dtype=object).astype(
                kind
            )
            for name, kind in COLUMN_TYPES.items()
        }
    )


def attempts_of(frame: pd.DataFrame) -> list[Attempt]:
    names = [name for name in COLUMN_TYPES if frame[name].notna().any()]
    rows = zip(*(plain_values(frame[name]) for name in names), strict=True)
    return [Attempt(**dict(zip(names, row, strict=True))) for row in rows]


def instants(column: "pd.Series[Any]") -> Array:
    """Microseconds; a missing time is below every other."""
    return column.to_numpy("datetime64[us]").view(np.int64)


def codes_of(column: "pd.Series[Any]") -> Array:
    """A number for each value, and NONE for the missing."""
    if isinstance(column.array, pd.Categorical):
        return column.array.codes
    return column.to_numpy() if column.dtype == bool else pd.factorize(column, size_hint=64)[0]


def history_of(frame: pd.DataFrame, events: Sequence[Event], policy: Policy) -> History:
    """Payments and tokens are numbered by their category, and `source` is the row in `frame`."""
    payment_numbers, payments = _numbers(frame["payment_id"], {e.payment_id for e in events})
    named = {t for e in events for t in (e.payment_method_id, e.new_payment_method_id)}
    token_numbers, tokens = _numbers(frame["payment_method_id"], named)
    news = np.array(event_rows(events, payment_numbers, token_numbers), FACT)
    own, cards = _own_fields(frame), _cards(frame, tokens)
    eras = np.searchsorted(policy.era_starts, own.at, "right")
    which, examples = combinations([eras, *(codes_of(frame[name]) for name in _OF_A_KIND)])
    kinds, profiles, readings = _kinds(frame[_OF_A_KIND].take(examples), eras[examples], policy)
    order = order_of(np.append(own.at, news["at"]), np.append(ranks(kinds)[which], ranks(news)))
    facts = np.empty(len(order), FACT)
    _lay_out(facts, order, kinds, which, own, news, cards)
    return History(facts, profiles, readings, cards, payments)


class _Own(NamedTuple):
    """Columns of what differs from one attempt to the next."""

    at: Array
    resolved_at: Array
    amount: Array
    payment: Array
    token: Array
    customer: Array


@entry
def _lay_out(
    facts: Array, order: Array, kinds: Array, which: Array, own: _Own, news: Array, cards: Array
) -> None:
    for place in range(len(facts)):
        row, fact = order[place], facts[place]
        if row >= len(which):
            facts[place] = news[row - len(which)]
        else:
            facts[place] = kinds[which[row]]
            fact["at"], fact["known_at"] = own.at[row], max(own.at[row], own.resolved_at[row])
            fact["payment"], fact["token"] = own.payment[row], own.token[row]
            fact["amount"], fact["customer"] = own.amount[row], own.customer[row]
            fact["source"] = row
        fact["card"] = NONE if fact["token"] == NONE else cards[fact["token"]]


def _numbers(column: "pd.Series[Any]", wanted: set[str | None]) -> tuple[dict[object, int], int]:
    """The numbers of the `wanted` ids, and how many ids there are with those the log lacks."""
    known, names = column.cat.categories, sorted(name for name in wanted if name)
    # Looking each name up would first index every id in the log.
    places = np.flatnonzero(known.isin(names)).tolist() if names else []
    found = dict(zip(known[places].tolist(), places, strict=True))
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
    at, resolved_at = (instants(frame[name]).copy() for name in TIME_COLUMNS)
    amount = frame["amount_minor"].to_numpy(copy=True)
    return _Own(at, resolved_at, amount, payment, token, customer)


def _cards(frame: pd.DataFrame, tokens: int) -> Array:
    token, fingerprint = codes_of(frame["payment_method_id"]), codes_of(frame["fingerprint"])
    linked = fingerprint != NONE
    links = np.column_stack([token[linked], fingerprint[linked].astype(np.int32) + tokens])
    return join_tokens(tokens + len(frame["fingerprint"].cat.categories), links)[:tokens]


def _kinds(
    examples: pd.DataFrame, eras: Array, policy: Policy
) -> tuple[Array, list[Profile], list[Reading]]:
    """For each example, a fact with all that the attempts like it share."""
    kinds = np.zeros(len(examples), FACT)
    kinds["kind"] = [STATUS_KINDS[status] for status in plain_values(examples["status"])]
    kinds["by_customer"] = examples["initiator"] == "customer"
    kinds["manual"] = examples["trigger"] == "manual"
    kinds["details_changed"], kinds["new_token"] = examples["details_changed"], NONE
    kinds["profile"], first = combinations([codes_of(examples[name]) for name in Profile._fields])
    profiles = list(map(Profile._make, _rows(examples, Profile._fields, first)))
    kinds["described"] = np.array([is_described(p) for p in profiles], bool)[kinds["profile"]]
    return kinds, profiles, _read_declines(kinds, examples, eras, profiles, policy)


def _read_declines(
    kinds: Array, examples: pd.DataFrame, eras: Array, profiles: list[Profile], policy: Policy
) -> list[Reading]:
    failed = np.flatnonzero(kinds["kind"] == Kind.FAILED)
    profile, era = alike(profiles)[kinds["profile"][failed]], eras[failed]
    codes = [codes_of(examples[name])[failed] for name in DECLINE_CODES]
    which, first = combinations([profile, era, *codes])
    said = _rows(examples, DECLINE_CODES, failed[first])
    numbers: dict[Reading, int] = {}
    shared = [
        numbers.setdefault(policy.reading(profiles[p], c, e), len(numbers))
        for p, c, e in zip(profile[first].tolist(), said, era[first].tolist(), strict=True)
    ]
    kinds["reading"] = NONE
    kinds["reading"][failed] = np.array(shared, np.int32)[which]
    # NONE, being -1, takes the last row: that of an attempt with no decline.
    table = zip(*(read_fields(one) for one in [*numbers, None]), strict=True)
    for name, values in zip(READ_FIELDS, table, strict=True):
        kinds[name] = np.array(values, FACT[name])[kinds["reading"]]
    return list(numbers)


def _rows(frame: pd.DataFrame, names: Sequence[str], rows: Array) -> Iterator[tuple[Any, ...]]:
    return zip(*(plain_values(frame[name].take(rows)) for name in names), strict=True)


def plain_values(column: "pd.Series[Any]") -> list[Any]:
    """Plain Python values, with None for the missing."""
    if isinstance(column.array, pd.Categorical):
        # Converting a categorical would convert all of its categories.
        which, used = pd.factorize(column.array.codes)
        words = column.array.categories.array.take(used, allow_fill=True)
        return list(np.array(plain_values(pd.Series(words)), object)[which].tolist())
    plain = column.dt.to_pydatetime() if column.name in TIME_COLUMNS else column
    return list(np.where(column.isna(), np.array(None), np.array(plain, object)).tolist())
