import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from recoup.serving.launch import temporary_service
from recoup.training.registry import Registry, promote
from tests.support.mlflow_server import mlflow_server
from tests.support.records import as_json, attempt, policy
from tests.support.trained import copy_trained_home

CARDS, PAYMENTS, RETRIES_LEFT = 12, 8, 3


def failure(card, name, hours_ago):
    ids = {"payment_id": f"{card}-{name}", "payment_method_id": f"pm{card}", "customer_id": None}
    return as_json(attempt(attempted_at=datetime.now(UTC) - timedelta(hours=hours_ago), **ids))


@pytest.fixture(scope="module")
def replicas(postgres, tmp_path_factory):
    """Each has a home of its own, as it would on its own machine."""
    folder = tmp_path_factory.mktemp("replicas")
    copy_trained_home(folder / "mlflow").store.experiment_id()
    (folder / "policy.toml").write_text(policy().text)
    with mlflow_server(folder / "mlflow") as port, ExitStack() as stack:
        shared = {
            "RECOUP_DATABASE_URL": postgres.new_database(),
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
            "RECOUP_POLICY": str(folder / "policy.toml"),
        }
        starting = [
            temporary_service(shared | {"RECOUP_HOME": str(folder / name)}) for name in "ab"
        ]
        with ThreadPoolExecutor(2) as pool:
            services = list(pool.map(stack.enter_context, starting))
        yield *services, Registry(shared["MLFLOW_TRACKING_URI"], folder / "operator")


def test_a_promotion_reaches_both_and_model_retries_keep_the_card_limit(replicas):
    *services, registry = replicas
    promote(registry, "1")
    deadline = time.monotonic() + 90
    while not all("recoup_model_version 1.0" in s.call("GET", "/metrics")[1] for s in services):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    declines = [failure("timed", k, 5) for k in range(15 - RETRIES_LEFT)]
    services[0].call("POST", "/v1/events", {"attempts": declines})

    def ask(number):
        request = {"payment_id": f"timed-{number}"}
        return services[number % 2].call("POST", "/v1/decisions", request)[1]

    with ThreadPoolExecutor(PAYMENTS) as pool:
        made = Counter(
            (one["reason"], one["model_version"]) for one in pool.map(ask, range(PAYMENTS))
        )
    assert made == {("allowed", "1"): RETRIES_LEFT, ("counter_full", None): PAYMENTS - RETRIES_LEFT}


def test_two_replicas_reserve_and_confirm_each_retry_once(replicas):
    one, other, _ = replicas
    declines = [failure(card, k, 5) for card in range(CARDS) for k in range(15 - RETRIES_LEFT)]
    with ThreadPoolExecutor(16) as pool:
        one.call("POST", "/v1/events", {"attempts": declines})
        now = datetime.now(UTC).isoformat()

        def ask(number):
            request = {
                "payment_id": f"{number // PAYMENTS}-{number % PAYMENTS}",
                "proposed_at": now,
            }
            return (one, other)[number % 2].call("POST", "/v1/decisions", request)[1]

        def confirm(service, decision):
            return service.call("POST", f"/v1/decisions/{decision['decision_id']}/confirm")[1]

        retries = [made for made in pool.map(ask, range(CARDS * PAYMENTS)) if made["retry_at"]]
        twice = [made for made in retries for _ in "ab"]
        confirmations = list(pool.map(confirm, [one, other] * len(retries), twice))
    assert sorted(made["payment_method_id"] for made in retries) == sorted(
        [f"pm{card}" for card in range(CARDS)] * RETRIES_LEFT
    )
    firsts = [one["decision_id"] for one in confirmations if one["allowed"] and not one["repeat"]]
    assert sorted(firsts) == sorted(made["decision_id"] for made in retries)
