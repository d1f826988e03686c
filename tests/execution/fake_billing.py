"""A merchant's billing endpoint, as docs/billing.md asks for one."""

import hmac
import json
import time

from tests.execution.fake_provider import FakeProvider

SECRET = "a-secret-of-enough-length"


class FakeBilling(FakeProvider):
    """It can be given a flaw: to compare no `fields`, to check no signature, to keep no key."""

    name, key_seconds, checks_signature = "billing", 24 * 3600, True
    fields = ("payment_id", "payment_method_id", "amount_minor", "currency", "route")

    def bill(self, payment, token, customer, amount=2000, currency="USD"):
        return self.bank.charge("tx_x", payment, token, amount, currency, by_recoup=False)

    def post(self, path, headers, body, key, fault):
        if self.checks_signature and not _is_signed(headers["recoup-signature"], body):
            return 401, {}, {}
        charge = json.loads(body)
        request = [charge[name] for name in self.fields]
        if earlier := self.remembered(key):
            return earlier[1] if earlier[0] == request else (409, {}, {})
        if fault == "500 before":
            return 500, {}, {}
        values = (charge[name] for name in FakeBilling.fields[:4])
        entry = self.bank.charge("tx_x", *values, by_recoup=True)
        outcome = {"provider_reference": entry.reference, "response_code": entry.code}
        outcome["status"] = "failed" if entry.code else "succeeded"
        answer = self.remember(key, request, (200, {}, outcome))
        return (500, {}, {}) if fault == "500 after" else answer


def _is_signed(header, body):
    at, given = (part.partition("=")[2] for part in header.split(","))
    expected = hmac.new(SECRET.encode(), f"{at}.".encode() + body, "sha256").hexdigest()
    return hmac.compare_digest(given, expected) and abs(time.time() - int(at)) < 300
