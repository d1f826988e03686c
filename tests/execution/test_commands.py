import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from recoup.cli import main
from recoup.domain.errors import InvalidInputError
from recoup.providers.environment import require_secure_url
from recoup.serving.provider_setup import check_webhook_settings
from tests.support.records import hours_of

CHECK = ["--payment", "bill_1", "--payment-method", "T1", "--json"]


def recoup(environment, *words, **options):
    return CliRunner().invoke(main, words, env=environment, **options)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"RECOUP_CHARGE_VIA": ""}, "RECOUP_CHARGE_VIA"),
        ({"RECOUP_CHARGE_VIA": "stripe,paypal"}, "RECOUP_CHARGE_VIA"),
        ({"RECOUP_STRIPE_API_KEY": " "}, "RECOUP_STRIPE_API_KEY"),
        ({"RECOUP_ADYEN_MERCHANT_ACCOUNT": ""}, "RECOUP_ADYEN_MERCHANT_ACCOUNT"),
        ({"RECOUP_ADYEN_LIVE_PREFIX": "https://"}, "RECOUP_ADYEN_LIVE_PREFIX"),
        ({"RECOUP_BILLING_SECRET": "short"}, "RECOUP_BILLING_SECRET"),
        ({"RECOUP_BILLING_URL": "ftp://127.0.0.1"}, "https://"),
    ],
)
def test_the_worker_is_off_until_it_is_set_up_in_full(shop, change, named):
    result = recoup(shop.environment() | change, "worker", "--once")
    assert result.exit_code == 1 and named in result.stderr


@pytest.mark.parametrize(
    "url", ["http://billing.invalid", "http://127.0.0.1.invalid", "https://", "x"]
)
def test_an_unencrypted_url_is_refused(url):
    with pytest.raises(InvalidInputError, match="https://"):
        require_secure_url("URL", url)


def test_an_adyen_key_that_could_verify_nothing_is_refused(monkeypatch):
    monkeypatch.setenv("RECOUP_ADYEN_HMAC_KEY", "not hex")
    with pytest.raises(InvalidInputError, match="RECOUP_ADYEN_HMAC_KEY"):
        check_webhook_settings()


def test_a_worker_that_is_told_to_stop_finishes_its_calls(shop):
    shop.service.hours = hours_of(datetime.now(UTC)) - 6.01
    payments = [name for prefix in ("in_", "ady_", "bill_") for name in shop.all_due(prefix, 1)]
    command = [sys.executable, "-m", "recoup", "worker", "--json"]

    def stop_during_the_last_call(key):
        if len(shop.bank.by_recoup()) == 2:
            worker.terminate()
            time.sleep(0.2)

    for fake in shop.fakes.values():
        fake.fault = stop_during_the_last_call
    environment = os.environ | shop.environment()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as worker:
        try:
            output, _ = worker.communicate(timeout=120)
        finally:
            worker.kill()
    assert (worker.returncode, json.loads(output)) == (0, {"succeeded": 3, "left": 0})
    assert [shop.service.current(name).reason for name in payments] == ["paid"] * 3


def test_webhooks_that_wait_are_listed_with_the_cause(shop):
    shop.adyen.emit("CHARGEBACK", originalReference="UNSEEN")
    shop.deliver()
    assert "waits for UNSEEN" in recoup(shop.environment(), "webhooks").stdout


@pytest.mark.parametrize(
    ("flaw", "broken"),
    [
        ({}, []),
        ({"fields": ("amount_minor", "currency")}, ["another payment method", "another route"]),
        ({"checks_signature": False}, ["a wrong signature", "an hour-old signature"]),
    ],
)
def test_the_replay_check_names_each_flaw_of_an_endpoint(shop, flaw, broken):
    vars(shop.billing).update(flaw)
    result = recoup(shop.environment(), "replay-check", shop.urls["billing"], *CHECK, "--yes")
    failed = [one["rule"] for one in json.loads(result.stdout)["findings"] if not one["held"]]
    assert len(failed) == len(broken) and all(map(str.startswith, failed, broken))
    assert (result.exit_code, len(shop.bank.entries)) == (int(bool(broken)), 1)


def test_the_replay_check_fails_an_endpoint_that_ignores_the_key(shop):
    shop.billing.key_seconds = 0
    result = recoup(shop.environment(), "replay-check", shop.urls["billing"], *CHECK[:-1], "--yes")
    assert result.exit_code == 1 and "FAIL  a replay" in result.stdout


def test_the_replay_check_asks_before_it_charges(shop):
    result = recoup(shop.environment(), "replay-check", shop.urls["billing"], *CHECK, input="n\n")
    assert (result.exit_code, shop.billing.posts) == (1, [])
