"""Charges a stored payment method through Adyen's SDK."""

from collections.abc import Mapping
from typing import Any

import Adyen

from recoup.domain.decisions import Charge, Decision
from recoup.providers import charging
from recoup.providers.adyen.events import rescue_news
from recoup.providers.charging import Reply, unsent
from recoup.providers.mapping.amounts import to_provider_units
from recoup.providers.mapping.objects import fields_from

_TYPES = {
    "card": "scheme",
    "ach": "ach",
    "sepa_debit": "sepadirectdebit",
    "bacs_debit": "directdebit_GB",
}
_RESULTS: dict[str, charging.Result] = {
    "Authorised": "succeeded",
    "Refused": "failed",
    "Cancelled": "failed",
    "Error": "failed",
    "Received": "pending",
    "Pending": "pending",
}
_NEEDS_SHOPPER = ("RedirectShopper", "IdentifyShopper", "ChallengeShopper")
_AUTHENTICATION_REQUIRED, _KEY_IN_USE = "38", "704"


class AdyenSender:
    """With no `live_prefix` it calls Adyen's test platform."""

    name, resends_after_silence = "adyen", False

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

    def takes(self, decision: Decision) -> bool:
        token = decision.payment_method_id or ""
        own_token = not (charging.is_stripe_token(token) or token.startswith("inferred_"))
        is_known_method = (decision.evidence.method or "card") in _TYPES
        has_ids = own_token and bool(decision.customer_id)
        return has_ids and is_known_method and charging.stays_at("adyen", decision)

    def send(self, charge: Charge, repeat: bool) -> Reply:
        try:
            request = self._request(charge)
        except (KeyError, ValueError):
            return unsent("invalid_request", "Adyen cannot be sent that amount or method")
        try:
            answer = self._api.payments(request, idempotency_key=charge.idempotency_key)
        except Adyen.AdyenError as error:
            return _of_error(error)
        except OSError as error:
            return charging.from_silence(error, resend=False)
        return _of_answer(answer.message, request["amount"], charge)

    def _request(self, charge: Charge) -> dict[str, Any]:
        value = to_provider_units("adyen", charge.amount_minor, charge.currency)
        return {
            "merchantAccount": charge.route.merchant_account or self._merchant_account,
            "reference": charge.payment_id,
            "amount": {"currency": charge.currency, "value": value},
            "paymentMethod": {
                "type": _TYPES[charge.method],
                "storedPaymentMethodId": charge.payment_method_id,
            },
            "shopperReference": charge.customer_id,
            "shopperInteraction": "ContAuth",
            "recurringProcessingModel": "Subscription",
            "metadata": charging.marks(charge),
        }


def _of_answer(answer: Mapping[str, Any], amount: Mapping[str, Any], charge: Charge) -> Reply:
    code = answer.get("resultCode")
    # Adyen replays a key's first answer whatever the parameters, so the amount is compared here.
    if code == "Authorised" and answer.get("amount", amount) != amount:
        return Reply("conflict", detail="Adyen authorised another amount under the key")
    if code in _NEEDS_SHOPPER:
        reference = {"provider_reference": answer.get("pspReference")}
        return Reply("failed", reference | {"decline_code": _AUTHENTICATION_REQUIRED})
    if code not in _RESULTS:
        return Reply("unknown", detail=f"the result code is {code}")
    rescue = rescue_news(answer.get("additionalData") or {}, charge.confirmed_at)
    return Reply(_RESULTS[code], fields_from("adyen", answer), events=rescue)


def _of_error(error: Any) -> Reply:
    transient = str((error.headers or {}).get("transient-error")).lower() == "true"
    if transient or error.error_code == _KEY_IN_USE:
        detail = f"HTTP {error.status_code} {error.error_code}"
        return Reply("unknown", detail=detail, resend=transient)
    return charging.from_status(error.status_code, False, error.error_code)
