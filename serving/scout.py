"""Has the disk fetch what waiting calls will look up, while an earlier transaction runs."""

from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ledger import schema
from ledger.book import MAX_LINKED_FACTS
from ledger.database import Ledger
from ledger.statements import rows_with
from policy_gate.decision import Request
from policy_gate.errors import LedgerUnavailableError
from serving.jobs import Job, keys_for

# If the scout falls this far behind, the oldest calls go without.
_MOST_WAITING = 1000


class Scout:
    """It keeps nothing. The pages stay in the system's cache, so no answer can depend on it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._thread = ledger, ThreadPoolExecutor(1, "scout")
        self._coming: deque[Job] = deque(maxlen=_MOST_WAITING)

    def expect(self, jobs: Sequence[Job]) -> None:
        if self._ledger.file and self._ledger.file.is_large:
            self._coming.extend(jobs)
            self._thread.submit(self._fetch)

    def _fetch(self) -> None:
        wanted: dict[str, set[str]] = defaultdict(set)
        while self._coming:
            job = self._coming.popleft()
            for column, value in keys_for(job):
                wanted[column].add(value)
            if isinstance(job, Request):
                wanted["customer_id"].update(a.customer_id for a in job.attempts if a.customer_id)
        if wanted:
            with suppress(LedgerUnavailableError), self._ledger.outside_transaction() as connection:
                rows_with(connection, schema.facts, "at", wanted, MAX_LINKED_FACTS)
