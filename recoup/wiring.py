"""Puts the packages together as the settings say."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ledger.database import Ledger
from policy_gate.errors import InvalidInputError
from policy_gate.policy import Policy
from policy_gate.policy_file import load_policy
from policy_gate.times import moment
from recoup.settings import Settings
from serving.champion import Champion
from serving.desk import Desk, system_clock
from timing.lineup import Lineup
from timing.model import Model
from training.registry import LineupSource


def policy_in_force(source: Policy | str | Path | None) -> Policy:
    """A replay may try out a policy that is yet to start; live decisions may not."""
    policy = load_policy(source)
    if policy.effective_from > moment(system_clock()).date():
        raise InvalidInputError(
            f"policy {policy.version} is not in force until {policy.effective_from}; to schedule "
            "a change, put it in a [[segments]] table with that `effective_from`"
        )
    return policy


def open_desk(settings: Settings, policy: Policy) -> Desk:
    return Desk(Ledger(settings.database_url), policy)


def desk_with_champion(settings: Settings, policy: Policy) -> Desk:
    desk = open_desk(settings, policy)
    Champion(desk, lineup_source(settings)).update()
    return desk


def lineup_source(settings: Settings) -> Callable[[], Lineup]:
    return LineupSource(settings.tracking_uri, settings.home).refresh


def fixed_lineup(folder: Path, version: str) -> Callable[[], Lineup]:
    model = Model.load(folder, version)
    model.warm_up()
    return partial(Lineup, model)
