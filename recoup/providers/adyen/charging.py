"""Charges a stored payment method through Adyen's SDK."""

from collections.abc import Mapping
from typing import Any

import Adyen

from recoup.domain.decisions import Charge, Decision
from recoup.providers import charging
from recoup.providers.adyen.events import auto_rescue_events
from recoup.providers.charging import ChargeResponse, unsent
from recoup.providers.mapping.amounts import to_provider_units
from recoup.providers.mapping.objects import fields_from
from recoup.providers.registry import token_provider

_PAYMENT_METHOD_TYPES = {
    "card": "scheme",
    "ach": "ach",
    "sepa_debit": "sepadirectdebit",
    "bacs_debit": "directdebit_GB",
}
_RESULTS: dict[str, charging.CallResult] = {
    "Authorised": "succeeded",
    "Refused": "failed",
    "Cancelled": "failed",
    "Error": "failed",
    "Received": "pending",
    "Pending": "pending",
}
_NEEDS_SHOPPER = ("RedirectShopper", "IdentifyShopper", "ChallengeShopper")
_AUTHENTICATION_REQUIRED_CODE = "38"
_KEY_IN_USE_ERROR = "704"


class AdyenSender:
    """Makes recurring payments. Without a `live_prefix`, it calls Adyen's test platform."""

    resends_unanswered = False

    def __init__(
        self,
        api_key: str,
        merchant_account: str,
        live_prefix: str | None = None,
        url: str | None = None,
        timeout: float = charging.TIMEOUT_SECONDS,
    ) -> None:
        client = Adyen.AdyenClient(
            xapikey=api_key,
            platform="live" if live_prefix else "test",
            live_endpoint_prefix=live_prefix,
            http_timeout=timeout,
        )
        self._api = Adyen.AdyenCheckoutApi(client=client).payments_api
        self._api.baseUrl = url or self._api.baseUrl
        self._merchant_account = merchant_account

    def accepts(self, decision: Decision) -> bool:
        token = decision.payment_method_id or ""
        # Adyen's tokens have no prefix, so others' tokens and placeholders are ruled out instead.
        is_adyen_token = token_provider(token) is None and not token.startswith("inferred_")
        is_known_method = (decision.evidence.method or "card") in _PAYMENT_METHOD_TYPES
        has_ids = is_adyen_token and bool(decision.customer_id)
        return has_ids and is_known_method and charging.stays_on_processor("adyen", decision)

    def send(self, charge: Charge, is_resend: bool) -> ChargeResponse:
        try:
            request = self._request(charge)
        except (KeyError, ValueError):
            return unsent("invalid_request", "Adyen cannot be sent that amount or method")
        try:
            response = self._api.payments(request, idempotency_key=charge.idempotency_key)
        except Adyen.AdyenError as error:
            return _from_error(error)
        except OSError as error:
            return charging.from_network_error(error, resend=False)
        return _from_response(response.message, request["amount"], charge)

    def _request(self, charge: Charge) -> dict[str, Any]:
        value = to_provider_units("adyen", charge.amount_minor, charge.currency)
        return {
            "merchantAccount": charge.route.merchant_account or self._merchant_account,
            "reference": charge.payment_id,
            "amount": {"currency": charge.currency, "value": value},
            "paymentMethod": {
                "type": _PAYMENT_METHOD_TYPES[charge.method],
                "storedPaymentMethodId": charge.payment_method_id,
            },
            "shopperReference": charge.customer_id,
            "shopperInteraction": "ContAuth",
            "recurringProcessingModel": "Subscription",
            "metadata": charging.charge_metadata(charge),
        }


def _from_response(
    response: Mapping[str, Any], amount: Mapping[str, Any], charge: Charge
) -> ChargeResponse:
    code = response.get("resultCode")
    # Adyen replays a key's first response whatever the parameters, so compare the amount here.
    if code == "Authorised" and response.get("amount", amount) != amount:
        return ChargeResponse("conflict", detail="Adyen authorised another amount under the key")
    if code in _NEEDS_SHOPPER:
        reference = {"provider_reference": response.get("pspReference")}
        return ChargeResponse("failed", reference | {"decline_code": _AUTHENTICATION_REQUIRED_CODE})
    if code not in _RESULTS:
        return ChargeResponse("unknown", detail=f"the result code is {code}")
    events = auto_rescue_events(response.get("additionalData") or {}, charge.confirmed_at)
    return ChargeResponse(_RESULTS[code], fields_from("adyen", response), events=events)


def _from_error(error: Any) -> ChargeResponse:
    transient = str((error.headers or {}).get("transient-error")).lower() == "true"
    if transient or error.error_code == _KEY_IN_USE_ERROR:
        detail = f"HTTP {error.status_code} {error.error_code}"
        return ChargeResponse("unknown", detail=detail, resend=transient)
    return charging.from_http_error(error.status_code, False, error.error_code)
