"""Puts the packages together as the settings say."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from recoup.domain.errors import InvalidInputError
from recoup.domain.times import system_clock, to_datetime
from recoup.ledger.database import Ledger
from recoup.model import Model
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_file import load_policy
from recoup.scheduling.deployment import Deployment
from recoup.serving.decision_service import DecisionService
from recoup.serving.deployment_source import DeploymentSource, DeploymentUpdater
from recoup.settings import Settings


def policy_in_force(source: Policy | str | Path | None) -> Policy:
    """A replay may try out a policy that is yet to start; live decisions may not."""
    policy = load_policy(source)
    if policy.effective_from > to_datetime(system_clock()).date():
        raise InvalidInputError(
            f"policy {policy.version} is not in force until {policy.effective_from}; to schedule "
            "a change, put it in a [[segments]] table with that `effective_from`"
        )
    return policy


def open_service(settings: Settings, policy: Policy) -> DecisionService:
    return DecisionService(Ledger(settings.database_url), policy)


def service_with_models(settings: Settings, policy: Policy) -> DecisionService:
    service = open_service(settings, policy)
    DeploymentUpdater(service, deployment_source(settings)).update()
    return service


def deployment_source(settings: Settings) -> Callable[[], Deployment]:
    return DeploymentSource(settings.tracking_uri, settings.home).refresh


def fixed_deployment(folder: Path, version: str) -> Callable[[], Deployment]:
    model = Model.load(folder, version)
    model.warm_up()
    return partial(Deployment, model)
