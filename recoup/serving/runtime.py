"""One worker process of the service: its desk, its HTTP application and its chores."""

import logging
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from recoup.domain.decisions import Request
from recoup.domain.errors import LedgerUnavailableError
from recoup.domain.records import Attempt
from recoup.ledger.database import Ledger
from recoup.policy_gate.policy import Policy
from recoup.scheduling.deployment import Deployment
from recoup.serving.decision_service import DecisionService, calm_the_collector
from recoup.serving.deployment_source import DeploymentUpdater
from recoup.serving.http.app import App
from recoup.serving.http.batcher import Batcher
from recoup.serving.http.endpoints import Api
from recoup.serving.http.metrics import Metrics

logger = logging.getLogger(__name__)

CHORE_SECONDS = 2.0


@dataclass(frozen=True)
class ServiceConfig:
    database_url: str
    policy: Policy
    api_keys: list[str]
    refresh: Callable[[], Deployment]
    webhooks: Callable[[DecisionService], WebhookEndpoints]


class Runtime:
    def __init__(self, config: ServiceConfig) -> None:
        self._metrics, self._stopping = Metrics(), threading.Event()
        self._service = service = DecisionService(Ledger(config.database_url), config.policy)
        service.on_commit = self._metrics.decided
        self._champion = DeploymentUpdater(service, config.refresh)
        self._webhooks = config.webhooks(service)
        endpoints = Api(service, Batcher(service.handle)).endpoints() + self._webhooks.endpoints()
        self.app = App(endpoints, config.api_keys, self._metrics)
        self._parent = os.getppid()

    def start(self) -> None:
        self._update_models()
        self._service.handle([_rehearsal()])
        calm_the_collector()
        of_ledger = (self._service.replace_lapsed, self._webhooks.process_pending)
        for chore in (self._update_models, *of_ledger, self._end_if_orphaned):
            threading.Thread(target=self._repeat, args=(chore,), daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._service.ledger.close()

    def is_ready(self) -> bool:
        try:
            with self._service.ledger.reading():
                return True
        except LedgerUnavailableError:
            return False

    def _repeat(self, chore: Callable[[], None]) -> None:
        while not self._stopping.wait(CHORE_SECONDS):
            try:
                chore()
            except LedgerUnavailableError as error:
                logger.warning("%s", error)
            except Exception:
                logger.exception("a chore failed, and will be tried again")

    def _update_models(self) -> None:
        self._champion.update()
        model = self._service.deployment.champion
        self._metrics.registry_up.set(self._champion.registry_up)
        self._metrics.model_version.set(
            int(model.version) if model and model.version.isdigit() else 0
        )

    def _end_if_orphaned(self) -> None:
        """A worker whose supervisor was killed would hold the port against the next start."""
        if os.getppid() != self._parent:
            os.kill(os.getpid(), signal.SIGTERM)


def _rehearsal() -> Request:
    """A dry run that loads the compiled code before any caller has to wait for it."""
    name = "recoup-start-up"
    attempt = Attempt(
        attempt_id=name,
        payment_id=name,
        payment_method_id=name,
        attempted_at=datetime.now(UTC),
        status="failed",
        amount_minor=1000,
        currency="USD",
        decline_code="insufficient_funds",
    )
    return Request(payment_id=name, attempts=[attempt], dry_run=True)
