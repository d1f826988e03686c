"""Stripe as its documents describe it, in an API version whose charges name no invoice.

A key is kept for 24 hours with its first answer, a 500 too. Other parameters under it are an error.
"""

import hmac
import json
import time
from urllib.parse import parse_qsl, urlsplit

from tests.execution.fake_provider import FakeProvider

SECRET, API_KEY = "whsec_test", "sk_test_fake"
REASONS = {"51": "insufficient_funds", "05": "do_not_honor", "43": "stolen_card"}


def error(status, kind, **fields):
    return status, {}, {"error": {"type": kind, "message": "see the code", **fields}}


class FakeStripe(FakeProvider):
    name, key_seconds = "stripe", 24 * 3600

    def __init__(self, bank):
        super().__init__(bank)
        self.invoices, self.intents, self.charges, self.payment_ids = {}, {}, {}, {}

    def bill(self, payment, token, customer, amount=2000, currency="usd"):
        """The merchant's first attempt, as an invoice, an intent or a payment_id of its own."""
        name = payment if payment.startswith("pi_") else f"pi_of_{payment}"
        own = {} if payment.startswith(("in_", "pi_")) else {"recoup_payment_id": payment}
        intent = self._intent(name, payment, customer, amount, currency, own)
        if payment.startswith("in_"):
            self.invoices[payment] = {
                "id": payment,
                "object": "invoice",
                "status": "open",
                "currency": currency,
                "amount_remaining": amount,
                "next_payment_attempt": None,
                "attempted": True,
                "billing_reason": "subscription_cycle",
                "customer_email": "ada@example.com",
            }
        return self._charge(intent, token, None)

    def end_invoice(self, payment, status):
        self.invoices[payment]["status"] = status
        self.emit("invoice.paid" if status == "paid" else "invoice.voided", self.invoices[payment])

    def emit(self, kind, stripe_object, key=None, previous=None):
        event = {
            "id": f"evt_x{next(self.bank.numbers)}",
            "object": "event",
            "type": kind,
            "created": self.bank.clock(),
            "request": {"id": None, "idempotency_key": key},
            "data": {"object": dict(stripe_object)}
            | ({"previous_attributes": previous} if previous else {}),
        }
        self.webhooks.append(event)
        return event

    def signed(self, event, secret=SECRET, age=0):
        body, at = json.dumps(event).encode(), int(time.time()) - age
        digest = hmac.new(secret.encode(), b"%d.%b" % (at, body), "sha256").hexdigest()
        return {"Stripe-Signature": f"t={at},v1={digest}"}, body

    def get(self, path, headers):
        _, _, kind, *name = urlsplit(path).path.split("/")
        if kind == "invoice_payments":
            payment_id = self.payment_ids.get(
                dict(parse_qsl(urlsplit(path).query))["payment[payment_intent]"]
            )
            found = [{"object": "invoice_payment", "invoice": payment_id}] * (
                payment_id in self.invoices
            )
            return 200, {}, {"object": "list", "data": found}
        if kind == "payment_methods":
            return 200, {}, {"object": "payment_method", "customer": "cus_at_stripe"}
        table = {
            "invoices": self.invoices,
            "payment_intents": self.intents,
            "charges": self.charges,
        }
        if name[0] not in table[kind]:
            return error(404, "invalid_request_error", code="resource_missing")
        return 200, {}, dict(table[kind][name[0]])

    def post(self, path, headers, body, key, fault):
        if headers["authorization"] != f"Bearer {API_KEY}":
            return error(401, "invalid_request_error")
        request = (path, dict(parse_qsl(body.decode())))
        if earlier := self.remembered(key):
            return earlier[1] if earlier[0] == request else error(400, "idempotency_error")
        answer = None if fault == "500 before" else self._execute(*request, key)
        if fault in ("500 before", "500 after"):
            answer = 500, {"Stripe-Should-Retry": "false"}, error(500, "api_error")[2]
        return self.remember(key, request, answer)

    def _execute(self, path, form, key):
        assert form["off_session"].lower() == "true"
        segments = path.split("/")
        invoice = self.invoices[segments[3]] if segments[2] == "invoices" else None
        intent = self._intent_for(segments, form)
        if intent["status"] == "succeeded" or (invoice and invoice["status"] != "open"):
            return error(400, "invalid_request_error", code="payment_intent_unexpected_state")
        entry = self._charge(intent, form["payment_method"], key)
        if entry.code:
            details = {
                "code": "card_declined",
                "decline_code": REASONS.get(entry.code, "generic_decline"),
            }
            return error(402, "card_error", charge=entry.reference, **details)
        if not invoice:
            return 200, {}, dict(intent)
        assert form["expand[0]"] == "payments.data.payment.payment_intent"
        payment = {"is_default": True, "payment": {"payment_intent": dict(intent)}}
        return 200, {}, invoice | {"payments": {"object": "list", "data": [payment]}}

    def _intent_for(self, segments, form):
        if len(segments) > 3:
            return self.intents[
                f"pi_of_{segments[3]}" if segments[2] == "invoices" else segments[3]
            ]
        assert form["confirm"].lower() == "true" and form["customer"].startswith("cus_")
        metadata = {name[9:-1]: form[name] for name in form if name.startswith("metadata[")}
        name, money = f"pi_made_x{next(self.bank.numbers)}", (int(form["amount"]), form["currency"])
        return self._intent(name, metadata["recoup_payment_id"], form["customer"], *money, metadata)

    def _intent(self, name, payment, customer, amount, currency, metadata):
        self.payment_ids[name] = payment
        self.intents[name] = {
            "id": name,
            "object": "payment_intent",
            "status": "requires_payment_method",
            "customer": customer,
            "amount": amount,
            "currency": currency,
            "metadata": metadata,
        }
        return self.intents[name]

    def _charge(self, intent, token, key):
        payment, money = self.payment_ids[intent["id"]], (intent["amount"], intent["currency"])
        entry = self.bank.charge("ch_x", payment, token, *money, by_recoup=key is not None)
        status, blocked = "failed" if entry.code else "succeeded", entry.code == "blocked"
        card = {
            "brand": entry.network,
            "fingerprint": f"fp{token}",
            "country": "US",
            "last4": "4242",
        }
        self.charges[entry.reference] = charge = {
            **{name: intent[name] for name in ("amount", "currency", "customer", "metadata")},
            "id": entry.reference,
            "object": "charge",
            "created": entry.at,
            "status": status,
            "payment_intent": intent["id"],
            "payment_method": token,
            "amount_refunded": 0,
            "payment_method_details": {"type": "card", "card": card},
            "billing_details": {"name": "Ada Lovelace"},
            "failure_code": entry.code and "card_declined",
            "outcome": {
                "reason": "previously_declined_do_not_retry"
                if blocked
                else REASONS.get(entry.code),
                "network_decline_code": None if blocked else entry.code,
            },
        }
        intent["latest_charge"] = entry.reference
        self.emit(f"charge.{status}", charge, key)
        if not entry.code:
            intent["status"] = "succeeded"
        if payment in self.invoices and entry.code:
            self.emit("invoice.payment_failed", self.invoices[payment], key)
        elif payment in self.invoices:
            self.end_invoice(payment, "paid")
        return entry
