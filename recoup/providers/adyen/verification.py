"""Verifies an Adyen webhook's signatures, and keeps only the fields that Recoup reads."""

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
from recoup.providers.adyen.events import HANDLERS, TOKEN_UPDATED, is_true
from recoup.providers.mapping.layout import normalise_name
from recoup.providers.mapping.metadata import metadata_paths
from recoup.providers.mapping.redaction import paths_to_keep, redact

_MAX_ITEMS = 100
_SIGNED_FIELDS = ("pspReference", "originalReference", "eventCode", "success")
_ITEM_PATHS = paths_to_keep(
    "adyen",
    *_SIGNED_FIELDS,
    "additionalData.chargebackReasonCode",
    "additionalData.retry.rescueScheduled",
    "additionalData.retry.rescueReference",
)
_TOKEN_UPDATE_PATHS = frozenset(
    map(normalise_name, ("type", "eventId", "createdAt", "data.storedPaymentMethodId"))
)


class _NotificationEnvelope(msgspec.Struct):
    item: dict[str, Any] = msgspec.field(name="NotificationRequestItem")


class _NotificationBatch(msgspec.Struct, rename="camel"):
    notification_items: Annotated[
        list[_NotificationEnvelope], msgspec.Meta(min_length=1, max_length=_MAX_ITEMS)
    ]


class AdyenVerifier:
    """Accepts a signature made with any of `keys`, so that a key can be rotated.

    `login` is the `user:password` for basic authentication, if the webhook uses it.
    """

    def __init__(self, keys: Sequence[str], login: str | None = None) -> None:
        self._keys = keys
        self._paths = _ITEM_PATHS | metadata_paths("adyen")
        self._login = login and b"Basic " + base64.b64encode(login.encode())

    def __call__(self, headers: Mapping[str, str], payload: bytes) -> dict[str, dict[str, Any]]:
        given = headers.get("authorization", "").encode("latin-1")
        if self._login and not hmac.compare_digest(given, self._login):
            raise UnauthorizedError("the user name or password is missing or wrong")
        # Token webhooks sign their whole body, in a header.
        if signature := headers.get("hmacsignature", ""):
            self._verify(lambda secret: is_valid_hmac_payload(signature, secret, payload))
            body = redact(
                decode_json(payload, dict[str, Any]),
                _TOKEN_UPDATE_PATHS,
                partial(_is_adyen_id, None),
            )
            return {_webhook_id(body): body} if body.get("type") == TOKEN_UPDATED else {}
        items = [one.item for one in decode_json(payload, _NotificationBatch).notification_items]
        for item in items:
            self._verify(partial(_is_signed, item))
        relevant = [
            _redact_item(item, self._paths)
            for item in items
            if str(item.get("eventCode")) in HANDLERS
        ]
        return {_webhook_id(_identity(item)): item for item in relevant}

    def _verify(self, is_signed_with: Callable[[str], bool]) -> None:
        try:
            signed = any(map(is_signed_with, self._keys))
        except (KeyError, TypeError, ValueError, RecursionError):
            signed = False
        if not signed:
            raise UnauthorizedError("the HMAC signature is missing or wrong")


def _is_signed(item: dict[str, Any], secret: str) -> bool:
    # Given a batch, the SDK checks only its first item, so reject an item that looks like a batch.
    return "notificationItems" not in item and bool(is_valid_hmac_notification(item, secret))


def _redact_item(item: dict[str, Any], paths: frozenset[str]) -> dict[str, Any]:
    network = network_name(str(item.get("paymentMethod", "")))
    kept = redact(item, paths, partial(_is_adyen_id, network))
    if is_true(item.get("success")) and item["eventCode"] == "AUTHORISATION":
        # On success, `reason` holds the card's last digits and expiry date.
        kept.pop("reason", None)
    return kept


def _is_adyen_id(network: str | None, path: str, text: str) -> bool:
    if path.endswith(("storedpaymentmethodid", "recurringdetailreference")):
        return is_adyen_reference(text) and not could_have_issued(network, text)
    return path in ("pspreference", "originalreference", "eventid") and is_adyen_reference(text)


def _identity(item: dict[str, Any]) -> list[Any]:
    """Return the values that identify an item, since Adyen gives it no id.

    The signature covers neither the date nor the reason. So a copy with another date counts as a
    redelivery, and one with another reason as a second report, which can only make a refusal
    stricter.
    """
    additional_data = item.get("additionalData", {})
    codes = sorted(
        (name, str(additional_data[name]))
        for name in additional_data
        if "refusal" in name or "Code" in name
    )
    refused = item["eventCode"] == "AUTHORISATION" and not is_true(item.get("success"))
    return [*map(item.get, _SIGNED_FIELDS), *([item.get("reason"), codes] if refused else [])]


def _webhook_id(identity: object) -> str:
    digest = hashlib.sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()
    return f"adyen:x{digest[:32]}"
