"""What became of each failed payment in the log: its retries, and how it ended."""

from typing import NamedTuple

import numpy as np

from recoup.domain.times import DAY, NEVER
from recoup.features.observations import timed_retries
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE, FactKind, History
from recoup.policy_gate.vocabulary import SOFT

MAX_STEPS = 20


class Trajectories(NamedTuple):
    """A row for each payment. `indices` and `times` have a column for each retry, padded.

    A retry is `timed` if its outcome can be put down to its time, and `final` if it met a decline
    that allows no more. A payment may instead end `paid` another way or `closed`, in the
    `open_days` for which it was watched. `recovered` is true however the money came.
    """

    indices: Array
    times: Array
    timed: Array
    succeeded: Array
    final: Array
    paid: Array
    closed: Array
    open_days: Array
    recovered: Array


def is_soft(history: History, indices: Array) -> Array:
    bucket = history.facts["bucket"][indices]
    return (bucket != NONE) & (bucket < len(SOFT))  # type: ignore[no-any-return]


def trajectories_of(history: History, failures: Array, window_days: float) -> Trajectories:
    facts, size = history.facts, len(failures)
    opened = facts["at"][failures]
    watched_until = np.minimum(opened + round(window_days * DAY), facts["at"][-1])
    indices, row = _later_facts(history, failures)
    kind, at = facts["kind"][indices], facts["at"][indices]
    by_merchant = (kind <= FactKind.PENDING) & ~facts["by_customer"][indices]
    settles = (kind == FactKind.SUCCEEDED) | (kind == FactKind.PAID)
    ends = settles | (kind == FactKind.CLOSED) | (by_merchant & ~is_soft(history, indices))
    ends_at = np.full(size, len(facts))
    np.minimum.at(ends_at, row[ends], indices[ends])

    retry = by_merchant & (indices <= ends_at[row])
    retries = _side_by_side(indices[retry], row[retry], size)
    timed = np.isin(retries, timed_retries(history))
    succeeded = timed & (facts["kind"][retries] == FactKind.SUCCEEDED)
    in_time = at <= watched_until[row]
    ending = (indices == ends_at[row]) & in_time
    watched_until[row[ending]] = at[ending]

    def any_of(chosen: Array) -> Array:
        return np.bincount(row[chosen], minlength=size) > 0

    return Trajectories(
        indices=retries,
        times=np.where(retries == NONE, NEVER, facts["at"][retries]),
        timed=timed,
        succeeded=succeeded,
        final=timed & ~succeeded & ~is_soft(history, retries),
        paid=any_of(ending & settles) & ~succeeded.any(axis=1),
        closed=any_of(ending & (kind == FactKind.CLOSED)),
        open_days=(watched_until - opened) / DAY,
        recovered=any_of(settles),
    )


def _later_facts(history: History, failures: Array) -> tuple[Array, Array]:
    """The places of these payments' later attempts and endings, and the row that each is of."""
    facts = history.facts
    # The spare last item answers for NONE.
    row_of = np.full(history.payments + 1, NONE)
    row_of[facts["payment"][failures]] = np.arange(len(failures))
    row = row_of[facts["payment"]]
    indices = np.flatnonzero((row != NONE) & (facts["kind"] <= FactKind.CLOSED))
    indices = indices[indices > failures[row[indices]]]
    indices = indices[np.argsort(row[indices], kind="stable")]
    return indices, row[indices]


def _side_by_side(values: Array, row: Array, rows: int) -> Array:
    column = np.arange(len(row)) - np.searchsorted(row, row)
    table = np.full((rows, min(column.max(initial=0) + 1, MAX_STEPS)), NONE)
    fits = column < MAX_STEPS
    table[row[fits], column[fits]] = values[fits]
    return table
