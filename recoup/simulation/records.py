"""Turns a journal into the attempts and events that a merchant would have on record."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recoup.domain.log import COLUMN_TYPES
from recoup.domain.records import DECLINE_CODES, Event
from recoup.domain.times import FOREVER, to_datetime
from recoup.numeric.arrays import Array
from recoup.numeric.grouping import group_rows
from recoup.simulation.codes import codes_for
from recoup.simulation.dunning import What
from recoup.simulation.population import FUNDINGS, ISSUERS_A_MARKET, NETWORKS, PROCESSORS
from recoup.simulation.truth import Cause, Truth

_BANKS = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan")
_INSTANT = pa.timestamp("us", "UTC")


def attempt_table(truth: Truth, entries: Array, known_by: int = FOREVER) -> Any:
    """An Arrow table. An outcome that comes after `known_by` is still pending."""
    rows = entries[entries["what"] <= What.OWN_PAYMENT]
    people, markets = truth.people, [market for market, _ in truth.world.markets]
    who, own = np.ascontiguousarray(rows["customer"]), rows["what"] == What.OWN_PAYMENT
    market, by_debit = people.market[who], people.by_debit[who] & ~own
    pending = rows["known_at"] >= known_by
    cause = np.where(pending, Cause.APPROVED, rows["cause"])
    debit = np.where(by_debit, market + 1, 0)
    banks = [f"{bank} Bank {m.country}" for m in markets for bank in _BANKS[:ISSUERS_A_MARKET]]
    methods = ["card", *(m.bank_debit or "card" for m in markets)]
    return pa.table(
        {
            "attempt_id": _ids("ch", rows["number"], rows["step"] + own),
            "payment_id": _ids("in", rows["number"]),
            "payment_method_id": _ids("pm", who, np.where(own, 0, rows["card"] + 1)),
            "customer_id": _ids("cus", who),
            "attempted_at": pa.array(rows["at"], _INSTANT),
            "status": _words(["succeeded", "failed", "pending"], (cause > 0) + 2 * pending),
            "amount_minor": people.amount_minor[who],
            "currency": _words([m.currency for m in markets], market),
            "country": _words([m.country for m in markets], market),
            "timezone": _words([m.timezone for m in markets], market),
            "issuer": _words(banks, people.issuer[who]),
            "method": _words(methods, debit),
            "network": _words([*NETWORKS, None], np.where(by_debit, -1, people.network[who])),
            "funding": _words([*FUNDINGS, None], np.where(by_debit, -1, people.funding[who])),
            "processor": _words(PROCESSORS, people.processor[who]),
            **_decline_columns(truth, who, cause, debit),
            "initiator": _words(["merchant", "customer"], own.astype(int)),
            "resolved_at": pa.array(rows["known_at"], _INSTANT, mask=~by_debit | pending),
            "details_changed": pa.array(rows["new_details"]),
            "billing_period_days": np.full(len(rows), 30, np.int16),
        }
    )


def attempt_frame(table: Any) -> pd.DataFrame:
    """The table with every column of a log."""
    for name in ("payment_id", "payment_method_id", "customer_id"):
        index = table.schema.get_field_index(name)
        table = table.set_column(index, name, table[name].dictionary_encode())
    frame: pd.DataFrame = table.to_pandas()
    absent: dict[str, Any] = {"trigger": "scheduled", "mandate_forbids_retry": False}
    frame = frame.assign(**{name: absent.get(name) for name in COLUMN_TYPES if name not in frame})
    return frame[list(COLUMN_TYPES)].astype(COLUMN_TYPES)


def events_of(entries: Array) -> list[Event]:
    news = entries[entries["what"] >= What.UPDATE]
    return [_event(*row) for row in news[["what", "at", "number", "customer", "card"]].tolist()]


def _event(what: int, at: int, number: int, customer: int, card: int) -> Event:
    about: dict[str, Any] = {"type": "payment_disputed", "payment_id": f"in_{number}"}
    if what == What.CANCELLATION:
        about |= {"type": "payment_closed", "reason": "cancelled"}
    elif what == What.UPDATE:
        about = {
            "type": "payment_method_updated",
            "payment_method_id": f"pm_{customer}_{card + 1}",
            "new_payment_method_id": f"pm_{customer}_{card + 2}",
            "verified": True,
        }
    return Event(event_id=f"ev_{number}_{what}", occurred_at=to_datetime(at), **about)


def _ids(prefix: str, *numbers: Array) -> Any:
    return pc.binary_join_element_wise(prefix, *(pc.cast(n, pa.string()) for n in numbers), "_")


def _words(words: Sequence[str | None], which: Array) -> Any:
    encoded = pa.array(words, pa.string()).dictionary_encode()
    return encoded.take(which % len(words))


def _decline_columns(truth: Truth, who: Array, cause: Array, debit: Array) -> dict[str, Any]:
    people, debits = truth.people, [None, *(m.bank_debit for m, _ in truth.world.markets)]
    kinds = (cause, debit, people.processor[who], people.network[who], truth.funds_advice(who))
    which, examples = group_rows(kinds)
    codes = [
        codes_for(Cause(c), debits[d], processor, network, advice)
        for c, d, processor, network, advice in np.transpose([one[examples] for one in kinds])
    ]
    return {
        name: _words([c[k] for c in codes] or [None], which) for k, name in enumerate(DECLINE_CODES)
    }
