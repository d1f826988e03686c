"""What holds for both providers: signatures, storage, order, repeats and poison."""

import json
import random
from itertools import count

import pytest
import sqlalchemy as sa

from recoup.domain.errors import UnauthorizedError
from recoup.ledger import lookups
from recoup.ledger.schema import webhooks
from recoup.providers.adyen.verification import AdyenVerifier
from recoup.serving.http.protocol import HttpCall
from tests.execution import fake_adyen
from tests.execution.crashes import Crash, instrumented_service
from tests.execution.shop import VERIFIERS, Shop, store_webhook
from tests.support.stored import stored_facts

NO_SECRETS = dict.fromkeys(VERIFIERS)
CARD, IBAN = "4111111111111111", "DE89370400440532013000"


def stored(shop):
    with shop.service.ledger.reading() as connection:
        return list(connection.scalars(sa.select(webhooks.c.body)))


def state(shop):
    facts = stored_facts(shop.service)
    with shop.service.ledger.reading() as connection:
        return [sorted(map(repr, part)) for part in (*facts, lookups.incidents(connection))]


def refused(shop, provider, headers, body, verifiers=VERIFIERS):
    call = HttpCall("", "", {name.lower(): text for name, text in headers.items()}, body)
    with pytest.raises(UnauthorizedError):
        store_webhook(shop.service, provider, call, verifiers)
    return stored(shop) == []


def test_stripe_s_signature_must_be_right_and_recent(shop):
    shop.bill("own_1")
    (event,) = shop.stripe.webhooks
    headers, body = shop.stripe.signed(event)
    assert refused(shop, "stripe", headers, body.replace(b"failed", b"succeeded"))
    assert refused(shop, "stripe", *shop.stripe.signed(event, secret="whsec_other"))
    assert refused(shop, "stripe", *shop.stripe.signed(event, age=400))
    assert refused(shop, "stripe", {}, body)
    assert refused(shop, "stripe", {"Stripe-Signature": "t=1,v1=é"}, b"\xff")
    assert refused(shop, "stripe", headers, body, verifiers=NO_SECRETS)


def test_every_item_from_adyen_must_be_signed(shop):
    shop.bill("ady_1")
    (item,) = shop.adyen.webhooks
    wrapping = item | {"success": "true"} | json.loads(shop.adyen.signed(item)[1])
    unsigned = {name: item[name] for name in item if name != "additionalData"}
    for bad in (item | {"success": "true"}, item | {"additionalData": {}}, unsigned, wrapping, {}):
        assert refused(shop, "adyen", *shop.adyen.signed(item, bad))
    assert refused(shop, "adyen", *shop.adyen.signed(item), verifiers=NO_SECRETS)


def test_adyen_s_password_is_checked_if_one_is_set(shop):
    shop.bill("ady_1")
    verifier, (_, body) = (
        AdyenVerifier([fake_adyen.HMAC_KEY], "u:p"),
        shop.adyen.signed(*shop.adyen.webhooks),
    )
    assert refused(shop, "adyen", {}, body, {"adyen": verifier})
    assert len(verifier({"authorization": "Basic dTpw"}, body)) == 1


def test_only_what_is_read_is_stored_masked_and_only_until_it_is_processed(shop):
    shop.bill("own_1")
    shop.stripe.webhooks[0]["data"]["object"] |= {"description": CARD, "failure_code": f"x {CARD}"}
    shop.bill("ady_1", None)
    shop.adyen.webhooks[0]["additionalData"] |= {"iban": IBAN, "refusalReasonRaw": IBAN}
    shop.stripe.emit("customer.created", {"id": "cus_1", "name": "Ada Lovelace"})
    for fake in (shop.stripe, shop.adyen):
        shop.receive(fake, *fake.webhooks)
    kept = " ".join(stored(shop))
    assert kept.count("[masked]") == 2
    assert not [word for word in (CARD, IBAN, "Ada", "4242", "2030") if word in kept]
    shop.deliver()
    assert stored(shop) == [None, None]


