"""Builds a DecisionService, its policy and its source of models from the settings."""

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
from recoup.training.registry.baselines import read_baseline


def policy_in_force(source: Policy | str | Path | None) -> Policy:
    """Loads a policy for live decisions, and refuses one whose start date is in the future."""
    policy = load_policy(source)
    if policy.effective_from > to_datetime(system_clock()).date():
        raise InvalidInputError(
            f"policy {policy.version} is not in force until {policy.effective_from}; to schedule "
            "a change, put it in a [[segments]] table with that `effective_from`"
        )
    return policy


def open_service(settings: Settings, policy: Policy) -> DecisionService:
    """A service with no model loaded."""
    return DecisionService(Ledger(settings.database_url), policy)


def service_with_models(settings: Settings, policy: Policy) -> DecisionService:
    """A service with the registry's current champion and experiments."""
    service = open_service(settings, policy)
    DeploymentUpdater(service, deployment_source(settings)).update()
    return service


def deployment_source(settings: Settings) -> Callable[[], Deployment]:
    """A function that returns the registry's current deployment."""
    return DeploymentSource(settings.tracking_uri, settings.home).refresh


def bundled_deployment(bundled: Path) -> Callable[[], Deployment] | None:
    """A function that always returns a Bento's model and baseline, or None if it has neither."""
    model, baseline = None, read_baseline(bundled)
    if folder := next(bundled.glob("model-*"), None):
        model = Model.load(folder, folder.name.removeprefix("model-"))
        model.warm_up()
    return partial(Deployment, model, baseline=baseline) if model or baseline else None
