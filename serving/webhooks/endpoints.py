"""The calls that providers make. A 2xx answer means that the webhook is safely stored."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import msgspec

from ledger.execution import inbox
from ledger.execution.inbox import Arrival
from serving.desk import Desk
from serving.http.batcher import Batcher
from serving.http.protocol import Call, Endpoint, HttpError
from serving.webhooks.processing import Processor

# Verifies a call, and gives what to store under the id that its repeats will share.
Intake: TypeAlias = Callable[[Call], Mapping[str, object]]


class Accepted(msgspec.Struct, rename="camel"):
    """Stripe reads only the status. Adyen's older webhooks want these words."""

    notification_response: str = "[accepted]"


class Webhooks:
    """A provider with no intake is refused."""

    def __init__(self, desk: Desk, intakes: Mapping[str, Intake], processor: Processor) -> None:
        self._desk, self._intakes = desk, intakes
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

    def verified(self, provider: str, call: Call) -> list[Arrival]:
        if provider not in self._intakes:
            raise HttpError(401, f"no secret is set to check {provider.title()}'s signature with")
        bodies = self._intakes[provider](call)
        return [Arrival(name, provider, body) for name, body in bodies.items()]

    def store(self, arrivals: Sequence[Arrival]) -> list[Accepted]:
        inbox.store(self._desk.ledger, arrivals, self._desk.clock())
        return [Accepted()] * len(arrivals)

    async def _answer(self, provider: str, call: Call) -> Accepted:
        for outcome in await self._batcher.submit(self.verified(provider, call)):
            if isinstance(outcome, Exception):
                raise outcome
        return Accepted()