def test_an_id_that_is_a_card_number_is_neither_kept_nor_used(shop):
    shop.adyen.bill(CARD, "TOKEN1", "cus_1")
    shop.adyen.emit(
        "AUTHORISATION",
        extra={"recurring.recurringDetailReference": CARD},
        merchantReference="ady_1",
        paymentMethod="visa",
    )
    shop.deliver()
    assert CARD not in " ".join(stored(shop)) and state(shop) == [[], [], []]
    assert ["card or account number" in one.error for one in shop.unprocessed()] == [True, True]


def test_a_poison_webhook_blocks_no_other_and_is_dropped_after_a_month(shop):
    shop.stripe.emit("charge.failed", {"object": "charge", "amount": "much"})
    shop.stripe.emit("invoice_payment.paid", {"invoice": None, "payment": {"payment_intent": "pi"}})
    shop.adyen.emit("CHARGEBACK", eventDate="yesterday")
    shop.stripe.emit("invoice.paid", {"id": "in_1"})["created"] += 10**9
    shop.bill("own_1")
    shop.deliver()
    assert shop.statuses("own_1") == ["failed"]
    assert [bool(one.error) for one in shop.unprocessed()] == [True] * 4
    shop.service.hours += 31 * 24
    shop.deliver()
    assert stored(shop) == [None] * 5


@pytest.mark.parametrize("dies_at", range(6))
def test_a_webhook_that_was_acknowledged_takes_effect_after_a_crash(shop, dies_at):
    shop.bill("ady_1")
    shop.receive(shop.adyen, *shop.adyen.webhooks)
    commits = count()

    def die(step, moment):
        if moment != "begin" and next(commits) == dies_at:
            raise Crash

    with pytest.raises(Crash):
        shop.processor(instrumented_service(shop, die)).process_pending()
    shop.service.hours += 0.02
    shop.processor().process_pending()
    assert (shop.statuses("ady_1"), shop.unprocessed()) == (["failed"], [])


def history(shop):
    """Emit webhooks of most kinds, an hour apart, and return them with their providers."""
    stripe, adyen = shop.stripe, shop.adyen
    for payment, code in [("in_1", "43"), ("in_2", "51"), ("ady_1", "51"), ("ady_2", "51")]:
        shop.bill(payment, code, token=f"pm_{payment}" if "in" in payment else f"T{payment}")
    shop.service.hours += 1
    paid, other = shop.bill("ady_1", None, token="Tady_1"), shop.bill("own_1", None)
    stripe.emit("setup_intent.succeeded", {"id": "seti_1", "payment_method": "pm_new"})
    shop.service.hours += 1
    stripe.emit(
        "customer.updated",
        {"id": "cus_1", "invoice_settings": {"default_payment_method": "pm_new"}},
        previous={"invoice_settings": {"default_payment_method": "pm_in_1"}},
    )
    stripe.end_invoice("in_2", "void")
    adyen.emit("CHARGEBACK", originalReference=paid.reference)
    adyen.emit("REFUND", originalReference=paid.reference)
    dispute = {"id": "dp_1", "charge": other.reference, "amount": 2000, "currency": "usd"}
    stripe.emit(
        "charge.dispute.created", dispute | {"created": shop.bank.clock(), "status": "lost"}
    )
    return [(fake, webhook) for fake in (stripe, adyen) for webhook in fake.webhooks]


def test_any_order_and_any_repeats_give_the_same_state(database_url, tmp_path):
    states = []
    for seed in range(6):
        with Shop(f"sqlite:///{tmp_path}/{seed}.db" if seed < 5 else database_url) as shop:
            rng, deliveries = random.Random(seed), history(shop)
            if seed:
                deliveries = rng.sample(
                    deliveries + rng.choices(deliveries, k=8), len(deliveries) + 8
                )
            processor = shop.processor(starts_retries=True)
            for fake, webhook in deliveries:
                shop.receive(fake, webhook)
                if rng.random() < 0.6:
                    processor.process_pending()
            processor.process_pending()
            now = [shop.service.current(name) for name in ("in_1", "in_2", "ady_1", "ady_2")]
            assert [one.reason for one in now] == ["allowed", "closed", "paid", "allowed"], seed
            assert (now[0].payment_method_id, shop.unprocessed()) == ("pm_new", [])
            states.append(state(shop))
    assert all(one == states[0] for one in states)


def test_webhooks_start_no_retries_unless_told_to(shop):
    history(shop)
    shop.deliver()
    assert shop.service.changes().decisions == []
