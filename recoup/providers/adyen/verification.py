"""Checks that Adyen sent a webhook, and keeps what is needed of each item."""

import base64
import hashlib
import hmac
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import msgspec
from Adyen.util import is_valid_hmac_notification, is_valid_hmac_payload

from recoup.domain.errors import UnauthorizedError
from recoup.domain.masking import could_have_issued, is_adyen_reference
from recoup.domain.records import network_name
from recoup.domain.validation import decode_json
from recoup.providers.adyen.events import CODES, TOKEN_UPDATED, is_true
from recoup.providers.mapping.layout import normalise_name
from recoup.providers.webhooks import fields_read, trimmed

_MAX_ITEMS = 100
_SIGNED = ("pspReference", "originalReference", "eventCode", "success")
_OF_ITEM = fields_read(
    "adyen",
    *_SIGNED,
    "additionalData.chargebackReasonCode",
    "additionalData.retry.rescueScheduled",
    "additionalData.retry.rescueReference",
)
_OF_TOKEN = frozenset(
    map(normalise_name, ("type", "eventId", "createdAt", "data.storedPaymentMethodId"))
)


class _Wrapped(msgspec.Struct):
    item: dict[str, Any] = msgspec.field(name="NotificationRequestItem")


class _Batch(msgspec.Struct, rename="camel"):
    notification_items: Annotated[list[_Wrapped], msgspec.Meta(min_length=1, max_length=_MAX_ITEMS)]


class AdyenIntake:
    """`login` is the `user:password` of basic authentication, if the webhook has it."""

    def __init__(self, keys: Sequence[str], login: str | None = None) -> None:
        self._keys = keys
        self._login = login and b"Basic " + base64.b64encode(login.encode())

    def __call__(self, headers: Mapping[str, str], payload: bytes) -> dict[str, dict[str, Any]]:
        given = headers.get("authorization", "").encode("latin-1")
        if self._login and not hmac.compare_digest(given, self._login):
            raise UnauthorizedError("the user name or password is missing or wrong")
        # Token webhooks sign their whole body, in a header.
        if signature := headers.get("hmacsignature", ""):
            self._verify(lambda secret: is_valid_hmac_payload(signature, secret, payload))
            body = trimmed(
                decode_json(payload, dict[str, Any]), _OF_TOKEN, partial(_is_own_id, None)
            )
            return {_name(body): body} if body.get("type") == TOKEN_UPDATED else {}
        items = [one.item for one in decode_json(payload, _Batch).notification_items]
        for item in items:
            self._verify(partial(_is_signed, item))
        kept = [_kept(item) for item in items if str(item.get("eventCode")) in CODES]
        return {_name(_identity(item)): item for item in kept}

    def _verify(self, is_signed_with: Callable[[str], bool]) -> None:
        try:
            signed = any(map(is_signed_with, self._keys))
        except (KeyError, TypeError, ValueError, RecursionError):
            signed = False
        if not signed:
            raise UnauthorizedError("the HMAC signature is missing or wrong")


def _is_signed(item: dict[str, Any], secret: str) -> bool:
    # Given a batch, the SDK checks only its first item; so must an item never pass for one.
    return "notificationItems" not in item and bool(is_valid_hmac_notification(item, secret))


def _kept(item: dict[str, Any]) -> dict[str, Any]:
    network = network_name(str(item.get("paymentMethod", "")))
    kept = trimmed(item, _OF_ITEM, partial(_is_own_id, network))
    if is_true(item.get("success")) and item["eventCode"] == "AUTHORISATION":
        # Here it is no reason, but the card's last digits and expiry date.
        kept.pop("reason", None)
    return kept


def _is_own_id(network: str | None, name: str, text: str) -> bool:
    if name.endswith(("storedpaymentmethodid", "recurringdetailreference")):
        return is_adyen_reference(text) and not could_have_issued(network, text)
    return name in ("pspreference", "originalreference", "eventid") and is_adyen_reference(text)


def _identity(item: dict[str, Any]) -> list[Any]:
    """There is no event id, and the signature leaves out the date and the reason.

    So a copy with another date is a repeat. One with another reason is a second report, which can
    only make a refusal stricter.
    """
    extra = item.get("additionalData", {})
    codes = sorted(
        (name, str(extra[name])) for name in extra if "refusal" in name or "Code" in name
    )
    refused = item["eventCode"] == "AUTHORISATION" and not is_true(item.get("success"))
    return [*map(item.get, _SIGNED), *([item.get("reason"), codes] if refused else [])]


def _name(identity: object) -> str:
    digest = hashlib.sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()
    return f"adyen:x{digest[:32]}"
