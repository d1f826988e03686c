import subprocess
import sys

import pytest

from recoup.domain.errors import InvalidInputError
from recoup.policy_gate.policy_file import load_policy
from recoup.providers.mapping.amounts import from_provider_units, to_provider_units
from recoup.providers.mapping.layout import built_in_layouts
from recoup.providers.mapping.objects import attempt_from, fields_from

CHARGE = {"id": "ch_1", "created": 1772616600, "amount": 100, "currency": "usd", "status": "failed"}


@pytest.mark.parametrize(
    ("provider", "currency", "provider_amount"),
    [
        ("stripe", "USD", 500),
        ("stripe", "JPY", 500),
        ("stripe", "KWD", 500),
        ("stripe", "ISK", 50000),
        ("stripe", "UGX", 50000),
        ("stripe", "MGA", 5),
        ("adyen", "CLP", 50000),
        ("adyen", "ISK", 50000),
        ("adyen", "CVE", 5),
        ("adyen", "IDR", 5),
    ],
)
def test_each_provider_counts_some_currencies_its_own_way(provider, currency, provider_amount):
    assert to_provider_units(provider, 500, currency) == provider_amount
    assert from_provider_units(provider, provider_amount, currency) == 500


def test_an_amount_that_a_provider_cannot_count_is_never_rounded():
    with pytest.raises(ValueError, match="whole number"):
        to_provider_units("adyen", 550, "IDR")


def test_known_fields_override_the_report():
    attempt = attempt_from("stripe", CHARGE | {"payment_intent": "pi_1"}, payment_id="inv_1")
    assert (attempt.payment_id, attempt.provider_reference) == ("inv_1", "ch_1")


@pytest.mark.parametrize(
    ("network", "stripe", "kept"),
    [
        ("03", "try_again_later", "03"),
        ("21", "do_not_try_again", "21"),
        ("25", "do_not_try_again", "do_not_try_again"),
        ("25", "try_again_later", "25"),
        (None, "try_again_later", "try_again_later"),
    ],
)
def test_the_stricter_of_two_advice_codes_is_kept(network, stripe, kept):
    outcome = {"network_advice_code": network, "advice_code": stripe}
    assert attempt_from("stripe", CHARGE | {"outcome": outcome}).advice_code == kept


def test_an_adyen_answer_gives_its_codes():
    answer = {"pspReference": "X", "refusalReason": "CVC Declined", "resultCode": "Refused"}
    assert fields_from("adyen", answer)["decline_code"] == "24"


def test_every_adyen_refusal_code_has_a_name_and_every_name_a_code():
    named = set(built_in_layouts()["adyen"].values["decline_code"].values())
    assert named == set(load_policy().base.codes["adyen"].buckets)


@pytest.mark.parametrize(
    "change",
    [{"status": "odd"}, {"created": "soon"}, {"amount": None}, {"customer": "4242424242424242"}],
)
def test_a_bad_report_is_refused_without_its_values(change):
    with pytest.raises(InvalidInputError) as refusal:
        attempt_from("stripe", CHARGE | change)
    assert "4242" not in str(refusal.value)


def test_webhooks_and_request_files_need_no_pandas():
    code = "import sys, recoup.pipelines.ingest.requests; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
