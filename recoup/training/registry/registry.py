"""The registered model: its versions, aliases and tags."""

import shutil
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from recoup.domain.errors import NotFoundError, RecoupError
from recoup.model import Model
from recoup.training.registry.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

MODEL_NAME = "recoup-timing"
CHAMPION = "champion"
# Where a run keeps the MLflow model, and the timing model inside it.
MODEL_FOLDER = "model"
TIMING_FOLDER = f"{MODEL_FOLDER}/artifacts/timing"


class RegistryState(Struct, frozen=True):
    """`created` tells this registered model from an earlier one that had its name."""

    created: int = 0
    aliases: dict[str, str] = {}
    tags: dict[str, str] = {}

    @property
    def champion(self) -> str | None:
        return self.aliases.get(CHAMPION)


class Version(Struct, frozen=True, kw_only=True):
    """The model saw no outcome that became known after `trained_until`."""

    version: str
    run_id: str
    aliases: list[str]
    created_at: datetime
    trained_until: datetime | None
    data_digest: str | None
    policy_version: str | None


class BrokenModelError(RecoupError):
    """MLflow answers, and the version's files are missing or unreadable."""


class Registry:
    def __init__(self, tracking_uri: str, home: Path) -> None:
        self.store, self.home = Store(tracking_uri, home), home

    def state(self) -> RegistryState:
        """All that decides which models serve, in one call."""
        if self.store.is_absent:
            return RegistryState()
        with self.store.client() as client:
            found = _registered(client)
        if found is None:
            return RegistryState()
        aliases = {alias: str(version) for alias, version in found.aliases.items()}
        return RegistryState(found.creation_timestamp, aliases, found.tags)

    def set_tag(self, key: str, value: str) -> None:
        """A tag of up to 5,000 characters on the registered model, which every replica sees."""
        self.create()
        with self.store.client() as client:
            client.set_registered_model_tag(MODEL_NAME, key, value)

    def create(self) -> None:
        with self.store.client() as client:
            from mlflow.exceptions import MlflowException

            if _registered(client) is None:
                # Another process may have made it meanwhile; if not, the next call says why.
                with suppress(MlflowException):
                    client.create_registered_model(MODEL_NAME, description="Times retries.")

    def versions(self) -> list[Version]:
        """Oldest first."""
        state = self.state()
        if not state.created:
            return []
        with self.store.client() as client:
            found = client.search_model_versions(f"name = '{MODEL_NAME}'")
        return [_version(one, state) for one in sorted(found, key=lambda one: int(one.version))]

    def resolve(self, name: str | int) -> Version:
        """A version by its number, as in 3 or v3, by an alias, or `latest`."""
        versions, wanted = self.versions(), str(name).strip().removeprefix("@")
        for one in versions:
            if wanted in one.aliases or wanted.lower() in (one.version, f"v{one.version}"):
                return one
        if not versions:
            raise NotFoundError("no model is registered yet; run `recoup train` first")
        if wanted == "latest":
            return versions[-1]
        raise NotFoundError(f"no version or alias is called {wanted!r}; see `recoup models`")

    def load(self, version: str, state: RegistryState | None = None) -> Model:
        """From the copy in the home, which lets a service start while MLflow is down."""
        created = (state or self.state()).created
        folder = self.home / "models" / f"{created}-{version}"
        if folder.exists():
            with suppress(Exception):
                return Model.load(folder, version)
            shutil.rmtree(folder, ignore_errors=True)
        run_id = self.resolve(version).run_id
        try:
            self._fetch(run_id, folder)
            return Model.load(folder, version)
        except Exception as error:
            # If MLflow has gone meanwhile, this raises: the model is not to blame.
            self.state()
            raise BrokenModelError(f"version {version} cannot be loaded: {error}") from None

    def download(self, run_id: str, path: str, into: Path) -> Path:
        """One of a run's files or folders."""
        with self.store.client() as client:
            return Path(client.download_artifacts(run_id, path, str(into)))

    def _fetch(self, run_id: str, folder: Path) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
            fetched = self.download(run_id, TIMING_FOLDER, Path(draft))
            # Another worker may have put its copy there first.
            with suppress(OSError):
                fetched.rename(folder)


def _registered(client: "MlflowClient") -> Any:
    from mlflow.exceptions import MlflowException

    try:
        return client.get_registered_model(MODEL_NAME)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def _version(found: Any, state: RegistryState) -> Version:
    number, until = str(found.version), found.tags.get("trained_until")
    return Version(
        version=number,
        run_id=found.run_id,
        aliases=sorted(alias for alias, version in state.aliases.items() if version == number),
        created_at=datetime.fromtimestamp(found.creation_timestamp / 1000, UTC),
        trained_until=datetime.fromisoformat(until) if until else None,
        data_digest=found.tags.get("data_digest"),
        policy_version=found.tags.get("policy_version"),
    )
