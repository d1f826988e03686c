"""The Python client, which decides by the same path as the HTTP service."""

import time
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from recoup.domain.decisions import Confirmation, Decision, FactBatch, Receipt, Request
from recoup.domain.errors import InvalidInputError
from recoup.domain.records import Attempt, Event
from recoup.domain.validation import request_or_error, validated
from recoup.ledger.lookups import MAX_PAGE
from recoup.ledger.timeline import Timeline
from recoup.policy_gate.policy import Policy
from recoup.serving.deployment_source import DeploymentUpdater
from recoup.serving.setup import deployment_source, open_service, policy_in_force
from recoup.settings import Settings

Fields = Mapping[str, Any]

_REFRESH_SECONDS = 2.0


class Recoup:
    """Makes and stores decisions in this process, with no HTTP service.

    Each argument defaults to a setting: `home` to RECOUP_HOME, and `database_url` to
    RECOUP_DATABASE_URL. `policy` is a policy or its file, and defaults to the built-in policy.
    """

    def __init__(
        self,
        home: str | Path | None = None,
        policy: Policy | str | Path | None = None,
        database_url: str | None = None,
    ) -> None:
        settings = Settings.load(home, database_url)
        self._service = open_service(settings, policy_in_force(policy))
        self._updater = DeploymentUpdater(self._service, deployment_source(settings))
        self._refresh_at = 0.0

    def decide(self, request: Request | Fields | None = None, **fields: Any) -> Decision:
        """Decides one payment. Pass a Request, a dictionary, or its fields as keywords."""
        self._refresh()
        return self._service.decide(validated(fields if request is None else request, Request))

    def decide_many(
        self, requests: Iterable[Request | Fields], dry_run: bool = False
    ) -> list[Decision | InvalidInputError]:
        """Returns a decision for each request in order, or the error if the request is invalid.

        With `dry_run`, every request is a dry run and nothing is stored.
        """
        answers: list[Decision | InvalidInputError] = []
        waiting = iter(requests)
        while items := [request_or_error(one, dry_run) for one in islice(waiting, MAX_PAGE)]:
            self._refresh()
            answers += self._service.decide_many(items)
        return answers

    def record(
        self, attempts: Iterable[Attempt | Fields] = (), events: Iterable[Event | Fields] = ()
    ) -> Receipt:
        """Stores attempts and events, and decides again the payments that they affect."""
        self._refresh()
        return self._service.record(
            validated({"attempts": list(attempts), "events": list(events)}, FactBatch)
        )

    def confirm(self, decision_id: str) -> Confirmation:
        """Checks a due retry just before it is charged. Charge only if `allowed` is true."""
        self._refresh()
        return self._service.confirm(decision_id)

    def due(self) -> list[Decision]:
        """The retries that are due now."""
        self._refresh()
        return self._service.list_queue("due")

    def to_contact(self) -> list[Decision]:
        """The current decisions of the payments whose customer should be contacted."""
        return self._service.list_queue("contact")

    def overdue(self) -> list[Decision]:
        """The current decisions of the payments with an unknown outcome for a person to resolve."""
        return self._service.list_queue("overdue")

    def timeline(self, any_id: str) -> Timeline:
        """A payment's history, found by its own id or that of an attempt, charge or decision."""
        return self._service.timeline(any_id)

    def close(self) -> None:
        """Closes the connections to the ledger."""
        self._service.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, *exception: type[BaseException] | BaseException | TracebackType | None
    ) -> None:
        self.close()

    def _refresh(self) -> None:
        if time.monotonic() >= self._refresh_at:
            self._updater.update()
            self._refresh_at = time.monotonic() + _REFRESH_SECONDS
