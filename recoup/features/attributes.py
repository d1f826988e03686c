"""The merchant's attributes as they were known at each attempt."""

from collections.abc import Sequence

import numpy as np

from recoup.domain.attributes import AttributeValue, feature_value
from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled
from recoup.policy_gate.history import NONE, History, LogAttributes, RequestAttributes


def attribute_names(history: History) -> list[str]:
    return history.attributes.names()


def attribute_values(
    history: History, name: str, indices: Array | Sequence[int]
) -> Sequence[str | float | None]:
    """The attribute at each of the attempts that `indices` select from `history.facts`.

    That is the attempt's own value, or else the latest on an earlier attempt of the same customer,
    or else None. Numbers are floats, and booleans are "true" and "false".
    """
    rows, attributes = np.asarray(indices, np.intp), history.attributes
    if isinstance(attributes, RequestAttributes):
        return _from_requests(history.facts, attributes, name, rows)
    codes, values = coded_attribute(history.facts, attributes, name)
    codes = codes[rows]
    found = np.full(len(rows), None, object)
    found[codes != NONE] = values[codes[codes != NONE]]
    return list(found.tolist())


def coded_attribute(facts: Array, attributes: LogAttributes, name: str) -> tuple[Array, Array]:
    """For each fact of a log, NONE or an index into the values, which are returned too."""
    codes = np.full(len(facts), NONE, np.int64)
    if name not in attributes.columns:
        return codes, np.empty(0, object)
    by_row, values = attributes.columns[name]
    # Only attempts have a customer.
    customers = np.array(facts["customer"])
    codes[customers != NONE] = by_row[facts["source"][customers != NONE]]
    if (codes[customers != NONE] == NONE).any():
        _carry_forward(codes, customers, np.full(customers.max() + 1, NONE, np.int64))
    return codes, values


@compiled
def _carry_forward(codes: Array, customers: Array, latest: Array) -> None:
    for index in range(len(codes)):
        if codes[index] != NONE:
            latest[customers[index]] = codes[index]
        elif customers[index] != NONE:
            codes[index] = latest[customers[index]]


def _from_requests(
    facts: Array, attributes: RequestAttributes, name: str, rows: Array
) -> list[str | float | None]:
    if not attributes.by_attempt:
        return [None] * len(rows)
    latest: dict[int, AttributeValue | None] = {}
    known = []
    given_on = attributes.by_attempt.get
    keys = zip(facts["payment"].tolist(), facts["source"].tolist(), strict=True)
    for customer, key in zip(facts["customer"].tolist(), keys, strict=True):
        if customer != NONE and (given := given_on(key)) and name in given:
            latest[customer] = given[name]
        known.append(latest.get(customer))
    return [
        None if (value := known[row]) is None else feature_value(value) for row in rows.tolist()
    ]
