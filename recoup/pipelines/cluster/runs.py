"""Spreads a log's files over the workers. Dask makes again whatever a lost worker held."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log
from recoup.pipelines.cluster import parts
from recoup.pipelines.dataset import in_order
from recoup.pipelines.ingest import ReadOptions, read_log
from recoup.policy_gate.policy import Policy

if TYPE_CHECKING:
    import xgboost

    from recoup.training.fitting.results import TrainingSample

# The fit reads fewer attempts than this even on one machine, so more would only cost memory.
MOST_SAMPLED = 3_000_000


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    def dataset(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        policy: Policy,
        progress: Callable[[str], None],
    ) -> tuple[pd.DataFrame, int]:
        """The timing dataset, and the number of attempts behind it."""
        logs, attempts = self._logs(paths, options, policy, progress)
        tables = self._client.gather(self._client.map(parts.dataset_part, logs, policy=policy))
        return in_order(pd.concat(tables, ignore_index=True)), attempts

    def sample(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        policy: Policy,
        progress: Callable[[str], None],
    ) -> Log:
        """Checks all of the log, and brings back as much as a fit can use."""
        logs, attempts = self._logs(paths, options, policy, progress)
        share = min(1.0, MOST_SAMPLED / attempts)
        progress(f"Checking {attempts:,} attempts, and taking {share:.0%} of the customers")
        samples = self._client.map(parts.checked_sample, logs, share=share)
        return parts.joined(self._client.gather(samples), policy)

    def grow(
        self,
        params: dict[str, Any],
        earlier: "TrainingSample",
        later: "TrainingSample",
        rounds: int,
        patience: int,
    ) -> "xgboost.Booster":
        from xgboost import dask as on_dask

        grown = on_dask.train(
            self._client,
            params,
            self._matrix(earlier),
            rounds,
            evals=[(self._matrix(later), "later")],
            early_stopping_rounds=patience,
            verbose_eval=False,
        )
        booster: xgboost.Booster = grown["booster"]
        return booster

    def _matrix(self, sample: "TrainingSample") -> Any:
        from dask.array import from_array
        from xgboost.dask import DaskDMatrix

        from recoup.model.pay_cycle.workspace import MARGIN, MODEL_FEATURES

        rows = -(-len(sample.table) // max(len(self._client.nthreads()), 1))
        columns = (sample.table, sample.succeeded, sample.table[:, MARGIN])
        table, succeeded, margin = (from_array(one, chunks={0: rows}) for one in columns)  # type: ignore[no-untyped-call]
        return DaskDMatrix(
            self._client, table, succeeded, base_margin=margin, feature_names=list(MODEL_FEATURES)
        )

    def _logs(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        policy: Policy,
        progress: Callable[[str], None],
    ) -> tuple[list[Any], int]:
        """Parts that share no customer, payment or card, and how many attempts they hold."""
        client, files = self._client, _parquet_files(paths)
        progress(f"Reading {len(files):,} files on {len(client.nthreads())} workers")
        # Not `pure`: a file may have changed since the cluster last read it.
        logs = client.map(read_log, files, options=_anchored(options), policy=policy, pure=False)
        ids, uses = np.unique(
            np.concatenate(client.gather(client.map(parts.hashed_ids, logs))), return_counts=True
        )
        if len(shared := ids[uses > 1]):
            progress(
                f"{len(shared):,} ids are in several files, so one worker takes their attempts"
            )
            tied = client.map(parts.linked_to, logs, shared=shared, wanted=True)
            logs = client.map(parts.linked_to, logs, shared=shared, wanted=False)
            logs.append(client.submit(parts.joined, tied, policy))
        return logs, sum(client.gather(client.map(parts.size, logs)))


def _parquet_files(paths: Sequence[Path]) -> list[Path]:
    files = [
        file
        for path in paths
        for file in (sorted(path.rglob("*.parquet")) if path.is_dir() else [path])
    ]
    if not files or any(file.suffix.lower() != ".parquet" for file in files):
        raise InvalidInputError(
            "--dask reads Parquet files, split by customer, that every worker can open"
        )
    return [file.resolve() for file in files]


def _anchored(options: ReadOptions) -> ReadOptions:
    """Workers run in folders of their own."""
    events, mapping = (path and Path(path).resolve() for path in (options.events, options.mapping))
    return replace(options, events=events, mapping=mapping)
