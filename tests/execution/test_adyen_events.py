import json

import pytest

from recoup.serving.http.protocol import HttpCall
from tests.execution import fake_adyen
from tests.execution.shop import report_of, store_webhook
from tests.support.records import at

LUHN_REFERENCE, LUHN_TOKEN = "4111111111111111", "5555555555554444"
TOKEN = "recurring.recurringDetailReference"


def fail_and_decide(shop, code="51"):
    entry = shop.bill("ady_1", code)
    shop.service.ask(report_of(entry, "cus_1"), payment_id="ady_1")
    shop.deliver()
    shop.service.hours += 2
    return entry


def reason(shop):
    shop.deliver()
    return shop.service.current("ady_1").reason


def authorisation(shop, success, extra=None, **fields):
    defaults = {"merchantReference": "ady_1", "paymentMethod": "visa"}
    return shop.adyen.emit("AUTHORISATION", success, extra, **defaults | fields)


def test_success_is_a_string_and_false_is_a_refusal(shop):
    fail_and_decide(shop)
    assert shop.statuses("ady_1") == ["failed"]


def test_adyen_s_own_numbers_are_not_taken_for_cards(shop):
    authorisation(shop, "true", {TOKEN: LUHN_TOKEN}, pspReference=LUHN_REFERENCE)
    shop.adyen.emit("CHARGEBACK", originalReference=LUHN_REFERENCE, pspReference=LUHN_TOKEN)
    shop.deliver()
    (attempt,) = shop.service.timeline("ady_1").attempts
    assert (attempt.attempt_id, attempt.payment_method_id) == (LUHN_REFERENCE, LUHN_TOKEN)
    assert shop.unprocessed() == []


@pytest.mark.parametrize("first", ["43", "51"])
def test_a_copy_with_another_unsigned_reason_can_only_be_stricter(shop, first):
    shop.bill("ady_1", first)
    (item,) = shop.adyen.webhooks
    other = "51" if first == "43" else "43"
    extra = item["additionalData"] | {"refusalReasonRaw": other}
    shop.adyen.webhooks.append(
        item | {"reason": fake_adyen.REFUSALS[other][1], "additionalData": extra}
    )
    shop.deliver()
    assert shop.service.ask(payment_id="ady_1").reason == "hard_decline"


def test_a_success_sent_again_with_a_later_date_lifts_no_block(shop):
    old = authorisation(shop, "true", {TOKEN: "TOKEN1"}, merchantReference="ady_0")
    shop.service.hours += 1
    fail_and_decide(shop, "43")
    shop.adyen.webhooks.append(old | {"eventDate": at(shop.service.hours).isoformat()})
    assert reason(shop) == "hard_decline"


def test_a_report_with_no_token_counts_against_the_payment_s_card(shop):
    fail_and_decide(shop)
    authorisation(shop, "false", {"refusalReasonRaw": "43 : Stolen card"})
    assert (reason(shop), shop.service.current("ady_1").payment_method_id) == (
        "hard_decline",
        "TOKEN1",
    )


def test_a_report_with_no_token_does_not_conflict_with_billing_s_later_one(shop):
    entry = shop.bill("ady_1")
    del shop.adyen.webhooks[0]["additionalData"][TOKEN]
    shop.deliver()
    assert shop.service.ask(report_of(entry, "cus_1"), payment_id="ady_1").action == "retry"
    shop.service.hours += 0.01
    assert (reason(shop), shop.unprocessed(), shop.statuses("ady_1")) == ("allowed", [], ["failed"])


@pytest.mark.parametrize(("success", "expected"), [("true", "paid"), ("false", "allowed")])
def test_a_shopper_s_own_payment_never_becomes_the_card_to_retry(shop, success, expected):
    fail_and_decide(shop)
    authorisation(shop, success, {"shopperInteraction": "Ecommerce"}, paymentMethod="ideal")
    assert reason(shop) == expected
    assert expected == "paid" or shop.service.current("ady_1").payment_method_id == "TOKEN1"


@pytest.mark.parametrize(
    ("code", "success", "expected"),
    [
        ("AUTORESCUE", "true", "paid"),
        ("AUTORESCUE", "false", "allowed"),
        ("CANCEL_AUTORESCUE", "true", "allowed"),
        ("CANCEL_AUTORESCUE", "false", "provider_will_retry"),
    ],
)
def test_auto_rescue_holds_the_payment_until_it_ends(shop, code, success, expected):
    shop.adyen.extra = {"retry.rescueScheduled": "true", "retry.rescueReference": "R1"}
    entry = fail_and_decide(shop)
    shop.bill("ady_1")
    assert reason(shop) == "provider_will_retry"
    shop.service.hours += 2
    shop.adyen.emit(code, success, originalReference=entry.reference)
    assert reason(shop) == expected


@pytest.mark.parametrize(
    ("method", "code", "action"),
    [
        ("sepadirectdebit", " AM04", "retry"),
        ("sepadirectdebit", "MD06", "stop"),
        ("ach", "R01", "retry"),
        ("ach", "", "stop"),
    ],
)
def test_a_chargeback_of_a_debit_is_its_return(shop, method, code, action):
    paid = authorisation(shop, "true", {TOKEN: "TOKEN1"}, paymentMethod=method)
    shop.service.hours += 50
    shop.adyen.emit(
        "CHARGEBACK", extra={"chargebackReasonCode": code}, originalReference=paid["pspReference"]
    )
    shop.deliver()
    assert (shop.statuses("ady_1"), shop.service.ask(payment_id="ady_1").action) == (
        ["failed"],
        action,
    )


def test_a_chargeback_and_its_notice_are_one_dispute_and_a_failed_refund_is_none(shop):
    about = {"originalReference": shop.bill("ady_1", None).reference, "pspReference": "DISPUTE1"}
    for code, success in [
        ("NOTIFICATION_OF_CHARGEBACK", "true"),
        ("CHARGEBACK", "true"),
        ("REFUND", "false"),
    ]:
        shop.adyen.emit(code, success, **about)
    shop.deliver()
    events = [entry.event for entry in shop.service.timeline("ady_1").entries if entry.event]
    assert [(one.type, one.amount_minor) for one in events] == [("payment_disputed", 2000)]


@pytest.mark.parametrize(("success", "expected"), [("true", "allowed"), ("false", "hard_decline")])
def test_a_zero_amount_authorisation_is_no_attempt_but_verifies_its_token(shop, success, expected):
    fail_and_decide(shop, "43")
    authorisation(shop, success, {TOKEN: "TOKEN1"}, amount={"currency": "USD", "value": 0})
    assert (reason(shop), shop.statuses("ady_1")) == (expected, ["failed"])


def test_a_token_webhook_is_signed_in_a_header_and_is_not_verified(shop):
    fail_and_decide(shop, "43")
    update = {"type": "recurring.token.updated", "eventId": "E1", "createdAt": at(2).isoformat()}
    body = json.dumps(update | {"data": {"storedPaymentMethodId": "TOKEN1"}}).encode()
    call = HttpCall("", "", {"hmacsignature": fake_adyen.digest(body)}, body)
    store_webhook(shop.service, "adyen", call)
    assert reason(shop) == "hard_decline"
    assert [e.event.verified for e in shop.service.timeline("ady_1").entries if e.event] == [False]
