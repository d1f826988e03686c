"""Checks that a billing endpoint is idempotent, by replaying one charge in several ways."""

import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from recoup.domain.decisions import Charge, Route
from recoup.providers.billing.charging import BillingSender
from recoup.providers.charging import ChargeResponse

_CONCURRENT_CALLS = 4
_MAX_TRIES = 10
_HOUR_SECONDS = 3600


class ReplayCheckResult(msgspec.Struct):
    """Whether the endpoint met one requirement, and what it answered."""

    rule: str
    passed: bool = msgspec.field(name="held")
    answer: str


def sample_charge(
    payment_id: str, token: str, customer_id: str | None, amount: int, currency: str, processor: str
) -> Charge:
    suffix = f"checkx{secrets.token_hex(8)}"
    return Charge(
        idempotency_key=f"recoup_{suffix}",
        attempt_id=f"att_{suffix}",
        decision_id=f"dec_{suffix}",
        payment_id=payment_id,
        payment_method_id=token,
        customer_id=customer_id,
        amount_minor=amount,
        currency=currency.upper(),
        method="card",
        route=Route(processor=processor, internal_attempt_id=f"att_{suffix}"),
        sender="billing",
        confirmed_at=datetime.now(UTC),
    )


def replay_check(url: str, secret: str, charge: Charge) -> Iterator[ReplayCheckResult]:
    """Yield each requirement's result. All calls share a key, so a sound endpoint charges once."""
    sender = BillingSender(url, secret)
    with ThreadPoolExecutor(_CONCURRENT_CALLS) as threads:
        concurrent = list(
            threads.map(lambda _: _send_until_not_busy(sender, charge), range(_CONCURRENT_CALLS))
        )
    first = concurrent[0]
    has_reference = bool(first.fields.get("provider_reference"))
    yield ReplayCheckResult(
        "a charge is answered with its status and reference", has_reference, _describe(first)
    )
    if not has_reference:
        return
    yield _check_same_charge(
        "calls with one key at the same moment make one charge", first, *concurrent
    )
    yield _check_same_charge(
        "a replay, as after a time-out, gets the first answer", first, sender.send(charge)
    )
    other_route = replace(charge.route, processor=f"not_{charge.route.processor}")
    changes = {
        "amount": replace(charge, amount_minor=charge.amount_minor + 1),
        "currency": replace(charge, currency="EUR" if charge.currency == "USD" else "USD"),
        "payment method": replace(charge, payment_method_id=f"{charge.payment_method_id}x"),
        "route": replace(charge, route=other_route),
    }
    for name, changed in changes.items():
        response = sender.send(changed)
        yield ReplayCheckResult(
            f"another {name} under the key gets 409",
            response.result == "conflict",
            _describe(response),
        )
    bad_signers = {
        "a wrong signature": BillingSender(url, secrets.token_hex(16)),
        "an hour-old signature": BillingSender(
            url, secret, clock=lambda: time.time() - _HOUR_SECONDS
        ),
    }
    for name, bad_signer in bad_signers.items():
        response = bad_signer.send(charge)
        yield ReplayCheckResult(
            f"{name} gets 401", response.detail in ("HTTP 401", "HTTP 403"), _describe(response)
        )
    yield _check_same_charge("the first answer still stands", first, sender.send(charge))


def _send_until_not_busy(sender: BillingSender, charge: Charge) -> ChargeResponse:
    """Send again on a 503, which an endpoint may return while another call has the key."""
    for _ in range(_MAX_TRIES - 1):
        if (response := sender.send(charge)).detail != "HTTP 503":
            return response
        time.sleep(1)
    return sender.send(charge)


def _check_same_charge(
    rule: str, first: ChargeResponse, *others: ChargeResponse
) -> ReplayCheckResult:
    """Check that all responses describe one charge. A pending one may have settled meanwhile."""

    def agrees(other: ChargeResponse) -> bool:
        same_charge = other.fields.get("provider_reference") == first.fields["provider_reference"]
        return same_charge and first.result in (other.result, "pending")

    answers = dict.fromkeys(map(_describe, (first, *others)))
    return ReplayCheckResult(rule, all(map(agrees, others)), ", then ".join(answers))


def _describe(response: ChargeResponse) -> str:
    return (
        response.detail
        or f"{response.result} {response.fields.get('provider_reference') or ''}".strip()
    )
