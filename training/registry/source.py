"""Keeps a running service's lineup in step with the registry."""

import logging
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from policy_gate.errors import NotFoundError
from policy_gate.gate import Permit
from timing.lineup import Lineup
from timing.plans import Plan, TimingModel
from training.experiments.table import trials
from training.registry.registry import BrokenModelError, Registry, State
from training.registry.store import RegistryUnavailableError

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
    state: State
    format: int = 1


class LineupSource:
    def __init__(self, tracking_uri: str, home: Path) -> None:
        self._registry, self._file = Registry(tracking_uri, home), home / "models" / "seen.json"
        store = self._registry.store
        self._store_name = "home" if store.file and store.file.parent == home else store.shown
        self._seen = self._read_seen()
        self._lineup: Lineup | None = None
        self._models: dict[tuple[int, str], TimingModel] = {}
        self._built_at = 0.0

    def refresh(self) -> Lineup:
        """The same object for as long as nothing has changed.

        Raises RegistryUnavailableError if MLflow is down, except on the first call, which can
        start from what the home last saw.
        """
        try:
            seen = self._look()
        except RegistryUnavailableError as error:
            if self._lineup is not None or self._seen is None:
                raise
            logger.warning("%s; starting with the models last seen", error)
            seen = self._seen
        broken = any(isinstance(model, BrokenModel) for model in self._models.values())
        try_again = broken and time.monotonic() - self._built_at > RETRY_BROKEN_SECONDS
        if self._lineup is None or not self._seen or seen.state != self._seen.state or try_again:
            self._lineup = self._build(seen.state)
        if seen != self._seen:
            self._keep(seen)
        return self._lineup

    def _look(self) -> _Seen:
        stamp = self._registry.store.stamp()
        if stamp and self._seen and stamp == self._seen.stamp:
            return self._seen
        return _Seen(self._store_name, stamp, self._registry.state())

    def _build(self, state: State) -> Lineup:
        used: dict[tuple[int, str], TimingModel] = {}

        def model(version: str) -> TimingModel:
            key = (state.created, version)
            kept = used.get(key) or self._models.get(key)
            usable = kept is not None and not isinstance(kept, BrokenModel)
            used[key] = kept if kept and usable else self._load(version, state)
            return used[key]

        lineup = Lineup(model(state.champion) if state.champion else None, trials(state, model))
        self._models, self._built_at = used, time.monotonic()
        return lineup

    def _load(self, version: str, state: State) -> TimingModel:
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
