"""What a stored webhook is read with, and what comes of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from recoup.domain.errors import InvalidInputError
from recoup.domain.masking import MASK, mask
from recoup.domain.records import Attempt, Event
from recoup.domain.validation import validated
from recoup.ledger.webhook_lookups import WebhookLookups
from recoup.policy_gate.merging import IMMUTABLE_FIELDS
from recoup.providers.mapping.amounts import from_provider_units
from recoup.providers.mapping.layout import CARD_DETAILS, built_in_layouts, normalise_name
from recoup.providers.mapping.objects import attempt_from


@dataclass
class WebhookTranslation:
    """While it is `patient`, a report that would have to be guessed at waits for billing's own.

    `invoice_of` asks Stripe which invoice an intent collects. With `awaits` set the webhook is
    read again later. `renewal` is a payment whose recurring charge has failed.
    """

    provider: str
    known: WebhookLookups
    patient: bool
    invoice_of: Callable[[str], str | None] | None = None
    attempts: list[Attempt] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    intents: dict[str, str] = field(default_factory=dict)
    incidents: dict[str, str] = field(default_factory=dict)
    awaits: str | None = None
    renewal: str | None = None

    def add_event(self, event_id: str, at: datetime, **fields: Any) -> None:
        about = {"event_id": event_id, "occurred_at": at, "processor": self.provider}
        event = validated(about | fields, Event)
        _refuse_masked(event.payment_id, event.payment_method_id, event.new_payment_method_id)
        self.events.append(event)

    def add_attempt(
        self, report: Mapping[str, Any], decision_id: str | None, **named: Any
    ) -> Attempt | None:
        """The provider's report of a charge, joined to the ledger's attempt if it has one."""
        attempt = attempt_from(self.provider, report, **named)
        if attempt is None:
            return None
        attempt = self._joined(replace(attempt, decision_id=None), decision_id)
        _refuse_masked(attempt.attempt_id, attempt.payment_id, attempt.payment_method_id)
        if MASK in (attempt.customer_id or ""):
            attempt = replace(attempt, customer_id=None)
        self.known.note(attempt)
        self.attempts.append(attempt)
        return attempt

    def made_another(self, decision_id: str | None, reference: str) -> bool:
        """Whether the ledger knows the decision's charge by another of the provider's ids."""
        decided = self.known.decision(decision_id) if decision_id else []
        references = {one.provider_reference for one in decided} - {None}
        return bool(references) and reference not in references

    def amount(self, value: int, currency: str, of: Attempt) -> int | None:
        """None for money in another currency than the attempt's."""
        same = currency.upper() == of.currency
        return from_provider_units(self.provider, value, of.currency) if same else None

    def _joined(self, attempt: Attempt, decision_id: str | None) -> Attempt:
        same = self.known.charge(attempt.attempt_id)
        decided = self.known.decision(decision_id) if decision_id else []
        if self.made_another(decision_id, attempt.attempt_id):
            # Joining them would hide that the provider charged twice for one decision.
            self._incident(decided[0], f"{attempt.attempt_id} is a second charge for it")
            return _as(same[0] if same else decided[0], attempt)
        if not (ours := decided or same):
            return attempt
        charged = (attempt.amount_minor, attempt.currency)
        if decided and charged != (ours[0].amount_minor, ours[0].currency):
            self._incident(ours[0], f"{attempt.attempt_id} charged {charged[0]} {charged[1]}")
        return replace(_as(ours[0], attempt), decision_id=decision_id if decided else None)

    def _incident(self, attempt: Attempt, detail: str) -> None:
        self.incidents[attempt.payment_id] = f"{attempt.attempt_id}: {detail}"


def _as(ours: Attempt, theirs: Attempt) -> Attempt:
    """The ledger's names stand, so that a difference in them cannot lose an outcome."""
    names = {name: getattr(ours, name) for name in IMMUTABLE_FIELDS}
    return replace(theirs, **names, customer_id=ours.customer_id or theirs.customer_id)


def _refuse_masked(*ids: str | None) -> None:
    if any(MASK in one for one in ids if one):
        raise InvalidInputError("one of its ids looks like a card or account number")


def fields_read(provider: str, *others: str) -> frozenset[str]:
    """Those of the provider's mapping, less a card's last digits and expiry date."""
    sources = built_in_layouts()[provider].sources
    mapped = [one.column for name in sources.keys() - set(CARD_DETAILS) for one in sources[name]]
    return frozenset(map(normalise_name, [*mapped, *others]))


def trimmed(
    report: Mapping[str, Any],
    wanted: frozenset[str],
    is_own_id: Callable[[str, str], bool] = lambda name, text: False,
    prefix: str = "",
) -> dict[str, Any]:
    """`is_own_id` spares a provider's id that only looks like a card number."""
    kept: dict[str, Any] = {}
    for name, value in report.items():
        path = prefix + normalise_name(name)
        if isinstance(value, Mapping):
            if inner := trimmed(value, wanted, is_own_id, path):
                kept[name] = inner
        elif path in wanted and not isinstance(value, list):
            text = str(value)
            kept[name] = value if mask(text) == text or is_own_id(path, text) else mask(text)
    return kept
