"""Charges through Stripe's SDK: an invoice is paid, an intent is confirmed, else one is made."""

from collections.abc import Mapping
from typing import Any

import stripe

from recoup.domain.decisions import Charge, Decision
from recoup.domain.times import SECOND, to_datetime
from recoup.providers import charging
from recoup.providers.charging import Reply, unsent
from recoup.providers.mapping.amounts import from_provider_units, to_provider_units
from recoup.providers.mapping.objects import fields_from

_STATUSES: dict[str, charging.Result] = {
    "succeeded": "succeeded",
    "requires_capture": "succeeded",
    "processing": "pending",
}
_ENDED = {
    "paid": "payment_paid",
    "succeeded": "payment_paid",
    "requires_capture": "payment_paid",
    "void": "payment_closed",
    "uncollectible": "payment_closed",
    "canceled": "payment_closed",
}
_CHARGEABLE = ("open", "requires_payment_method", "requires_confirmation")
_NEEDS_CUSTOMER = {"decline_code": "authentication_required"}


def stripe_client(
    api_key: str, url: str | None, timeout: float = charging.TIMEOUT_SECONDS
) -> stripe.StripeClient:
    stripe.enable_telemetry = False
    return stripe.StripeClient(
        api_key,
        base_addresses={"api": url} if url else {},
        # Every call is one that the ledger has a row for.
        max_network_retries=0,
        http_client=stripe.RequestsClient(timeout=timeout),
    )


class StripeSender:
    name, resends_after_silence = "stripe", True

    def __init__(self, client: stripe.StripeClient) -> None:
        self._api = client.v1

    def takes(self, decision: Decision) -> bool:
        own_token = charging.is_stripe_token(decision.payment_method_id)
        return own_token and charging.stays_at("stripe", decision)

    def send(self, charge: Charge, repeat: bool) -> Reply:
        try:
            amount = to_provider_units("stripe", charge.amount_minor, charge.currency)
        except ValueError:
            return unsent("invalid_request", "Stripe cannot charge that fraction of the currency")
        try:
            refusal, customer = self._check(charge, amount, repeat), self._customer(charge)
        except stripe.StripeError as error:
            code = "invalid_request" if error.http_status == 404 else "communication_error"
            return unsent(code, f"the look-up failed: {_described(error)}")
        if refusal:
            return refusal
        try:
            return _of_intent(self._charge(charge, amount, customer))
        except stripe.CardError as error:
            return self._decline(error)
        except stripe.StripeError as error:
            return _of_error(error)

    def _check(self, charge: Charge, amount: int, repeat: bool) -> Reply | None:
        """Stripe collects what it holds to be owed, so that must be what was decided on."""
        if charge.payment_id.startswith("in_"):
            debt = self._api.invoices.retrieve(charge.payment_id).to_dict()
        elif charge.payment_id.startswith("pi_"):
            debt = self._api.payment_intents.retrieve(charge.payment_id).to_dict()
        else:
            return None
        if debt["status"] not in _CHARGEABLE:
            # Our own first call may be why. Stripe replays that one, and refuses a new charge.
            return None if repeat else _not_chargeable(debt["status"])
        owed = debt["amount_remaining" if "amount_remaining" in debt else "amount"]
        if owed > amount or debt["currency"].upper() != charge.currency:
            return unsent("invalid_request", "Stripe holds another amount to be owed")
        if owed < amount:
            less = from_provider_units("stripe", owed, charge.currency)
            return unsent("gateway_error", "less is owed now")._replace(owed_minor=less)
        if at := debt.get("next_payment_attempt"):
            theirs = {"type": "provider_retry_scheduled", "retry_at": to_datetime(at * SECOND)}
            return unsent("gateway_error", "Stripe will retry")._replace(events=(theirs,))
        return None

    def _customer(self, charge: Charge) -> str:
        """A new intent needs Stripe's id for the customer, and billing may use its own."""
        known = charge.customer_id or ""
        if known.startswith("cus_") or charge.payment_id.startswith(("in_", "pi_")):
            return known
        return str(self._api.payment_methods.retrieve(charge.payment_method_id).customer)

    def _charge(self, charge: Charge, amount: int, customer: str) -> Mapping[str, Any]:
        """The intent as the call left it."""
        key: stripe.RequestOptions = {"idempotency_key": charge.idempotency_key}
        how: Any = {"payment_method": charge.payment_method_id, "off_session": True}
        if charge.payment_id.startswith("in_"):
            how["expand"] = ["payments.data.payment.payment_intent"]
            return _intent_of(self._api.invoices.pay(charge.payment_id, how, key).to_dict())
        if charge.payment_id.startswith("pi_"):
            # No metadata: it would stay on the intent, and mark later charges as this one.
            return self._api.payment_intents.confirm(charge.payment_id, how, key).to_dict()
        how |= {
            "amount": amount,
            "currency": charge.currency.lower(),
            "customer": customer,
            "confirm": True,
            "automatic_payment_methods": {"enabled": True, "allow_redirects": "never"},
            "metadata": charging.marks(charge),
        }
        return self._api.payment_intents.create(how, key).to_dict()

    def _decline(self, error: stripe.CardError) -> Reply:
        said = error.error.to_dict() if error.error else {}
        if not said.get("charge"):
            code = said.get("decline_code") or said.get("code") or ""
            needs_customer = code.endswith("requires_action")
            return Reply("failed", _NEEDS_CUSTOMER if needs_customer else {"decline_code": code})
        # The error shows Stripe's own block as a generic decline. Only the charge tells them apart.
        try:
            made = self._api.charges.retrieve(said["charge"]).to_dict()
        except stripe.StripeError:
            return Reply("unknown", detail="declined, for a reason not yet read", resend=True)
        return Reply("failed", fields_from("stripe", made))


def _not_chargeable(status: str) -> Reply:
    events = (
        ({"type": _ENDED[status], "reason": f"{status} at Stripe"},) if status in _ENDED else ()
    )
    return unsent("invalid_request", f"it is {status} at Stripe")._replace(events=events)


def _intent_of(invoice: Mapping[str, Any]) -> Mapping[str, Any]:
    payments = (invoice.get("payments") or {}).get("data", ())
    own = (one["payment"].get("payment_intent") for one in payments if one.get("is_default"))
    status = "succeeded" if invoice["status"] == "paid" else "processing"
    return next(own, None) or {"status": status}


def _of_intent(intent: Mapping[str, Any]) -> Reply:
    status = intent["status"]
    if status in _STATUSES:
        return Reply(_STATUSES[status], {"provider_reference": intent.get("latest_charge")})
    # The customer could still complete it, so it is no failure until Stripe says so.
    return Reply("unknown", detail=f"the intent is {status}")


def _of_error(error: stripe.StripeError) -> Reply:
    if isinstance(error, stripe.IdempotencyError):
        return Reply("conflict", detail="Stripe knows the key with other parameters")
    if error.http_status is None:
        return charging.from_silence(error, resend=True)
    if isinstance(error, stripe.InvalidRequestError):
        # Had an earlier call under this key gone through, its answer would have been replayed.
        return Reply("failed", {"decline_code": "invalid_request"}, _described(error))
    # Stripe says so when a repeat would only replay the same error.
    futile = (error.headers or {}).get("Stripe-Should-Retry") == "false"
    status = 429 if isinstance(error, stripe.RateLimitError) else error.http_status
    return charging.from_status(status, not futile, error.code)


def _described(error: stripe.StripeError) -> str:
    """Never the message, which can quote a key or a customer's ids."""
    status = f"HTTP {error.http_status}" if error.http_status else "no answer"
    return f"{status} {error.code or ''}".strip()
