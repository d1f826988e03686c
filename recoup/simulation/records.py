"""Converts simulated entries into the attempts and events of a merchant's log."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recoup.domain.attribute_columns import attribute_columns, column_from_values
from recoup.domain.attributes import PREFIX
from recoup.domain.log import COLUMN_TYPES
from recoup.domain.records import DECLINE_CODES, Event
from recoup.domain.times import FOREVER, to_datetime
from recoup.numeric.arrays import Array
from recoup.numeric.grouping import group_rows
from recoup.simulation.codes import codes_for
from recoup.simulation.dunning import EntryKind, is_attempt
from recoup.simulation.population import FUNDING_TYPES, ISSUER_NAMES, NETWORKS, PROCESSORS
from recoup.simulation.truth import Cause, GroundTruth

_TIMESTAMP = pa.timestamp("us", "UTC")


def attempt_table(truth: GroundTruth, entries: Array, known_by: int = FOREVER) -> Any:
    """Return the attempts as an Arrow table. An outcome not known by `known_by` is pending."""
    rows = entries[is_attempt(entries)]
    customers, markets = truth.customers, [market for market, _ in truth.world.markets]
    customer, by_customer = (
        np.ascontiguousarray(rows["customer"]),
        rows["kind"] == EntryKind.CUSTOMER_PAYMENT,
    )
    market = customers.market[customer]
    by_debit = customers.uses_bank_debit[customer] & ~by_customer
    pending = rows["known_at"] >= known_by
    cause = np.where(pending, Cause.APPROVED, rows["cause"])
    # An index into `methods`: 0 is a card, and each market's bank debit follows.
    method_index = np.where(by_debit, market + 1, 0)
    issuers = [f"{bank} Bank {m.country}" for m in markets for bank in ISSUER_NAMES]
    methods = ["card", *(m.bank_debit or "card" for m in markets)]
    return pa.table(
        {
            "attempt_id": _ids("ch", rows["number"], rows["attempts"] + by_customer),
            "payment_id": _ids("in", rows["number"]),
            "payment_method_id": _ids("pm", customer, np.where(by_customer, 0, rows["card"] + 1)),
            "customer_id": _ids("cus", customer),
            "attempted_at": pa.array(rows["at"], _TIMESTAMP),
            "status": _labels(
                ["succeeded", "failed", "pending"], (cause != Cause.APPROVED) + 2 * pending
            ),
            "amount_minor": customers.amount_minor[customer],
            "currency": _labels([m.currency for m in markets], market),
            "country": _labels([m.country for m in markets], market),
            "timezone": _labels([m.timezone for m in markets], market),
            "issuer": _labels(issuers, customers.issuer[customer]),
            "method": _labels(methods, method_index),
            "network": _labels(
                [*NETWORKS, None], np.where(by_debit, -1, customers.network[customer])
            ),
            "funding": _labels(
                [*FUNDING_TYPES, None], np.where(by_debit, -1, customers.funding[customer])
            ),
            "processor": _labels(PROCESSORS, customers.processor[customer]),
            **_decline_columns(truth, customer, cause, method_index),
            "initiator": _labels(["merchant", "customer"], by_customer.astype(int)),
            "resolved_at": pa.array(rows["known_at"], _TIMESTAMP, mask=~by_debit | pending),
            "details_changed": pa.array(rows["details_changed"]),
            "billing_period_days": np.full(len(rows), 30, np.int16),
            **{PREFIX + name: values for name, values in truth.attributes(rows).items()},
        }
    )


def attempt_frame(table: Any) -> pd.DataFrame:
    """Convert an `attempt_table` to a data frame that has every column of a log."""
    for name in ("payment_id", "payment_method_id", "customer_id"):
        index = table.schema.get_field_index(name)
        table = table.set_column(index, name, table[name].dictionary_encode())
    frame: pd.DataFrame = table.to_pandas()
    defaults: dict[str, Any] = {"trigger": "scheduled", "mandate_forbids_retry": False}
    frame = frame.assign(**{name: defaults.get(name) for name in COLUMN_TYPES if name not in frame})
    attributes = {n: column_from_values(frame[n].tolist()) for n in attribute_columns(frame)}
    return frame[list(COLUMN_TYPES)].astype(COLUMN_TYPES).assign(**attributes)


def events_of(entries: Array) -> list[Event]:
    events = entries[~is_attempt(entries)][["kind", "at", "number", "customer", "card"]]
    return [_event(*row) for row in events.tolist()]


def _event(kind: int, at: int, number: int, customer: int, card: int) -> Event:
    fields: dict[str, Any] = {"type": "payment_disputed", "payment_id": f"in_{number}"}
    if kind == EntryKind.CANCELLATION:
        fields |= {"type": "payment_closed", "reason": "cancelled"}
    elif kind == EntryKind.CARD_UPDATE:
        fields = {
            "type": "payment_method_updated",
            "payment_method_id": f"pm_{customer}_{card + 1}",
            "new_payment_method_id": f"pm_{customer}_{card + 2}",
            "verified": True,
        }
    return Event(event_id=f"ev_{number}_{kind}", occurred_at=to_datetime(at), **fields)


def _ids(prefix: str, *numbers: Array) -> Any:
    return pc.binary_join_element_wise(prefix, *(pc.cast(n, pa.string()) for n in numbers), "_")


def _labels(labels: Sequence[str | None], indices: Array) -> Any:
    """Return `labels[indices]` as a dictionary-encoded Arrow array. Index -1 is the last label."""
    encoded = pa.array(labels, pa.string()).dictionary_encode()
    return encoded.take(indices % len(labels))


def _decline_columns(
    truth: GroundTruth, customer: Array, cause: Array, method_index: Array
) -> dict[str, Any]:
    """Return the three code columns. Each distinct kind of decline is looked up once."""
    bank_debits = [None, *(market.bank_debit for market, _ in truth.world.markets)]
    processor, network = truth.customers.processor[customer], truth.customers.network[customer]
    keys = (cause, method_index, processor, network, truth.funds_advice(customer))
    group, example_rows = group_rows(keys)
    distinct_keys = np.transpose([key[example_rows] for key in keys])
    codes = [
        codes_for(Cause(cause_number), bank_debits[method], *indices)
        for cause_number, method, *indices in distinct_keys
    ]
    return {
        name: _labels([row[column] for row in codes] or [None], group)
        for column, name in enumerate(DECLINE_CODES)
    }
