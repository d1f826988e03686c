"""Replays charges at a billing endpoint, to see that none of the replays charges again."""

import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from recoup.domain.decisions import Charge, Route
from recoup.providers.billing.charging import BillingSender
from recoup.providers.charging import Reply

_AT_ONCE, _TRIES, _AN_HOUR = 4, 10, 3600


class Finding(msgspec.Struct):
    rule: str
    held: bool
    answer: str


def sample_charge(
    payment_id: str, token: str, customer_id: str | None, amount: int, currency: str, processor: str
) -> Charge:
    mark = f"checkx{secrets.token_hex(8)}"
    return Charge(
        idempotency_key=f"recoup_{mark}",
        attempt_id=f"att_{mark}",
        decision_id=f"dec_{mark}",
        payment_id=payment_id,
        payment_method_id=token,
        customer_id=customer_id,
        amount_minor=amount,
        currency=currency.upper(),
        method="card",
        route=Route(processor=processor, internal_attempt_id=f"att_{mark}"),
        sender="billing",
        confirmed_at=datetime.now(UTC),
    )


def replay_check(url: str, secret: str, charge: Charge) -> Iterator[Finding]:
    """Every call has one key, so an endpoint that passes has made one charge."""
    sender = BillingSender(url, secret)
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        racing = list(threads.map(lambda _: _answered(sender, charge), range(_AT_ONCE)))
    first = racing[0]
    named = bool(first.fields.get("provider_reference"))
    yield Finding("a charge is answered with its status and reference", named, _said(first))
    if not named:
        return
    yield _same("calls with one key at the same moment make one charge", first, *racing)
    yield _same("a replay, as after a time-out, gets the first answer", first, sender.send(charge))
    other_route = replace(charge.route, processor=f"not_{charge.route.processor}")
    changes = {
        "amount": replace(charge, amount_minor=charge.amount_minor + 1),
        "currency": replace(charge, currency="EUR" if charge.currency == "USD" else "USD"),
        "payment method": replace(charge, payment_method_id=f"{charge.payment_method_id}x"),
        "route": replace(charge, route=other_route),
    }
    for name, changed in changes.items():
        reply = sender.send(changed)
        yield Finding(
            f"another {name} under the key gets 409", reply.result == "conflict", _said(reply)
        )
    impostors = {
        "a wrong signature": BillingSender(url, secrets.token_hex(16)),
        "an hour-old signature": BillingSender(url, secret, clock=lambda: time.time() - _AN_HOUR),
    }
    for name, impostor in impostors.items():
        reply = impostor.send(charge)
        yield Finding(f"{name} gets 401", reply.detail in ("HTTP 401", "HTTP 403"), _said(reply))
    yield _same("the first answer still stands", first, sender.send(charge))


def _answered(sender: BillingSender, charge: Charge) -> Reply:
    """An endpoint may answer 503 while another call with the key is under way."""
    for _ in range(_TRIES - 1):
        if (reply := sender.send(charge)).detail != "HTTP 503":
            return reply
        time.sleep(1)
    return sender.send(charge)


def _same(rule: str, first: Reply, *others: Reply) -> Finding:
    """A pending charge may have been settled in between."""

    def agrees(other: Reply) -> bool:
        same_charge = other.fields.get("provider_reference") == first.fields["provider_reference"]
        return same_charge and first.result in (other.result, "pending")

    answers = dict.fromkeys(map(_said, (first, *others)))
    return Finding(rule, all(map(agrees, others)), ", then ".join(answers))


def _said(reply: Reply) -> str:
    return reply.detail or f"{reply.result} {reply.fields.get('provider_reference') or ''}".strip()
