"""Turns stored webhooks into facts. Doing so twice, or in another order, gives the same facts."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from recoup.domain.decisions import FactBatch, Request
from recoup.domain.errors import LedgerUnavailableError, RecoupError
from recoup.domain.records import Id
from recoup.domain.times import DAY, HOUR, MINUTE, SECOND
from recoup.domain.validation import validated
from recoup.ledger import inbox
from recoup.ledger.inbox import Delay, Stored
from recoup.ledger.lookups import record_incident
from recoup.ledger.webhook_lookups import WebhookLookups, keep_intents
from recoup.providers.adyen.events import read_adyen
from recoup.providers.stripe.events import read_stripe
from recoup.providers.webhooks import WebhookTranslation
from recoup.serving.decision_service import DecisionService
from recoup.serving.jobs import Job

logger = logging.getLogger(__name__)

PATIENCE = HOUR
KEPT_FOR = 30 * DAY
LEASE = MINUTE
_AT_ONCE, _FIRST_WAIT = 200, 2 * SECOND
_READERS = {"stripe": read_stripe, "adyen": read_adyen}


class WebhookProcessor:
    """With `starts_retries`, a failed renewal gets its first decision without billing asking."""

    def __init__(
        self,
        service: DecisionService,
        invoice_of: Callable[[str], str | None] | None = None,
        starts_retries: bool = False,
    ) -> None:
        self._service, self._starts_retries = service, starts_retries
        self._invoice_of = invoice_of and lru_cache(10_000)(invoice_of)

    def catch_up(self, fully: bool = False) -> None:
        """Before a charge it must be `fully`: the process that took a webhook may have died."""
        ledger, clock = self._service.ledger, self._service.clock
        while taken := inbox.take(ledger, clock(), clock() + LEASE, _AT_ONCE, fully):
            errors: dict[str, Exception] = {}
            readings = self._read(taken, errors)
            outcomes = self._service.handle([self._job(one) for one in readings.values()])
            for name, outcome in zip(list(readings), outcomes, strict=True):
                if isinstance(outcome, LedgerUnavailableError):
                    raise outcome
                if isinstance(outcome, Exception):
                    errors[name] = outcome
                    del readings[name]
            self._settle(taken, readings, errors)

    def _read(
        self, taken: Sequence[Stored], errors: dict[str, Exception]
    ) -> dict[str, WebhookTranslation]:
        readings, now = {}, self._service.clock()
        with self._service.ledger.outside_transaction() as connection:
            known, invoice_of = WebhookLookups(connection), self._look_up_until(now + LEASE // 2)
            for one in taken:
                reading = WebhookTranslation(
                    one.provider, known, now < one.received_at + PATIENCE, invoice_of
                )
                try:
                    _READERS[one.provider](one.webhook_id, one.body, reading)
                    # These are stored with other webhooks', so a bad one must be stopped here.
                    validated((reading.awaits, reading.intents), tuple[Id | None, dict[Id, Id]])
                    readings[one.webhook_id] = reading
                except Exception as error:
                    errors[one.webhook_id] = error
        return readings

    def _look_up_until(self, deadline: int) -> Callable[[str], str | None] | None:
        """A slow provider must not hold up the webhooks that need no look-up."""
        if (invoice_of := self._invoice_of) is None:
            return None

        def look_up(intent_id: str) -> str | None:
            if self._service.clock() > deadline:
                raise RecoupError("Stripe has not yet been asked for the invoice")
            return invoice_of(intent_id)

        return look_up

    def _job(self, reading: WebhookTranslation) -> Job:
        if self._starts_retries and reading.renewal:
            return Request(
                payment_id=reading.renewal, attempts=reading.attempts, events=reading.events
            )
        return FactBatch(attempts=reading.attempts, events=reading.events)

    def _settle(
        self,
        taken: Sequence[Stored],
        readings: Mapping[str, WebhookTranslation],
        errors: dict[str, Exception],
    ) -> None:
        now, done, delayed = self._service.clock(), [], {}
        for one in taken:
            name, age = one.webhook_id, now - one.received_at
            awaits = readings[name].awaits if name in readings else None
            error = _described(errors[name]) if name in errors else None
            if error:
                logger.warning("webhook %s is put off: %s", name, error)
            if (awaits or error) and age < KEPT_FOR:
                wait = max(age, _FIRST_WAIT)
                wait = min(wait, PATIENCE - age) if age < PATIENCE else wait
                delayed[name] = Delay(now + min(wait, KEPT_FOR - age), awaits, error)
            else:
                done.append(name)
        with self._service.ledger.writing() as connection:
            intents = {k: v for one in readings.values() for k, v in one.intents.items()}
            keep_intents(connection, intents)
            for reading in readings.values():
                for payment_id, detail in reading.incidents.items():
                    record_incident(connection, payment_id, "idempotency_failure", now, detail)
            inbox.settle(connection, done, delayed)
            inbox.wake(connection, {n for one in readings.values() for n in _learnt(one)}, now)


def _learnt(reading: WebhookTranslation) -> list[str]:
    """Only a finished reading wakes others, so two that wait cannot keep waking each other."""
    if reading.awaits:
        return []
    charges = [name for one in reading.attempts for name in (one.attempt_id, one.payment_id)]
    tokens = [one.payment_method_id for one in reading.events if one.payment_method_id]
    return [*charges, *tokens, *reading.intents]


def _described(error: Exception) -> str:
    """Only Recoup's own messages are known to hold nothing personal."""
    if isinstance(error, RecoupError):
        return str(error)[:300]
    return f"it lacks {error}" if isinstance(error, KeyError) else type(error).__name__
