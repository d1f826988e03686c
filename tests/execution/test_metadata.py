import pytest

from recoup.providers.adyen.verification import AdyenVerifier
from recoup.providers.stripe.verification import StripeVerifier
from tests.execution import fake_adyen, fake_stripe
from tests.execution import shop as shop_module

METADATA = {"plan": "pro", "seats": "3", "note": "x" * 300, "email": "ann@example.com"}


@pytest.mark.parametrize("payment", ["in_1", "ady_1"])
@pytest.mark.parametrize(
    ("keys", "expected"), [("", None), ("plan, seats,note", {"plan": "pro", "seats": 3})]
)
def test_a_webhook_keeps_only_the_named_metadata(shop, monkeypatch, payment, keys, expected):
    monkeypatch.setenv("RECOUP_METADATA_KEYS", keys)
    monkeypatch.setitem(shop_module.VERIFIERS, "stripe", StripeVerifier([fake_stripe.SECRET]))
    monkeypatch.setitem(shop_module.VERIFIERS, "adyen", AdyenVerifier([fake_adyen.HMAC_KEY]))
    shop.bill(payment)
    if payment == "in_1":
        shop.stripe.webhooks[0]["data"]["object"]["metadata"] = METADATA
    else:
        named = {f"metadata.{key}": text for key, text in METADATA.items()}
        shop.adyen.webhooks[0]["additionalData"] |= named
    shop.deliver()
    assert [one.attributes for one in shop.service.timeline(payment).attempts] == [expected]
