"""One call to a provider, and what its reply means for the ledger."""

import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from recoup.domain.decisions import Charge, FactBatch, Request
from recoup.domain.errors import InvalidInputError
from recoup.domain.records import Attempt, Event, clean_text
from recoup.domain.times import HOUR, MINUTE, to_datetime, to_micros
from recoup.domain.validation import validated
from recoup.ledger.charges import Ending
from recoup.providers.charging import Reply, Sender

logger = logging.getLogger(__name__)

# Stripe may forget a key after 24 hours and Adyen after 7 days; billing must keep one for a day.
RESEND_WITHIN = 23 * HOUR
# Longer than a call can take, so that a charge is taken over only from a worker that died.
LEASE = 10 * MINUTE
_FIRST_WAIT, _LONGEST_WAIT = MINUTE, 4 * HOUR

# Which charge it is, and when, is for the ledger to say.
_PROVIDER_SAYS = (
    "provider_reference",
    "decline_code",
    "response_code",
    "advice_code",
    "fingerprint",
    "network",
    "issuer",
    "funding",
    "attempted_at",
)


class Call(NamedTuple):
    charge: Charge
    number: int
    sent_at: int


class Done(NamedTuple):
    call: Call
    reply: Reply
    news: FactBatch | Request
    ending: Ending


def make(call: Call, sender: Sender, clock: Callable[[], int]) -> Done:
    began = time.perf_counter()
    try:
        reply = _reply(call, sender, clock)
        news = _news(call, reply, clock())
    except InvalidInputError as error:
        reply, news = Reply("unknown", detail=f"the answer is unusable: {error}"), FactBatch()
    except Exception as error:
        logger.error("the %s sender failed with a %s", sender.name, type(error).__name__)
        reply, news = Reply("unknown", detail=type(error).__name__), FactBatch()
    latency_ms = round(1000 * (time.perf_counter() - began), 1)
    again = next_try(call.charge, clock()) if reply.resend and not news.attempts else None
    key, detail = call.charge.idempotency_key, clean_text(reply.detail and reply.detail[:200])
    return Done(
        call, reply, news, Ending(key, call.number, reply.result, latency_ms, detail, again)
    )


def may_resend(charge: Charge, at: int) -> bool:
    return at < to_micros(charge.confirmed_at) + RESEND_WITHIN


def next_try(charge: Charge, now: int) -> int | None:
    """The waits double. None once the provider may have forgotten the key."""
    at = now + min(max(now - to_micros(charge.confirmed_at), _FIRST_WAIT), _LONGEST_WAIT)
    return at if may_resend(charge, at) else None


def report_of(call: Call, status: str, **said: Any) -> Attempt:
    names = "attempt_id decision_id payment_id payment_method_id customer_id amount_minor currency"
    fields = {name: getattr(call.charge, name) for name in names.split()}
    fields |= {"status": status, "attempted_at": to_datetime(call.sent_at)}
    fields |= {name: said[name] for name in _PROVIDER_SAYS if said.get(name)}
    return validated(fields | {"processor": call.charge.route.processor}, Attempt)


def _reply(call: Call, sender: Sender, clock: Callable[[], int]) -> Reply:
    # A process that was suspended must not wake up and charge on a leave that has gone stale.
    if clock() > call.sent_at + LEASE // 2:
        return Reply("unsent", {"decline_code": "communication_error"}, "stalled", resend=True)
    return sender.send(call.charge, call.number > 1)


def _news(call: Call, reply: Reply, now: int) -> FactBatch | Request:
    charge = call.charge
    about = {"payment_id": charge.payment_id, "processor": charge.route.processor}
    about_now = about | {"occurred_at": to_datetime(now)}
    events = [
        validated({"event_id": f"{one['type']}:{charge.decision_id}", **about_now, **one}, Event)
        for one in reply.events
    ]
    # Past the lease, another worker may have made a call that did reach the provider.
    is_only_call = call.number == 1 and now < call.sent_at + LEASE
    if reply.result in ("unknown", "conflict") or (reply.result == "unsent" and not is_only_call):
        return FactBatch(events=events)
    status = "failed" if reply.result == "unsent" else reply.result
    said = {name: value for name, value in reply.fields.items() if name != "status"}
    attempts = [report_of(call, status, **said)]
    if reply.owed_minor is None:
        return FactBatch(attempts=attempts, events=events)
    return Request(
        payment_id=charge.payment_id, attempts=attempts, amount_due_minor=reply.owed_minor
    )
