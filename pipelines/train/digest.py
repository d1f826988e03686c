"""Tells one training set from another."""

import hashlib

import msgspec
import numpy as np
import pandas as pd

from pipelines.log import Log
from policy_gate.reports import IDENTITIES


def digest_of(log: Log) -> str:
    """The same for the same attempts and events, in any file format and any order."""
    # Identities only name an attempt, and are the slowest to hash.
    frame = log.attempts.drop(columns=list(IDENTITIES)).dropna(axis="columns", how="all")
    rows = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    digest = hashlib.sha256(np.sort(rows).tobytes())
    digest.update(b"\n".join(sorted(map(msgspec.json.encode, log.events))))
    return digest.hexdigest()[:16]
