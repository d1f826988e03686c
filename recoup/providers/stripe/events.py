"""Stripe's events as attempts and events."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from recoup.domain.records import BANK_DEBITS, Attempt, refund_event_id
from recoup.domain.times import SECOND, to_datetime
from recoup.providers.mapping.objects import fields_from
from recoup.providers.webhooks import WebhookTranslation

# Stripe reports a debit that came back after succeeding as a dispute, in words of its own.
_RETURNS = ("insufficient_funds", "incorrect_account_details", "bank_cannot_process")
_NO_FUNDS = {"ach": "R01", "sepa_debit": "AM04", "bacs_debit": "0"}
_ENDINGS = {
    "invoice.paid": "payment_paid",
    "invoice.voided": "payment_closed",
    "invoice.marked_uncollectible": "payment_closed",
    "payment_intent.canceled": "payment_closed",
}


class _Told(NamedTuple):
    id: str
    type: str
    at: datetime
    key: str | None
    object: Mapping[str, Any]
    previous: Mapping[str, Any]


def read_stripe(name: str, body: Mapping[str, Any], reading: WebhookTranslation) -> None:
    at, kind = to_datetime(body["created"] * SECOND), body["type"]
    _READERS[kind](_Told(name, kind, at, body["key"], body["object"], body["previous"]), reading)


def is_of_interest(body: Mapping[str, Any]) -> bool:
    if body["type"] in ("customer.updated", "customer.subscription.updated"):
        return bool(_default_method(body["previous"]) and _default_method(body["object"]))
    if body["type"] == "invoice.updated":
        return "next_payment_attempt" in body["previous"]
    return body["type"] in _READERS


def _charge(told: _Told, reading: WebhookTranslation) -> Attempt | None:
    charge, known = told.object, reading.known
    said, intent = fields_from("stripe", charge), charge.get("payment_intent")
    ours = known.charge(charge["id"])
    payment_id = ours[0].payment_id if ours else _payment_named(charge, reading)
    # Paying an invoice can carry no metadata, so there only the request's key names the decision.
    by_key = known.decision_with_key(told.key, payment_id) if told.key else None
    # Metadata stays on an intent, so a customer who pays it later repeats the decision's id.
    marked = said.get("decision_id")
    decision_id = by_key or (None if reading.made_another(marked, charge["id"]) else marked)
    if not (payment_id or (decision_id and known.decision(decision_id))):
        payment_id = reading.invoice_of(intent) if intent and reading.invoice_of else None
        if not payment_id and reading.patient:
            reading.awaits = intent or charge["id"]
            return None
        if payment_id and told.key:
            decision_id = known.decision_with_key(told.key, payment_id) or decision_id
    settles_late = said.get("method") in BANK_DEBITS and told.type in _SETTLED
    resolved_at = told.at if settles_late else None
    made = reading.add_attempt(charge, decision_id, payment_id=payment_id, resolved_at=resolved_at)
    if made and intent:
        reading.intents[intent] = made.payment_id
    return made


def _payment_named(charge: Mapping[str, Any], reading: WebhookTranslation) -> str | None:
    """Newer API versions give a charge no invoice, only the intent that its retries share."""
    intent = charge.get("payment_intent")
    named = charge.get("metadata", {}).get("recoup_payment_id")
    if named or not intent:
        return named or charge.get("invoice")
    if linked := reading.known.intent(intent):
        return linked
    return intent if reading.known.payment(intent) else charge.get("invoice")


def _refund(told: _Told, reading: WebhookTranslation) -> None:
    if made := _charge(told._replace(key=None), reading):
        total = told.object["amount_refunded"]
        amount = total - told.previous.get("amount_refunded", 0)
        reading.add_event(
            refund_event_id(told.object["id"], total),
            told.at,
            type="payment_refunded",
            payment_id=made.payment_id,
            amount_minor=reading.amount(amount, told.object["currency"], made),
            attempt_id=told.object["id"],
            refunded_total_minor=reading.amount(total, told.object["currency"], made),
        )


def _dispute(told: _Told, reading: WebhookTranslation) -> None:
    dispute = told.object
    if not (reports := reading.known.charge(dispute["charge"])):
        reading.awaits = dispute["charge"]
        return
    debit = next((one.method for one in reports if one.method in BANK_DEBITS), None)
    name, reason, at = (
        dispute["id"],
        dispute.get("reason"),
        to_datetime(dispute["created"] * SECOND),
    )
    about = {"payment_id": reports[0].payment_id, "attempt_id": dispute["charge"], "reason": reason}
    if debit and reason in _RETURNS:
        code = _NO_FUNDS[debit] if reason == "insufficient_funds" else reason
        reading.add_event(name, at, type="payment_returned", response_code=code, **about)
    elif dispute["status"].startswith("warning_"):
        reading.add_event(f"{name}:inquiry", at, type="payment_disputed", amount_minor=0, **about)
    else:
        amount = reading.amount(dispute["amount"], dispute["currency"], reports[0])
        reading.add_event(name, at, type="payment_disputed", amount_minor=amount, **about)


def _ending(told: _Told, reading: WebhookTranslation) -> None:
    _about_debt(told, reading, type=_ENDINGS[told.type], reason=told.type)


def _about_debt(told: _Told, reading: WebhookTranslation, **fields: Any) -> None:
    """Billing may know an invoice or intent by an id of its own as well as by Stripe's."""
    own = told.object.get("metadata", {}).get("recoup_payment_id")
    for name in filter(None, (told.object["id"], own)):
        reading.add_event(told.id, told.at, payment_id=name, **fields)


