"""The endpoints that receive providers' webhooks. A 2xx means that the webhook is safely stored."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from recoup.domain.errors import UnauthorizedError
from recoup.ledger import inbox
from recoup.ledger.inbox import IncomingWebhook
from recoup.providers.interface import WebhookVerifier
from recoup.providers.registry import providers
from recoup.serving.decision_service import DecisionService
from recoup.serving.http.batcher import Batcher
from recoup.serving.http.protocol import Endpoint, HttpCall
from recoup.serving.webhooks.processing import WebhookProcessor


class Accepted(msgspec.Struct, rename="camel"):
    """The webhook is stored. Most providers read only the status, but some need this body."""

    notification_response: str = "[accepted]"


class WebhookEndpoints:
    """One endpoint for each provider in `verifiers`. If its verifier is None, it answers 401."""

    def __init__(
        self,
        service: DecisionService,
        verifiers: Mapping[str, WebhookVerifier | None],
        processor: WebhookProcessor,
    ) -> None:
        self._service = service
        self._verifiers = verifiers
        self._batcher = Batcher(self.store)
        self.process_pending = processor.process_pending

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "POST",
                f"/v1/webhooks/{provider}",
                f"Receive a webhook signed by {providers()[provider].title}",
                partial(self._receive, provider),
                Accepted,
                dict[str, Any],
                requires_api_key=False,
            )
            for provider in self._verifiers
        ]

    def verify(self, provider: str, call: HttpCall) -> list[IncomingWebhook]:
        """Check a request's signature, and return the webhooks in it that are worth storing."""
        if (verifier := self._verifiers[provider]) is None:
            raise UnauthorizedError(f"no webhook secret is set for {providers()[provider].title}")
        bodies = verifier(call.headers, call.body)
        return [IncomingWebhook(webhook_id, provider, body) for webhook_id, body in bodies.items()]

    def store(self, webhooks: Sequence[IncomingWebhook]) -> list[Accepted]:
        inbox.store(self._service.ledger, webhooks, self._service.clock())
        return [Accepted()] * len(webhooks)

    async def _receive(self, provider: str, call: HttpCall) -> Accepted:
        for outcome in await self._batcher.submit(self.verify(provider, call)):
            if isinstance(outcome, Exception):
                raise outcome
        return Accepted()
