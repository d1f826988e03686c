"""Keeps the table of arms in the registry, where every replica finds it."""

import re
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from recoup.domain.errors import InvalidInputError, NotFoundError, RecoupError
from recoup.scheduling.arms import AuditStamp, Experiment

if TYPE_CHECKING:
    # The registry builds its lineups from this table.
    from recoup.training.registry import Registry, RegistryState

# A stop has a tag of its own, so what was fixed at launch is written once and never again.
_LAUNCH, _STOP = "recoup.experiment.", "recoup.experiment-stop."
_MAX_TAG = 5000


def experiments(state: "RegistryState") -> list[Experiment]:
    """Running and past ones, oldest first."""
    names = [key.removeprefix(_LAUNCH) for key in state.tags if key.startswith(_LAUNCH)]
    return sorted((_read(state, name) for name in names), key=lambda one: one.started.at)


def active(state: "RegistryState") -> list[Experiment]:
    """In the order that they claim a payment: holds, then the oldest."""
    live = [one for one in experiments(state) if not one.stopped]
    return sorted(live, key=lambda one: not one.is_pin)


def named(state: "RegistryState", name: str) -> Experiment:
    if _LAUNCH + name not in state.tags:
        raise NotFoundError(f"no experiment is called {name!r}; see `recoup experiment list`")
    return _read(state, name)


def free_name(state: "RegistryState", wanted: str) -> str:
    numbered = (f"{wanted}-{number}" for number in range(2, len(state.tags) + 3))
    return next(name for name in (wanted, *numbered) if _LAUNCH + name not in state.tags)


def add(registry: "Registry", experiment: Experiment) -> Experiment:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,79}", experiment.name):
        raise InvalidInputError("a name has up to 80 lower-case letters, digits, - and _")
    if _LAUNCH + experiment.name in registry.state().tags:
        raise InvalidInputError(f"there has already been an experiment called {experiment.name}")
    text = msgspec.json.encode(experiment).decode()
    if len(text) > _MAX_TAG:
        raise InvalidInputError(f"the experiment takes over {_MAX_TAG:,} characters to describe")
    registry.set_tag(_LAUNCH + experiment.name, text)
    return experiment


def stop(registry: "Registry", experiment: Experiment, act: AuditStamp) -> Experiment:
    if experiment.stopped:
        raise InvalidInputError(
            f"{experiment.name} was stopped on {experiment.stopped.at:%Y-%m-%d}"
            f" by {experiment.stopped.actor}"
        )
    registry.set_tag(_STOP + experiment.name, msgspec.json.encode(act).decode())
    return replace(experiment, stopped=act)


def _read(state: "RegistryState", name: str) -> Experiment:
    try:
        experiment = msgspec.json.decode(state.tags[_LAUNCH + name], type=Experiment)
        stopped = msgspec.json.decode(state.tags.get(_STOP + name, "null"), type=AuditStamp | None)
    except msgspec.DecodeError as error:
        raise RecoupError(
            f"the registry's tag {_LAUNCH}{name} is damaged, or from a later release: {error}"
        ) from None
    return replace(experiment, stopped=stopped)
