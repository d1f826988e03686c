"""The calls that providers make. A 2xx answer means that the webhook is safely stored."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import msgspec

from recoup.domain.errors import UnauthorizedError
from recoup.ledger import inbox
from recoup.ledger.inbox import Arrival
from recoup.serving.decision_service import DecisionService
from recoup.serving.http.batcher import Batcher
from recoup.serving.http.protocol import Endpoint, HttpCall
from recoup.serving.webhooks.processing import WebhookProcessor

# Verifies a call, and gives what to store under the id that its repeats will share.
Intake: TypeAlias = Callable[[Mapping[str, str], bytes], Mapping[str, object]]


class Accepted(msgspec.Struct, rename="camel"):
    """Stripe reads only the status. Adyen's older webhooks want these words."""

    notification_response: str = "[accepted]"


class Webhooks:
    """A provider with no intake is refused."""

    def __init__(
        self, service: DecisionService, intakes: Mapping[str, Intake], processor: WebhookProcessor
    ) -> None:
        self._service, self._intakes = service, intakes
        self._batcher, self.chore = Batcher(self.store), processor.catch_up

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "POST",
                f"/v1/webhooks/{provider}",
                f"A webhook, signed by {provider.title()}",
                partial(self._answer, provider),
                Accepted,
                dict[str, Any],
                keyed=False,
            )
            for provider in ("stripe", "adyen")
        ]

    def verified(self, provider: str, call: HttpCall) -> list[Arrival]:
        if provider not in self._intakes:
            raise UnauthorizedError(
                f"no secret is set to check {provider.title()}'s signature with"
            )
        bodies = self._intakes[provider](call.headers, call.body)
        return [Arrival(name, provider, body) for name, body in bodies.items()]

    def store(self, arrivals: Sequence[Arrival]) -> list[Accepted]:
        inbox.store(self._service.ledger, arrivals, self._service.clock())
        return [Accepted()] * len(arrivals)

    async def _answer(self, provider: str, call: HttpCall) -> Accepted:
        for outcome in await self._batcher.submit(self.verified(provider, call)):
            if isinstance(outcome, Exception):
                raise outcome
        return Accepted()
