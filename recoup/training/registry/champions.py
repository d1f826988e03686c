"""Moves the champion alias, and records who did, when and why."""

import getpass
from datetime import UTC, datetime
from typing import Literal

import msgspec
from msgspec import Struct

from recoup.domain.errors import InvalidInputError
from recoup.domain.masking import mask
from recoup.training.registry.registry import CHAMPION, MODEL_NAME, Registry, RegistryState

# One tag a change, so that no change can overwrite another's record.
_TAG = "recoup.change."
MAX_REASON, MAX_ACTOR = 600, 100


class Change(Struct, frozen=True, kw_only=True):
    """`champion` is None when timing went back to the rules. `verdict` is None when forced."""

    format: int = 1
    action: Literal["promote", "rollback"]
    champion: str | None
    previous: str | None
    actor: str
    at: datetime
    reason: str | None = None
    verdict: str | None = None


def changes(state: RegistryState) -> list[Change]:
    """Oldest first."""
    keys = sorted(key for key in state.tags if key.startswith(_TAG))
    return [msgspec.json.decode(state.tags[key], type=Change) for key in keys]


def promote(
    registry: Registry,
    version: str,
    actor: str | None = None,
    reason: str | None = None,
    verdict: str | None = None,
) -> Change:
    """Give the version all traffic. One that will not load is refused."""
    state = registry.state()
    registry.load(version, state)
    change = Change(
        action="promote",
        champion=version,
        previous=state.champion,
        actor=actor_name(actor),
        at=datetime.now(UTC),
        reason=reason_text(reason),
        verdict=verdict,
    )
    return _make(registry, change)


def roll_back(registry: Registry, actor: str | None = None, reason: str | None = None) -> Change:
    """Undo the latest promotion that still stands."""
    state = registry.state()
    if state.champion is None:
        raise InvalidInputError("there is no champion to roll back: the rules time retries")
    existing = {one.version for one in registry.versions()} - {state.champion}
    earlier = [version for version in _succession(state) if version in existing]
    change = Change(
        action="rollback",
        champion=earlier[-1] if earlier else None,
        previous=state.champion,
        actor=actor_name(actor),
        at=datetime.now(UTC),
        reason=reason_text(reason),
    )
    return _make(registry, change)


def actor_name(given: str | None) -> str:
    if given and given.strip():
        return _bounded(given, "actor", MAX_ACTOR)
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no name.
        return "unknown"


def reason_text(given: str | None) -> str | None:
    return _bounded(given, "reason", MAX_REASON) if given else None


def _bounded(text: str, name: str, most: int) -> str:
    if len(text) > most:
        raise InvalidInputError(f"the {name} may have {most} characters")
    return mask(" ".join(text.split()))


def _succession(state: RegistryState) -> list[str | None]:
    """The champions that were never rolled back, oldest first."""
    line: list[str | None] = []
    for change in changes(state):
        if change.action == "promote":
            # `previous` also covers an alias that someone moved in MLflow itself.
            line += [change.previous, change.champion]
        else:
            line = [version for version in line if version != change.previous]
    return line


def _make(registry: Registry, change: Change) -> Change:
    # The record goes first: a change with no record is worse than a record of one that failed.
    key = f"{_TAG}{change.at:%Y%m%dT%H%M%S.%f}"
    registry.set_tag(key, msgspec.json.encode(change).decode())
    with registry.store.client() as client:
        if change.champion is None:
            client.delete_registered_model_alias(MODEL_NAME, CHAMPION)
        else:
            client.set_registered_model_alias(MODEL_NAME, CHAMPION, change.champion)
    return change
