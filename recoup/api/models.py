"""Simulating, training, comparing and promoting, from Python. The commands call these too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log
from recoup.evaluation import promotion
from recoup.evaluation.comparison.results import Comparison
from recoup.evaluation.experiments import lifecycle
from recoup.evaluation.promotion import Promotion, Rollback
from recoup.ledger.as_log import ledger_as_log
from recoup.ledger.database import Ledger
from recoup.pipelines.cluster import connected
from recoup.pipelines.ingest import ReadOptions, Source, read_log
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_file import load_policy
from recoup.settings import Settings
from recoup.simulation import simulate as simulator
from recoup.simulation.merchant import Merchant
from recoup.training import registry as versions
from recoup.training.registry import Change, Registry, Version

# Training and comparing import XGBoost, which promoting and listing should not wait for.
if TYPE_CHECKING:
    from recoup.pipelines.compare import ComparisonContext
    from recoup.pipelines.train import Trained


def simulate(
    customers: int = 5000,
    *,
    months: int = 12,
    seed: int = 0,
    world: str = "default",
    retries: int = 8,
    window_days: float = 14,
    days: Sequence[float] = (),
    explored: float = 0.5,
    careless: float = 0.02,
) -> Log:
    """A simulated merchant's log, as `recoup simulate` writes it."""
    merchant = Merchant(retries, window_days, tuple(days), explored, careless)
    return simulator.simulate(
        customers, months=months, seed=seed, world=world, merchant=merchant
    ).log


class Models:
    """The model versions of one home. Settings default to the environment's."""

    def __init__(
        self,
        home: str | Path | Settings | None = None,
        policy: Policy | str | Path | None = None,
        progress: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._settings = home if isinstance(home, Settings) else Settings.load(home)
        self._policy = load_policy(policy)
        self._registry = Registry(self._settings.tracking_uri, self._settings.home)
        self._progress = progress

    def train(
        self,
        log: Log | Source | None = None,
        *,
        reserve: float = 0.1,
        until: datetime | None = None,
        tune_seconds: float | None = None,
        seed: int = 0,
        read_options: ReadOptions | None = None,
        dask: str | None = None,
    ) -> Trained:
        """Check the log, fit a model and register it. With no log, learn from the ledger.

        The latest share `reserve` of failed payments, or all from `until` on, is held back.
        `dask` is the address of a scheduler that is to read the log's files and grow the trees.
        """
        from recoup.pipelines.train import TrainOptions, train

        options = TrainOptions(reserve, until, tune_seconds, seed)
        if dask is None:
            given = self._read(log, read_options) or self._ledger()
            return train(given, self._policy, self._registry, options, self._progress)
        files = [log] if isinstance(log, str | Path) else log
        if not (isinstance(files, Sequence) and files):
            raise InvalidInputError("training on Dask needs a log's files, which its workers read")
        with connected(dask) as cluster:
            paths, reading = [Path(file) for file in files], read_options or ReadOptions()
            given = cluster.sample(paths, reading, self._policy, self._progress)
            options = replace(options, trainer=cluster.grow)
            return train(given, self._policy, self._registry, options, self._progress)

    def compare(self, a: str | int, b: str | int, log: Log | Source | None = None) -> Comparison:
        """The verdict for `b` against `a`. Each is a version, an alias, `rules` or `fixed`.

        With no log it uses the ledger or the payments that training reserved, whichever has more.
        """
        from recoup.pipelines.compare import compare

        return compare(self._bench(), a, b, self._read(log))

    def promote(
        self,
        version: str | int,
        log: Log | Source | None = None,
        *,
        force: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Promotion:
        """Compare with what serves now. Better gets all traffic, and inconclusive a share of it.

        Raises WorseVersionError for a worse one. `force` skips the comparison.
        """
        done = lifecycle.audit_stamp(actor, reason)
        if force:
            return promotion.force(self._registry, version, done)
        from recoup.pipelines.compare import compare

        bench, given = self._bench(), self._read(log)
        return promotion.promote(
            self._registry, self._policy, version, done, lambda a, b: compare(bench, a, b, given)
        )

    def rollback(self, *, actor: str | None = None, reason: str | None = None) -> Rollback:
        """End a trial if one is on. Else go back to the champion before, or to the rules."""
        return promotion.roll_back(self._registry, lifecycle.audit_stamp(actor, reason))

    def versions(self) -> list[Version]:
        """Oldest first."""
        return self._registry.versions()

    def changes(self) -> list[Change]:
        """Every promotion and rollback, oldest first."""
        return versions.changes(self._registry.state())

    def _read(self, log: Log | Source | None, options: ReadOptions | None = None) -> Log | None:
        if log is None or isinstance(log, Log):
            return log
        found = read_log(log, options, self._policy)
        for note in found.notes:
            self._progress(note)
        return found

    def _bench(self) -> ComparisonContext:
        from recoup.api.experiments import Experiments
        from recoup.pipelines.compare import ComparisonContext

        arms = Experiments(self._settings, self._policy).between
        return ComparisonContext(
            self._registry, self._policy, self._ledger_if_any, arms, self._progress
        )

    def _ledger(self) -> Log:

        self._progress("Reading the ledger")
        return log_from_ledger(self._settings, self._policy)

    def _ledger_if_any(self) -> Log | None:
        try:
            return self._ledger()
        except InvalidInputError:
            return None


def log_from_ledger(settings: Settings, policy: Policy) -> Log:
    ledger = Ledger(settings.database_url)
    with ledger.reading() as connection:
        log = ledger_as_log(connection, policy)
    ledger.close()
    if log.attempts.empty:
        raise InvalidInputError("the ledger has no attempts; name a log, or `recoup import` one")
    return log
