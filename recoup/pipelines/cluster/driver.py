"""Distributes a log's files over Dask workers. Dask recomputes the results of a lost worker."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log
from recoup.pipelines.cluster import tasks
from recoup.pipelines.dataset import sort_dataset
from recoup.pipelines.ingest import ReadOptions, read_log
from recoup.policy_gate.policy import Policy

if TYPE_CHECKING:
    import xgboost

    from recoup.training.fitting.results import TrainingSample

# Training uses fewer attempts than this even on one machine, so more would only cost memory.
_MAX_SAMPLED_ATTEMPTS = 3_000_000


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
        """Return the timing dataset, and the number of attempts in the log."""
        partitions, attempts = self._read_partitions(paths, options, policy, progress)
        tables = self._client.gather(
            self._client.map(tasks.build_dataset, partitions, policy=policy)
        )
        return sort_dataset(pd.concat(tables, ignore_index=True)), attempts

    def sample(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        policy: Policy,
        progress: Callable[[str], None],
    ) -> Log:
        """Validate the whole log, and return a sample as large as training can use."""
        partitions, attempts = self._read_partitions(paths, options, policy, progress)
        share = min(1.0, _MAX_SAMPLED_ATTEMPTS / attempts)
        progress(f"Checking {attempts:,} attempts, and taking {share:.0%} of the customers")
        samples = self._client.map(tasks.validate_and_sample, partitions, share=share)
        return tasks.concat_logs(self._client.gather(samples), policy)

    def train_booster(
        self,
        params: dict[str, Any],
        training: "TrainingSample",
        validation: "TrainingSample | None",
        rounds: int,
        patience: int,
    ) -> "xgboost.Booster":
        """Train XGBoost on the workers, stopping early if there is a validation sample."""
        from xgboost import dask as xgboost_dask

        result = xgboost_dask.train(
            self._client,
            params,
            self._matrix(training),
            rounds,
            evals=[(self._matrix(validation), "validation")] if validation else None,
            early_stopping_rounds=patience if validation else None,
            verbose_eval=False,
        )
        booster: xgboost.Booster = result["booster"]
        return booster

    def _matrix(self, sample: "TrainingSample") -> Any:
        from dask.array import from_array
        from xgboost.dask import DaskDMatrix

        rows = -(-len(sample.label) // max(len(self._client.nthreads()), 1))
        arguments = {
            name: from_array(value, chunks={0: rows}) if isinstance(value, np.ndarray) else value  # type: ignore[no-untyped-call]
            for name, value in sample._asdict().items()
        }
        return DaskDMatrix(self._client, **arguments, enable_categorical=True)

    def _read_partitions(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        policy: Policy,
        progress: Callable[[str], None],
    ) -> tuple[list[Any], int]:
        """Return futures of partitions with no id in common, and the total number of attempts."""
        client, files = self._client, _parquet_files(paths)
        progress(f"Reading {len(files):,} files on {len(client.nthreads())} workers")
        # Not `pure`: a file may have changed since the cluster last read it.
        partitions = client.map(
            read_log, files, options=_with_absolute_paths(options), policy=policy, pure=False
        )
        ids, uses = np.unique(
            np.concatenate(client.gather(client.map(tasks.hashed_ids, partitions))),
            return_counts=True,
        )
        if len(shared := ids[uses > 1]):
            progress(
                f"{len(shared):,} ids are in several files, so one worker takes their attempts"
            )
            linked = client.map(tasks.select_linked, partitions, shared=shared, linked=True)
            partitions = client.map(tasks.select_linked, partitions, shared=shared, linked=False)
            partitions.append(client.submit(tasks.concat_logs, linked, policy))
        return partitions, sum(client.gather(client.map(tasks.attempt_count, partitions)))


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


def _with_absolute_paths(options: ReadOptions) -> ReadOptions:
    """Make the paths absolute, because each worker has its own working directory."""
    events, mapping = (path and Path(path).resolve() for path in (options.events, options.mapping))
    return replace(options, events=events, mapping=mapping)
