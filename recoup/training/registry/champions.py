"""Moves the champion alias, and records who moved it, when and why."""

import getpass
from datetime import UTC, datetime
from typing import Literal

import msgspec
from msgspec import Struct

from recoup.domain.errors import InvalidInputError
from recoup.domain.masking import mask
from recoup.training.registry.registry import CHAMPION, MODEL_NAME, Registry, RegistryState

# Each change has its own tag, so that none can overwrite the record of another.
_TAG = "recoup.change."
MAX_REASON, MAX_ACTOR = 600, 100


class Change(Struct, frozen=True, kw_only=True):
    """A promotion or rollback.

    `champion` is None if retries went back to the baseline or rules. `verdict` is None for a forced
    promotion and for a rollback.
    """

    format: int = 1
    action: Literal["promote", "rollback"]
    champion: str | None
    previous: str | None
    actor: str
    at: datetime
    reason: str | None = None
    verdict: str | None = None


def changes(state: RegistryState) -> list[Change]:
    """List every promotion and rollback, oldest first."""
    keys = sorted(key for key in state.tags if key.startswith(_TAG))
    return [msgspec.json.decode(state.tags[key], type=Change) for key in keys]


def promote(
    registry: Registry,
    version: str,
    actor: str | None = None,
    reason: str | None = None,
    verdict: str | None = None,
) -> Change:
    """Make the version the champion, unless it fails to load."""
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
    return _apply(registry, change)


def roll_back(registry: Registry, actor: str | None = None, reason: str | None = None) -> Change:
    """Undo the latest promotion that has not already been undone."""
    state = registry.state()
    if state.champion is None:
        raise InvalidInputError("there is no champion to roll back")
    existing = {entry.version for entry in registry.versions()} - {state.champion}
    earlier = [version for version in _champion_history(state) if version in existing]
    change = Change(
        action="rollback",
        champion=earlier[-1] if earlier else None,
        previous=state.champion,
        actor=actor_name(actor),
        at=datetime.now(UTC),
        reason=reason_text(reason),
    )
    return _apply(registry, change)


def actor_name(given: str | None) -> str:
    """Return the given name, or else the login name."""
    if given and given.strip():
        return _checked_text(given, "actor", MAX_ACTOR)
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no name.
        return "unknown"


def reason_text(given: str | None) -> str | None:
    return _checked_text(given, "reason", MAX_REASON) if given else None


def _checked_text(text: str, name: str, max_length: int) -> str:
    """Refuse text that is too long, and mask any card number in it."""
    if len(text) > max_length:
        raise InvalidInputError(f"the {name} may have at most {max_length} characters")
    return mask(" ".join(text.split()))


def _champion_history(state: RegistryState) -> list[str | None]:
    """List the champions that were never rolled back, oldest first."""
    champions: list[str | None] = []
    for change in changes(state):
        if change.action == "promote":
            # `previous` also covers an alias that someone moved in MLflow itself.
            champions += [change.previous, change.champion]
        else:
            champions = [version for version in champions if version != change.previous]
    return champions


def _apply(registry: Registry, change: Change) -> Change:
    # The record is written first: an unrecorded change is worse than the record of a failed one.
    key = f"{_TAG}{change.at:%Y%m%dT%H%M%S.%f}"
    registry.set_tag(key, msgspec.json.encode(change).decode())
    with registry.store.client() as client:
        if change.champion is None:
            client.delete_registered_model_alias(MODEL_NAME, CHAMPION)
        else:
            client.set_registered_model_alias(MODEL_NAME, CHAMPION, change.champion)
    return change
