"""What the ledger already knows of the things that a webhook names."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa

from recoup.domain.records import Attempt, Event, Fact
from recoup.ledger import charges, schema
from recoup.ledger.rows import read_decision, read_fact
from recoup.ledger.schema import intents
from recoup.ledger.session import MAX_LINKED_FACTS
from recoup.ledger.statements import insert_new, rows_with


class WebhookLookups:
    """It also knows what was `note`d, which is on its way into the ledger."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._noted: dict[str, list[Attempt]] = defaultdict(list)

    def note(self, report: Attempt) -> None:
        for name in filter(None, (report.provider_reference, report.decision_id)):
            self._noted[name].append(report)

    def charge(self, reference: str) -> list[Attempt]:
        """Reports of the provider's charge, whichever field they gave its id in."""
        return self._reports(reference, "provider_reference", "attempt_id")

    def decision(self, decision_id: str) -> list[Attempt]:
        """Reports of the attempt that carried out a decision."""
        return self._reports(decision_id, "decision_id")

    def payment(self, payment_id: str) -> list[Attempt]:
        return self._reports(payment_id, "payment_id")

    def decision_with_key(self, key: str, payment_id: str | None) -> str | None:
        """The confirmed one. The worker's keys have an index; billing's need their payment."""
        if ours := charges.by_key(self._connection, [key]):
            return ours[0].decision_id
        for (body,) in self._rows(schema.decisions, "body", payment_id, "payment_id"):
            decision = read_decision(body)
            if decision.idempotency_key == key and self.decision(decision.decision_id):
                return decision.decision_id
        return None

    def intent(self, intent_id: str) -> str | None:
        rows = self._rows(intents, "payment_id", intent_id, "intent_id")
        return rows[0][0] if rows else None

    def is_verified(self, token: str) -> bool:
        events = (fact for fact in self._facts(token, "token") if isinstance(fact, Event))
        return any(event.verified and not event.new_payment_method_id for event in events)

    def _reports(self, value: str, *columns: str) -> list[Attempt]:
        stored = [fact for fact in self._facts(value, *columns) if isinstance(fact, Attempt)]
        return stored + self._noted.get(value, [])

    def _facts(self, value: str, *columns: str) -> list[Fact]:
        return [read_fact(*r) for r in self._rows(schema.facts, "is_event, body", value, *columns)]

    def _rows(self, table: sa.Table, wanted: str, value: str | None, *columns: str) -> list[Any]:
        values: Collection[str] = [value] if value else []
        named = dict.fromkeys(columns, values)
        return list(rows_with(self._connection, table, wanted, named, MAX_LINKED_FACTS))


def keep_intents(connection: sa.Connection, payments: Mapping[str, str]) -> None:
    rows = [{"intent_id": name, "payment_id": payments[name]} for name in sorted(payments)]
    insert_new(connection, intents, rows)
