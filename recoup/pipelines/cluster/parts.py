"""What a worker does with one part of a log."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recoup.domain.log import COLUMN_TYPES, Log
from recoup.numeric.arrays import Array
from recoup.pipelines.dataset import dataset_of
from recoup.pipelines.ingest import read_log
from recoup.pipelines.validation import check_log
from recoup.policy_gate.history import NONE, connected_components
from recoup.policy_gate.merging import distinct_events
from recoup.policy_gate.policy import Policy

# Attempts that share any of these bear on each other's features.
_LINKING = ("payment_id", "payment_method_id", "fingerprint", "customer_id")


def size(log: Log) -> int:
    return len(log.attempts)


def hashed_ids(log: Log) -> Array:
    return np.concatenate([_hashes(log, name) for name in _LINKING])


def linked_to(log: Log, shared: Array, wanted: bool) -> Log:
    """The attempts that are linked, however distantly, to a shared id; or else all the others."""
    group = _groups(log)
    is_shared = np.isin(hashed_ids(log), shared)
    linked = np.isin(group[log.attempts["payment_id"].cat.codes], group[is_shared])
    return log if not wanted and not linked.any() else _rows(log, linked == wanted)


def joined(parts: Sequence[Log], policy: Policy) -> Log:
    """Reading them again joins any attempt that was in two files."""
    frames = [part.attempts for part in parts if len(part.attempts)]
    if not frames:
        return parts[0]
    events = distinct_events(event for part in parts for event in part.events)
    attempts = pd.concat(frames, ignore_index=True).astype(COLUMN_TYPES)
    return Log(read_log(attempts, policy=policy).attempts, events)


def dataset_part(log: Log, policy: Policy) -> pd.DataFrame | None:
    if log.attempts.empty:
        return None
    table = dataset_of(log, policy)
    # A category's dictionary has every id in the part, and need not travel.
    return table.astype(dict.fromkeys(("payment_id", "customer_id"), "str"))


def checked_sample(log: Log, share: float) -> Log:
    """Whole customers, chosen by their ids, so that the same log gives the same sample."""
    if log.attempts.empty:
        return log
    check_log(log)
    # A group is numbered by its first payment.
    draws = _hashes(log, "payment_id")[_groups(log)[log.attempts["payment_id"].cat.codes]]
    return _rows(log, draws / 2.0**64 <= share)


def _hashes(log: Log, name: str) -> Array:
    ids = log.attempts[name].cat.categories.to_numpy(object)
    return pd.util.hash_array(ids, hash_key=name.ljust(16)[:16], categorize=False)


def _groups(log: Log) -> Array:
    """For each id, in the order of `hashed_ids`, a number that all linked ids have."""
    columns = [log.attempts[name].cat for name in _LINKING]
    starts = np.cumsum([0, *(len(column.categories) for column in columns)])
    payment, *others = (column.codes.to_numpy(np.int32) for column in columns)
    links = [
        np.column_stack([payment, codes + start])[codes != NONE]
        for codes, start in zip(others, starts[1:], strict=False)
    ]
    return connected_components(int(starts[-1]), np.concatenate(links).astype(np.int32))


def _rows(log: Log, wanted: Array) -> Log:
    attempts = log.attempts[wanted].reset_index(drop=True)
    trimmed = {name: attempts[name].cat.remove_unused_categories() for name in _LINKING}
    return Log(attempts.assign(**trimmed), log.events)
