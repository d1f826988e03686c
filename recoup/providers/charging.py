"""What a sender is, and what can come of one call."""

import socket
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from urllib3.exceptions import ConnectTimeoutError

from recoup.domain.decisions import Charge, Decision

TIMEOUT_SECONDS = 60.0

Result: TypeAlias = Literal["succeeded", "failed", "pending", "unsent", "unknown", "conflict"]


class Reply(NamedTuple):
    """`unsent` says that this call made no charge; of an earlier call it says nothing.

    `pending` is accepted, with the outcome to follow. `conflict` is a key that the provider knows
    with other parameters. `fields` are an attempt's, and each of `events` has an event's.
    `owed_minor` is what the provider holds to be owed, if that is less than was decided on.
    """

    result: Result
    fields: Mapping[str, Any] = {}
    detail: str | None = None
    resend: bool = False
    events: tuple[Mapping[str, Any], ...] = ()
    owed_minor: int | None = None


class Sender(Protocol):
    name: str
    # Whether a call that got no answer at all may be made again under its key.
    resends_after_silence: bool

    def takes(self, decision: Decision) -> bool: ...

    def send(self, charge: Charge, repeat: bool) -> Reply: ...


def unsent(code: str, detail: str) -> Reply:
    return Reply("unsent", {"decline_code": code}, detail, resend=code != "invalid_request")


def from_status(status: int, resend: bool, code: object = None) -> Reply:
    """An HTTP error that has no meaning particular to the provider."""
    detail = f"HTTP {status} {code or ''}".strip()
    if status in (400, 422):
        return unsent("invalid_request", detail)
    if status in (401, 403, 404, 405):
        return unsent("configuration_error", detail)
    if status == 429:
        return unsent("communication_error", detail)
    return Reply("unknown", detail=detail, resend=resend)


def from_silence(error: BaseException, resend: bool) -> Reply:
    """Only a connection that was never made proves that nothing was charged."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ConnectionRefusedError | socket.gaierror | ConnectTimeoutError):
            return unsent("communication_error", "could not connect")
        cause = cause.__cause__ or cause.__context__
    return Reply("unknown", detail="no answer", resend=resend)


def marks(charge: Charge) -> dict[str, str]:
    """Metadata by which the provider's webhooks and exports join the attempt."""
    return {"recoup_payment_id": charge.payment_id, "recoup_decision_id": charge.decision_id}


def is_stripe_token(token: str | None) -> bool:
    return (token or "").startswith(("pm_", "card_", "src_", "ba_"))


def stays_at(processor: str, decision: Decision) -> bool:
    """A token means nothing to a second processor, so only billing can carry out a reroute."""
    route = decision.route
    return route is not None and (route.processor, route.kind) == (processor, "same")
