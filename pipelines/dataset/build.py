"""Builds a log's timing dataset."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from features.dataset import timing_dataset
from pipelines.log import Log
from policy_gate.policy import Policy
from policy_gate.policy_file import load_policy


def dataset_of(log: Log, policy: Policy | None = None) -> pd.DataFrame:
    """The policy says how decline codes are read, and what currencies are worth."""
    policy = load_policy(policy)
    return in_order(timing_dataset(log.attempts, log.history(policy), policy.usd_rates))


def in_order(dataset: pd.DataFrame) -> pd.DataFrame:
    """By time and then id, so that the order does not depend on how the log was split."""
    keys = pa.table({name: pa.array(dataset[name]) for name in ("attempted_at", "attempt_id")})
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
    return dataset.take(order.to_numpy()).reset_index(drop=True)
