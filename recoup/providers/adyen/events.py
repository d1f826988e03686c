"""Adyen's webhook items as attempts and events."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from recoup.domain.records import BANK_DEBITS, Attempt
from recoup.providers.mapping.objects import fields_from
from recoup.providers.webhooks import WebhookTranslation

TOKEN_UPDATED = "recurring.token.updated"
# Adyen does not say when Auto Rescue will retry, only that it ends within this time.
_LONGEST_RESCUE = timedelta(days=48)


class _Told(NamedTuple):
    """`id` is the same for a chargeback and the notice of it."""

    id: str
    at: datetime
    success: bool
    item: Mapping[str, Any]
    extra: Mapping[str, Any]


def is_true(value: object) -> bool:
    """Adyen sends the strings "true" and "false"."""
    return str(value).lower() == "true"


def rescue_news(extra: Mapping[str, Any], at: datetime) -> tuple[dict[str, Any], ...]:
    """The fields of the event, if any, that `additionalData` gives about Auto Rescue."""
    if (scheduled := extra.get("retry.rescueScheduled")) is None:
        return ()
    if is_true(scheduled):
        return ({"type": "provider_retry_scheduled", "retry_at": at + _LONGEST_RESCUE},)
    return ({"type": "provider_retry_cancelled"},)


def read_adyen(name: str, item: Mapping[str, Any], reading: WebhookTranslation) -> None:
    if item.get("type") == TOKEN_UPDATED:
        # It does not say whether the network or a person made the change.
        at, token = datetime.fromisoformat(item["createdAt"]), item["data"]["storedPaymentMethodId"]
        kind = "payment_method_updated"
        return reading.add_event(name, at, type=kind, payment_method_id=token, verified=False)
    code, at = item["eventCode"], datetime.fromisoformat(item["eventDate"])
    event_id = f"{code.removeprefix('NOTIFICATION_OF_').lower()}x{item['pspReference']}"
    told = _Told(event_id, at, is_true(item["success"]), item, item.get("additionalData", {}))
    return CODES[code](told, reading)


def _authorisation(told: _Told, reading: WebhookTranslation) -> None:
    said, known = fields_from("adyen", told.item), reading.known
    token, decision_id = said.get("payment_method_id"), said.get("decision_id")
    if said.get("amount_minor") == 0:
        if told.success and token:
            kind = "payment_method_updated"
            reading.add_event(told.id, told.at, type=kind, payment_method_id=token, verified=True)
        return
    reference = said["attempt_id"]
    if not (token or (decision_id and known.decision(decision_id)) or known.charge(reference)):
        by_customer = said.get("initiator") == "customer"
        if by_customer and not told.success:
            return
        tried = known.payment(said["payment_id"])
        if tried and not by_customer:
            token = max(tried, key=lambda one: one.attempted_at).payment_method_id
        elif reading.patient and not tried:
            reading.awaits = said["payment_id"]
            return
    # Auto Rescue's own retries repeat the metadata of the charge that started it.
    if "retry.rescueReference" in told.extra and reading.made_another(decision_id, reference):
        decision_id = None
    made = reading.add_attempt(told.item, decision_id, payment_method_id=token)
    if made:
        _rescue(told, reading, made.payment_id)
        if not told.success and told.extra.get("shopperInteraction") == "ContAuth":
            reading.renewal = made.payment_id


def _rescue(told: _Told, reading: WebhookTranslation, payment_id: str) -> None:
    for fields in rescue_news(told.extra, told.at):
        reading.add_event(told.id, told.at, payment_id=payment_id, **fields)


def _original(told: _Told, reading: WebhookTranslation) -> list[Attempt]:
    """Reports of the charge that an item is about. With none, the item waits for one."""
    reference = told.item.get("originalReference") or told.item["pspReference"]
    if not (reports := reading.known.charge(reference)):
        reading.awaits = reference
    return reports


def _chargeback(told: _Told, reading: WebhookTranslation) -> None:
    if not (reports := _original(told, reading)):
        return
    about = {"payment_id": reports[0].payment_id, "attempt_id": reports[0].attempt_id}
    code = str(told.extra.get("chargebackReasonCode") or "").strip() or None
    if not any(one.method in BANK_DEBITS for one in reports):
        _taken_back(told, reading, reports[0], type="payment_disputed", reason=code)
    elif told.item["eventCode"] == "CHARGEBACK":
        kind, code = "payment_returned", code or "unknown"
        reading.add_event(told.id, told.at, type=kind, response_code=code, **about)
        _rescue(told, reading, reports[0].payment_id)
        if told.extra.get("shopperInteraction") == "ContAuth":
            reading.renewal = reports[0].payment_id


def _refund(told: _Told, reading: WebhookTranslation) -> None:
    if told.success and (reports := _original(told, reading)):
        _taken_back(told, reading, reports[0], type="payment_refunded")


def _taken_back(told: _Told, reading: WebhookTranslation, charge: Attempt, **fields: Any) -> None:
    money = told.item["amount"]
    amount = reading.amount(money["value"], money["currency"], charge)
    reading.add_event(told.id, told.at, payment_id=charge.payment_id, amount_minor=amount, **fields)


def _rescue_ended(told: _Told, reading: WebhookTranslation) -> None:
    was_cancelling = told.item["eventCode"] == "CANCEL_AUTORESCUE"
    if (told.success or not was_cancelling) and (reports := _original(told, reading)):
        # This can come before the authorisation that paid, and must not free a retry then.
        paid = told.success and not was_cancelling
        kind = "payment_paid" if paid else "provider_retry_cancelled"
        reading.add_event(told.id, told.at, type=kind, payment_id=reports[0].payment_id)


CODES: dict[str, Callable[[_Told, WebhookTranslation], None]] = {
    "AUTHORISATION": _authorisation,
    **dict.fromkeys(("CHARGEBACK", "NOTIFICATION_OF_CHARGEBACK"), _chargeback),
    **dict.fromkeys(("REFUND", "CANCEL_OR_REFUND", "CANCELLATION"), _refund),
    **dict.fromkeys(("AUTORESCUE", "CANCEL_AUTORESCUE"), _rescue_ended),
}
