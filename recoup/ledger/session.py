"""The part of the ledger that one transaction has read, and what it is adding."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import sqlalchemy as sa

from recoup.domain.decisions import CurrentDecision
from recoup.domain.records import Attempt, Event, Fact
from recoup.ledger import schema
from recoup.ledger.database import is_sqlite, lock, stripes
from recoup.ledger.rows import body_of, current_row, fact_row, read_current, read_fact
from recoup.ledger.statements import insert, rows_with
from recoup.policy_gate.merging import IDENTITIES, identities

# A column of `facts` and a value in it; a token is also looked for under `new_token`.
Key: TypeAlias = tuple[str, str]

MAX_LINKED_FACTS = 10_000
_FACTS_A_KEY = 20
_CUSTOMER_FACTS = 400
_PROCESSOR_EVENTS = 1000


class TooManyFactsError(Exception):
    """The keys lead to more facts than one transaction may read."""


class UnlockedKeysError(Exception):
    """The facts led to keys that were not locked. Locking them now could deadlock: start again."""

    def __init__(self, keys: set[Key]) -> None:
        self.keys = keys


class LinkedHistory(NamedTuple):
    """All that is linked to a payment through payment methods. `names` are the ids that link it."""

    facts: dict[str, Fact]
    current_decisions: list[CurrentDecision]
    names: set[str]


def links(fact: Fact) -> list[Key]:
    """The keys through which a fact bears on other facts."""
    if isinstance(fact, Attempt):
        keys = [("payment_id", fact.payment_id), ("token", fact.payment_method_id)]
        return [*keys, ("fingerprint", fact.fingerprint)] if fact.fingerprint else keys
    named = (
        ("payment_id", fact.payment_id),
        ("token", fact.payment_method_id),
        ("token", fact.new_payment_method_id),
    )
    return [(column, value) for column, value in named if value]


def keys_of(fact: Fact) -> list[Key]:
    return links(fact) + identities(fact) if isinstance(fact, Attempt) else links(fact)


class LedgerSession:
    """Reads what has the given keys, then what is linked to that, until nothing new turns up.

    A book that is not `complete` reads only what it needs to store new facts safely.
    """

    def __init__(
        self,
        connection: sa.Connection,
        keys: set[Key],
        clock: Callable[[], int],
        locking: bool,
        complete: bool = True,
    ) -> None:
        self.connection, self.complete = connection, complete
        self.current_decisions: dict[str, CurrentDecision] = {}
        self.processor_events: list[Event] = []
        self.new_facts: list[Fact] = []
        self._facts: dict[str, Fact] = {}
        self._bodies: dict[Key, list[str]] = defaultdict(list)
        self._also_charging: dict[Key, set[Key]] = defaultdict(set)
        self._rows: list[tuple[object, ...]] = []
        self._changed: set[str] = set()
        self._load(keys, locking and not is_sqlite(connection))
        # Read under the locks, the clock is not behind any fact in the book.
        self.now = clock()

    def load_customers(self, customers: set[str]) -> None:
        """Their attempts on other payment methods inform timing only, so the newest will do."""
        limit, table = _CUSTOMER_FACTS * len(customers), schema.facts
        rows = rows_with(self.connection, table, "body", {"customer_id": customers}, limit)
        if rows and len(rows) == limit:
            newest = sa.select(table.c.body).order_by(table.c.id.desc()).limit(_CUSTOMER_FACTS)
            queries = (newest.where(table.c.customer_id == one) for one in customers)
            rows = [row for query in queries for row in self.connection.execute(query)]
        for (body,) in rows:
            if body not in self._facts:
                self._note(read_fact(False, body), body)

    def load_processor_events(self, processors: set[str]) -> None:
        table = schema.facts
        query = sa.select(table.c.body).where(table.c.processor.in_(processors))
        for (body,) in self.connection.execute(
            query.order_by(table.c.id.desc()).limit(_PROCESSOR_EVENTS)
        ):
            self._note(read_fact(True, body), body)

    def linked(self, keys: Iterable[Key]) -> LinkedHistory:
        seen, facts = set(keys), dict[str, Fact]()
        waiting = list(seen)
        while waiting:
            key = waiting.pop()
            reached = list(self._also_charging.get(key, ()))
            for body in self._bodies.get(key, ()):
                if body not in facts:
                    facts[body] = fact = self._facts[body]
                    reached += links(fact)
            for other in reached:
                if other not in seen:
                    seen.add(other)
                    waiting.append(other)
        payments = sorted(value for column, value in seen if column == "payment_id")
        current_decisions = [
            self.current_decisions[one] for one in payments if one in self.current_decisions
        ]
        return LinkedHistory(facts, current_decisions, {value for _, value in seen})

    def customers(self) -> set[str | None]:
        return {value for column, value in self._bodies if column == "customer_id"}

    def with_keys(self, keys: Iterable[Key]) -> dict[str, Fact]:
        """By body."""
        return {body: self._facts[body] for key in keys for body in self._bodies.get(key, ())}

    def add(self, facts: Sequence[Fact]) -> list[Fact]:
        """Returns those that are news."""
        known = len(self.new_facts)
        for fact in facts:
            if (body := body_of(fact)) not in self._facts:
                self._note(fact, body)
                self._rows.append(fact_row(fact, body, self.now))
                self.new_facts.append(fact)
        return self.new_facts[known:]

    def set_current(self, current: CurrentDecision) -> None:
        self._note_current(current)
        self._changed.add(current.payment_id)

    def save(self) -> None:
        insert(self.connection, schema.facts, self._rows)
        current_decisions = [
            current_row(self.current_decisions[payment]) for payment in self._changed
        ]
        insert(self.connection, schema.payments, current_decisions, replace=True)

    def _load(self, keys: set[Key], locking: bool) -> None:
        locked = stripes(value for _, value in keys) if locking else set()
        if locked:
            lock(self.connection, locked)
        limit, read, waiting = MAX_LINKED_FACTS + _FACTS_A_KEY * len(keys), set[Key](), keys
        while waiting:
            read |= waiting
            wanted: dict[str, set[str]] = defaultdict(set)
            for column, value in waiting:
                wanted[column].add(value)
            found = self._read_current(wanted, limit) | self._read_facts(wanted, limit)
            waiting = found - read if self.complete else set()
        # Two transactions that reach the same facts reach the same tokens, so those locks suffice.
        tokens = {key for key in read - keys if key[0] == "token"}
        if locking and not stripes(token for _, token in tokens) <= locked:
            raise UnlockedKeysError(keys | tokens)

    def _read_facts(self, wanted: dict[str, set[str]], limit: int) -> set[Key]:
        columns = {
            name: wanted[name] for name in (schema.FACT_KEYS if self.complete else IDENTITIES)
        }
        columns["new_token"], found = columns.get("token", set()), set[Key]()
        rows = rows_with(self.connection, schema.facts, "is_event, body", columns, limit)
        if max(len(rows), len(self._facts)) >= limit:
            raise TooManyFactsError
        for is_event, body in rows:
            if body not in self._facts:
                self._note(fact := read_fact(is_event, body), body)
                found.update(links(fact))
        return found

    def _read_current(self, wanted: dict[str, set[str]], limit: int) -> set[Key]:
        columns = {
            "payment_id": wanted["payment_id"],
            "other_token": wanted["token"] if self.complete else set(),
        }
        found = set[Key]()
        for (body,) in rows_with(self.connection, schema.payments, "body", columns, limit):
            self._note_current(current := read_current(body))
            found.add(payment := ("payment_id", current.payment_id))
            found.update(self._also_charging.get(payment, ()))
        return found

    def _note(self, fact: Fact, body: str) -> None:
        self._facts[body] = fact
        for key in keys_of(fact):
            self._bodies[key].append(body)
        if isinstance(fact, Event) and fact.type.startswith("processor_"):
            self.processor_events.append(fact)
        elif isinstance(fact, Attempt) and fact.customer_id:
            self._bodies["customer_id", fact.customer_id].append(body)

    def _note_current(self, current: CurrentDecision) -> None:
        self.current_decisions[current.payment_id] = current
        if current.other_token:
            payment, token = ("payment_id", current.payment_id), ("token", current.other_token)
            self._also_charging[payment].add(token)
            self._also_charging[token].add(payment)
