"""The history of a whole log, built a column at a time."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from policy_gate.grouping import alike, combinations
from policy_gate.history import (
    FACT,
    NONE,
    READ_FIELDS,
    STATUS_KINDS,
    History,
    Kind,
    assemble,
    event_rows,
    is_described,
    join_tokens,
    read_fields,
)
from policy_gate.kernel import Array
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
    columns = [_values(frame[name]) for name in COLUMN_TYPES]
    return [
        Attempt(**dict(zip(COLUMN_TYPES, row, strict=True))) for row in zip(*columns, strict=True)
    ]


def instants(column: "pd.Series[Any]") -> Array:
    """Microseconds; a missing time is below every other."""
    return column.to_numpy("datetime64[us]").view(np.int64)


def history_of(frame: pd.DataFrame, events: Sequence[Event], policy: Policy) -> History:
    """Payments and tokens are numbered by their category, and `source` is the row in `frame`."""
    payment_numbers, payments = _numbers(frame["payment_id"], {e.payment_id for e in events})
    named = {t for e in events for t in (e.payment_method_id, e.new_payment_method_id)}
    token_numbers, tokens = _numbers(frame["payment_method_id"], named)
    of_events = event_rows(events, payment_numbers, token_numbers)
    facts = np.empty(len(frame) + len(of_events), FACT)
    facts[len(frame) :] = np.array(of_events, FACT)
    rows = facts[: len(frame)]
    _copy_columns(rows, frame)
    rows["profile"], profiles = _profiles(frame)
    rows["described"] = np.array([is_described(p) for p in profiles], bool)[rows["profile"]]
    readings = _read_declines(rows, frame, profiles, policy)
    return assemble(facts, profiles, readings, _cards(frame, tokens), payments)


def _numbers(column: "pd.Series[Any]", wanted: set[str | None]) -> tuple[dict[object, int], int]:
    """The numbers of the `wanted` ids, and how many ids there are with those the log lacks."""
    known, names = column.cat.categories, sorted(name for name in wanted if name)
    places = known.get_indexer(pd.Index(names)).tolist() if names else []
    unused = count(len(known))
    numbers = [next(unused) if place == NONE else place for place in places]
    return dict(zip(names, numbers, strict=True)), next(unused)


def _copy_columns(rows: Array, frame: pd.DataFrame) -> None:
    rows["at"] = at = instants(frame["attempted_at"])
    rows["known_at"] = np.maximum(at, instants(frame["resolved_at"]))
    rows["amount"] = frame["amount_minor"]
    kinds = [STATUS_KINDS[status] for status in frame["status"].cat.categories]
    rows["kind"] = np.array(kinds, np.int8)[codes_of(frame["status"])]
    rows["by_customer"] = frame["initiator"] == "customer"
    rows["manual"] = frame["trigger"] == "manual"
    rows["details_changed"] = frame["details_changed"]
    rows["payment"], rows["token"] = (
        codes_of(frame["payment_id"]),
        codes_of(frame["payment_method_id"]),
    )
    rows["new_token"] = rows["card"] = NONE
    rows["customer"] = _customers(frame)
    rows["source"] = np.arange(len(frame))


def _customers(frame: pd.DataFrame) -> Array:
    """A payment's customer holds for all its attempts; with none, the token stands in."""
    payment, named = codes_of(frame["payment_id"]), codes_of(frame["customer_id"])
    owner = np.full(len(frame["payment_id"].cat.categories), NONE, np.int32)
    owner[payment[named != NONE]] = named[named != NONE]
    token = codes_of(frame["payment_method_id"]).astype(np.int32)
    stand_in = token + len(frame["customer_id"].cat.categories)
    return np.where(owner[payment] == NONE, stand_in, owner[payment])


def _cards(frame: pd.DataFrame, tokens: int) -> Array:
    token, fingerprint = (
        codes_of(frame["payment_method_id"]),
        codes_of(frame["fingerprint"]),
    )
    linked = fingerprint != NONE
    links = np.column_stack([token[linked], fingerprint[linked].astype(np.int32) + tokens])
    return join_tokens(tokens + len(frame["fingerprint"].cat.categories), links)[:tokens]


def _profiles(frame: pd.DataFrame) -> tuple[Array, list[Profile]]:
    which, first = combinations([codes_of(frame[name]) for name in Profile._fields])
    columns = [_values(frame[name].iloc[first]) for name in Profile._fields]
    return which, [Profile._make(row) for row in zip(*columns, strict=True)]


def _read_declines(
    rows: Array, frame: pd.DataFrame, profiles: list[Profile], policy: Policy
) -> list[Any]:
    failed = np.flatnonzero(rows["kind"] == Kind.FAILED)
    profile = alike(profiles)[rows["profile"][failed]]
    era = np.searchsorted(policy.era_starts, rows["at"][failed], "right")
    which, first = combinations(
        [profile, era, *(codes_of(frame[name])[failed] for name in DECLINE_CODES)]
    )
    codes = zip(*(_values(frame[name].iloc[failed[first]]) for name in DECLINE_CODES), strict=True)
    kinds = zip(profile[first].tolist(), codes, era[first].tolist(), strict=True)
    numbers: dict[Any, int] = {}
    shared = [
        numbers.setdefault(policy.reading(profiles[p], c, e), len(numbers)) for p, c, e in kinds
    ]
    reading = np.full(len(rows), NONE, np.int32)
    reading[failed] = np.array(shared, np.int32)[which]
    rows["reading"] = reading
    # NONE, being -1, takes the last row: that of an attempt with no decline.
    table = zip(*(read_fields(one) for one in [*numbers, None]), strict=True)
    for name, values in zip(READ_FIELDS, table, strict=True):
        rows[name] = np.array(values, FACT[name])[reading]
    return list(numbers)


def codes_of(column: "pd.Series[Any]") -> Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy()
    return pd.factorize(column)[0]


def _values(column: "pd.Series[Any]") -> list[Any]:
    """Plain Python values, with None for the missing."""
    plain = column.dt.to_pydatetime() if column.name in TIME_COLUMNS else column
    return list(np.where(column.isna(), np.array(None), np.array(plain, object)).tolist())
