"""Checks that Stripe sent an event, and keeps what is needed of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import stripe

from recoup.domain.errors import RecoupError, UnauthorizedError
from recoup.domain.masking import mask
from recoup.domain.records import Id
from recoup.domain.validation import decode_json
from recoup.providers.stripe.events import is_of_interest
from recoup.providers.webhooks import fields_read, trimmed

_BESIDE_A_CHARGE = (
    "object amount_refunded charge reason next_payment_attempt attempted billing_reason "
    "payment.payment_intent latest_invoice default_payment_method "
    "invoice_settings.default_payment_method"
)
_OF_OBJECT = fields_read("stripe", *_BESIDE_A_CHARGE.split())


class _Data(msgspec.Struct):
    object: dict[str, Any]
    previous_attributes: dict[str, Any] | None = None


class _Event(msgspec.Struct):
    id: Id
    type: str
    created: int
    data: _Data
    # API versions before 2017 give the request's id alone.
    request: dict[str, Any] | str | None = None


class StripeIntake:
    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets = secrets

    def __call__(self, headers: Mapping[str, str], payload: bytes) -> dict[str, dict[str, Any]]:
        header = headers.get("stripe-signature", "")
        if not any(_is_signed(payload, header, secret) for secret in self._secrets):
            raise UnauthorizedError("the Stripe-Signature header is missing, wrong or too old")
        event = decode_json(payload, _Event)
        key = event.request.get("idempotency_key") if isinstance(event.request, dict) else None
        kept = {
            "type": event.type,
            "created": event.created,
            "key": mask(key) if isinstance(key, str) and key.startswith("recoup_") else None,
            "object": trimmed(event.data.object, _OF_OBJECT),
            "previous": trimmed(event.data.previous_attributes or {}, _OF_OBJECT),
        }
        return {f"stripe:{mask(event.id)}": kept} if is_of_interest(kept) else {}


def _is_signed(body: bytes, header: str, secret: str) -> bool:
    try:
        tolerance = stripe.Webhook.DEFAULT_TOLERANCE
        return bool(stripe.WebhookSignature.verify_header(body.decode(), header, secret, tolerance))
    except (stripe.SignatureVerificationError, ValueError, TypeError):
        return False


def invoice_of_intent(client: stripe.StripeClient, intent_id: str) -> str | None:
    """Newer API versions say so in no webhook until the invoice is paid."""
    try:
        found = client.v1.invoice_payments.list(
            {"payment": {"type": "payment_intent", "payment_intent": intent_id}, "limit": 1}
        )
    except stripe.StripeError as error:
        answer = f"HTTP {error.http_status}" if error.http_status else "no answer"
        raise RecoupError(f"Stripe did not name the charge's invoice: {answer}") from None
    return str(found.data[0].invoice) if found.data else None
