"""Adyen as its documents describe it.

A key is kept for 7 days, and its first answer is replayed whatever the parameters.
"""

import base64
import hmac
import json
from datetime import UTC, datetime

from tests.execution.fake_provider import FakeProvider

HMAC_KEY, API_KEY, ACCOUNT = "44782DEF547AAA06C910C43932B1EB0C", "adyen-test-key", "Shop"
REFUSALS = {"51": ("12", "Not enough balance"), "05": ("2", "Refused"), "43": ("5", "Blocked Card")}


def signature(item, key=HMAC_KEY):
    before = ("pspReference", "originalReference", "merchantAccountCode", "merchantReference")
    parts = [*(item.get(name, "") for name in before), item["amount"]["value"]]
    parts += [item["amount"]["currency"], item["eventCode"], item["success"]]
    return digest(":".join(map(str, parts)).encode(), key)


def digest(text, key=HMAC_KEY):
    return base64.b64encode(hmac.digest(bytes.fromhex(key), text, "sha256")).decode()


class FakeAdyen(FakeProvider):
    """`extra` is added to the `additionalData` of every answer and authorisation."""

    name, key_seconds, extra = "adyen", 7 * 24 * 3600, {}

    def bill(self, payment, token, customer, amount=2000, currency="USD"):
        return self._charge(payment, token, customer, {"currency": currency, "value": amount}, {})[
            0
        ]

    def emit(self, code, success="true", extra=None, **fields):
        item = {
            "eventCode": code,
            "success": success,
            "merchantAccountCode": ACCOUNT,
            "eventDate": datetime.fromtimestamp(self.bank.clock(), UTC).isoformat(),
            "pspReference": f"MODX{next(self.bank.numbers):012d}",
            "amount": {"currency": "USD", "value": 2000},
        } | fields
        item["additionalData"] = {**(extra or {}), "hmacSignature": signature(item)}
        self.webhooks.append(item)
        return item

    def signed(self, *items):
        wrapped = [{"NotificationRequestItem": item} for item in items]
        return {}, json.dumps({"live": "false", "notificationItems": wrapped}).encode()

    def post(self, path, headers, body, key, fault):
        if headers["x-api-key"] != API_KEY:
            return 401, {}, {"status": 401, "errorCode": "000"}
        assert path.endswith("/payments") and len(key) <= 64
        if fault == "transient":
            return 503, {"transient-error": "true"}, {"status": 503, "errorCode": "703"}
        if earlier := self.remembered(key):
            return earlier[1]
        answer = None if fault == "500 before" else self._execute(json.loads(body))
        if answer:
            self.remember(key, body, answer)
        failed = fault in ("500 before", "500 after")
        return (500, {}, {"status": 500, "errorCode": "905"}) if failed else answer

    def _execute(self, request):
        assert request["shopperInteraction"] == "ContAuth" and request["recurringProcessingModel"]
        assert request["merchantAccount"] and request["paymentMethod"]["type"]
        token, amount = request["paymentMethod"]["storedPaymentMethodId"], request["amount"]
        metadata = {f"metadata.{name}": value for name, value in request["metadata"].items()}
        entry, extra = self._charge(
            request["reference"], token, request["shopperReference"], amount, metadata
        )
        answer = {"pspReference": entry.reference, "additionalData": extra}
        if not entry.code:
            return 200, {}, answer | {"resultCode": "Authorised", "amount": amount}
        code, reason = REFUSALS[entry.code]
        return (
            200,
            {},
            answer | {"resultCode": "Refused", "refusalReasonCode": code, "refusalReason": reason},
        )

    def _charge(self, payment, token, customer, amount, metadata):
        entry = self.bank.charge(
            "PSPXAAA", payment, token, amount["value"], amount["currency"], bool(metadata)
        )
        extra = {"refusalReasonRaw": f"{entry.code} : Declined"} if entry.code else {}
        extra |= self.extra
        stored = {
            "recurring.recurringDetailReference": token,
            "recurring.shopperReference": customer,
            "shopperInteraction": "ContAuth",
            "issuerCountry": "US",
            "cardHolderName": "Ada Lovelace",
        }
        self.emit(
            "AUTHORISATION",
            "false" if entry.code else "true",
            extra | stored | metadata,
            pspReference=entry.reference,
            merchantReference=payment,
            amount=amount,
            paymentMethod="mc" if entry.network == "mastercard" else "visa",
            reason=REFUSALS[entry.code][1] if entry.code else "012345:4242:03/2030",
        )
        return entry, extra