def _cancellation(told: _Told, reading: WebhookTranslation) -> None:
    if name := told.object.get("latest_invoice"):
        kind = "payment_closed"
        reading.add_event(told.id, told.at, type=kind, payment_id=name, reason=told.type)


def _schedule(told: _Told, reading: WebhookTranslation) -> None:
    """`attempt_count` is never read: it rises even when Stripe makes no charge."""
    invoice, failed = told.object, told.type == "invoice.payment_failed"
    if not (failed or invoice.get("attempted")):
        return
    at = invoice.get("next_payment_attempt")
    kind = "provider_retry_scheduled" if at else "provider_retry_cancelled"
    _about_debt(told, reading, type=kind, retry_at=to_datetime(at * SECOND) if at else None)
    if failed and invoice.get("billing_reason") == "subscription_cycle":
        reading.renewal = invoice["id"]


def _invoice_payment(told: _Told, reading: WebhookTranslation) -> None:
    if intent := told.object.get("payment", {}).get("payment_intent"):
        reading.intents[intent] = told.object["invoice"]


def _update(told: _Told, reading: WebhookTranslation) -> None:
    """Verified means that the network or the issuer vouches for the details, not the customer."""
    is_setup = told.type == "setup_intent.succeeded"
    reading.add_event(
        told.id,
        told.at,
        type="payment_method_updated",
        payment_method_id=told.object["payment_method" if is_setup else "id"],
        verified=told.type != "payment_method.updated",
    )


def _replacement(told: _Told, reading: WebhookTranslation) -> None:
    old, new = _default_method(told.previous), _default_method(told.object)
    move = {"type": "payment_method_updated", "payment_method_id": old}
    reading.add_event(told.id, told.at, **move, new_payment_method_id=new, verified=False)
    if reading.known.is_verified(new):
        reading.add_event(told.id, told.at, **move, new_payment_method_id=new, verified=True)
    else:
        reading.awaits = new


def _default_method(owner: Mapping[str, Any]) -> Any:
    return owner.get("invoice_settings", owner).get("default_payment_method")


_SETTLED = ("charge.succeeded", "charge.failed")
_READERS: dict[str, Callable[[_Told, WebhookTranslation], object]] = {
    **dict.fromkeys((*_SETTLED, "charge.pending"), _charge),
    **dict.fromkeys(_ENDINGS, _ending),
    "charge.refunded": _refund,
    "charge.dispute.created": _dispute,
    "charge.dispute.funds_withdrawn": _dispute,
    "invoice.payment_failed": _schedule,
    "invoice.updated": _schedule,
    "invoice_payment.paid": _invoice_payment,
    "customer.subscription.deleted": _cancellation,
    "payment_method.automatically_updated": _update,
    "payment_method.updated": _update,
    "setup_intent.succeeded": _update,
    "customer.updated": _replacement,
    "customer.subscription.updated": _replacement,
}
