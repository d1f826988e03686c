"""Keeps a running service's lineup in step with the registry."""

import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from recoup.domain.errors import NotFoundError
from recoup.evaluation.experiments.store import active
from recoup.model.interface import Plan, TimingModel
from recoup.policy_gate.gate import Permit
from recoup.scheduling.deployment import Deployment, LoadedExperiment
from recoup.serving.decision_service import DecisionService
from recoup.training.registry.registry import BrokenModelError, Registry, RegistryState
from recoup.training.registry.store import RegistryUnavailableError

logger = logging.getLogger(__name__)

RETRY_BROKEN_SECONDS = 60


@dataclass(frozen=True)
class BrokenModel:
    """Stands in for a version that will not load, so that its decisions say so."""

    version: str

    def plan(self, permits: Sequence[Permit], explain: Sequence[bool]) -> list[Plan | str]:
        return ["model_failed"] * len(permits)


class _Seen(Struct, frozen=True):
    """What a store last said. `stamp` is the store's own when it said so."""

    store: str
    stamp: str | None
    state: RegistryState
    format: int = 1


class DeploymentSource:
    def __init__(self, tracking_uri: str, home: Path) -> None:
        self._registry, self._file = Registry(tracking_uri, home), home / "models" / "seen.json"
        store = self._registry.store
        self._store_name = "home" if store.file and store.file.parent == home else store.shown
        self._seen = self._read_seen()
        self._deployment: Deployment | None = None
        self._models: dict[tuple[int, str], TimingModel] = {}
        self._built_at = 0.0

    def refresh(self) -> Deployment:
        """The same object for as long as nothing has changed.

        Raises RegistryUnavailableError if MLflow is down, except on the first call, which can
        start from what the home last saw.
        """
        try:
            seen = self._look()
        except RegistryUnavailableError as error:
            if self._deployment is not None or self._seen is None:
                raise
            logger.warning("%s; starting with the models last seen", error)
            seen = self._seen
        broken = any(isinstance(model, BrokenModel) for model in self._models.values())
        try_again = broken and time.monotonic() - self._built_at > RETRY_BROKEN_SECONDS
        if (
            self._deployment is None
            or not self._seen
            or seen.state != self._seen.state
            or try_again
        ):
            self._deployment = self._build(seen.state)
        if seen != self._seen:
            self._keep(seen)
        return self._deployment

    def _look(self) -> _Seen:
        stamp = self._registry.store.stamp()
        if stamp and self._seen and stamp == self._seen.stamp:
            return self._seen
        return _Seen(self._store_name, stamp, self._registry.state())

    def _build(self, state: RegistryState) -> Deployment:
        used: dict[tuple[int, str], TimingModel] = {}

        def model(version: str) -> TimingModel:
            key = (state.created, version)
            kept = used.get(key) or self._models.get(key)
            usable = kept is not None and not isinstance(kept, BrokenModel)
            used[key] = kept if kept and usable else self._load(version, state)
            return used[key]

        deployment = Deployment(
            model(state.champion) if state.champion else None, trials(state, model)
        )
        self._models, self._built_at = used, time.monotonic()
        return deployment

    def _load(self, version: str, state: RegistryState) -> TimingModel:
        try:
            model = self._registry.load(version, state)
        except (BrokenModelError, NotFoundError) as error:
            logger.error("%s; the rules time its retries", error)
            return BrokenModel(version)
        model.warm_up()
        return model

    def _read_seen(self) -> _Seen | None:
        try:
            seen = msgspec.json.decode(self._file.read_bytes(), type=_Seen)
        except (OSError, msgspec.DecodeError):
            return None
        return seen if seen.store == self._store_name and seen.format == 1 else None

    def _keep(self, seen: _Seen) -> None:
        self._seen = seen
        if self._registry.store.is_absent:
            return
        # A home that cannot be written costs only the quick start.
        with suppress(OSError):
            self._registry.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.parent.mkdir(exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._file.parent, delete=False) as draft:
                draft.write(msgspec.json.encode(seen))
            Path(draft.name).replace(self._file)


logger = logging.getLogger(__name__)


class DeploymentUpdater:
    def __init__(self, service: DecisionService, refresh: Callable[[], Deployment]) -> None:
        self._service, self._refresh = service, refresh
        self.registry_up = True

    def update(self) -> None:
        """If the registry cannot be read, the models in service stay."""
        try:
            self._service.deployment = self._refresh()
        except Exception as error:
            if self.registry_up:
                logger.warning(
                    "MLflow did not answer, so the models in service stay: %s", type(error).__name__
                )
            self.registry_up = False
        else:
            self.registry_up = True


def trials(state: "RegistryState", model: Callable[[str], TimingModel]) -> list[LoadedExperiment]:
    return [LoadedExperiment(one, model) for one in active(state)]
