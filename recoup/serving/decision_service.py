"""Where every caller comes to decide: HTTP, the command line, Python and the worker."""

import gc
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from typing import TypeVar

from sqlalchemy import Connection

from recoup.domain.decisions import Confirmation, Decision, FactBatch, Receipt, Request
from recoup.domain.errors import InvalidInputError, LedgerUnavailableError, NotFoundError
from recoup.domain.times import system_clock
from recoup.ledger import lookups
from recoup.ledger.database import Ledger
from recoup.ledger.session import Key, LedgerSession, TooManyFactsError, UnlockedKeysError
from recoup.ledger.timeline import Timeline, timeline
from recoup.policy_gate.policy import Policy
from recoup.scheduling.deployment import Deployment
from recoup.serving.jobs import Confirm, Job, JobResult, Review, is_dry, keys_for, work
from recoup.serving.transaction import DecisionTransaction

T = TypeVar("T")

_REVIEWS_AT_ONCE = 1000
_LOCKING_TRIES = 20
# Deciding on this many leaves the disk idle for some milliseconds, in which it can tidy up.
_LONG_FROM_KEYS = 24


class DecisionService:
    """`deployment` may be replaced at any time; a transaction keeps the one that it began with."""

    def __init__(
        self,
        ledger: Ledger,
        policy: Policy,
        deployment: Deployment | None = None,
        clock: Callable[[], int] = system_clock,
    ) -> None:
        self.ledger, self.policy, self.deployment, self.clock = (
            ledger,
            policy,
            deployment or Deployment(),
            clock,
        )
        self.on_commit: Callable[[Iterable[Decision]], None] = lambda made: None
        self._policy_kept = False

    def handle(self, jobs: Sequence[Job]) -> list[JobResult]:
        """Jobs share one commit, and a bad one gets its error without harming the rest."""
        outcomes = self._handle(jobs)
        if self.policy.routes and any(map(_is_about_a_processor, jobs)):
            # The retries that are furthest off are rerouted when they are confirmed.
            with suppress(LedgerUnavailableError):
                self._review(lookups.next_retries)
        return outcomes

    def decide(self, request: Request) -> Decision:
        return expect(Decision, self.handle([request])[0])

    def decide_many(
        self, items: Sequence[Request | InvalidInputError]
    ) -> list[Decision | InvalidInputError]:
        return batch_results(items, self.handle([one for one in items if isinstance(one, Request)]))

    def record(self, news: FactBatch) -> Receipt:
        return expect(Receipt, self.handle([news])[0])

    def confirm(self, decision_id: str) -> Confirmation:
        return expect(Confirmation, self.handle([Confirm(self.decision(decision_id))])[0])

    def decision(self, decision_id: str) -> Decision:
        with self.ledger.reading() as connection:
            found = lookups.decisions_by_id(connection, [decision_id])
        if not found:
            raise NotFoundError("no decision has that id")
        return found[decision_id]

    def timeline(self, any_id: str) -> Timeline:
        with self.ledger.reading() as connection:
            return timeline(connection, any_id, self.policy)

    def queue(
        self, name: lookups.Queue, after: str | None = None, limit: int = 100
    ) -> lookups.Page:
        if name == "due":
            self.replace_lapsed()
        with self.ledger.reading() as connection:
            return lookups.queue(connection, name, self.clock(), after, limit)

    def list_queue(self, name: lookups.Queue) -> list[Decision]:
        pages = [self.queue(name, None, lookups.MAX_PAGE)]
        while pages[-1].cursor:
            pages.append(self.queue(name, pages[-1].cursor, lookups.MAX_PAGE))
        return [decision for page in pages for decision in page.decisions]

    def changes(self, after: str | None = None, limit: int = 100) -> lookups.Page:
        with self.ledger.reading() as connection:
            return lookups.changes(connection, after, limit)

    def replace_lapsed(self) -> None:
        """Without this, a payment whose retry nobody confirmed would never come up again."""
        self._review(lookups.lapsed)

    def _review(self, find: Callable[[Connection, int, int], list[str]]) -> None:
        with self.ledger.reading() as connection:
            payment_ids = find(connection, self.clock(), _REVIEWS_AT_ONCE)
        self._handle([Review(payment_id) for payment_id in payment_ids])

    def _handle(self, jobs: Sequence[Job], complete: bool = True) -> list[JobResult]:
        try:
            return self._transact(jobs, complete) if jobs else []
        except LedgerUnavailableError as error:
            return [error] * len(jobs)
        except Exception as error:
            if len(jobs) > 1:
                return self._handle(jobs[: len(jobs) // 2]) + self._handle(jobs[len(jobs) // 2 :])
            return (
                self._handle(jobs, False)
                if complete and isinstance(error, TooManyFactsError)
                else [error]
            )

    def _transact(self, jobs: Sequence[Job], complete: bool) -> list[JobResult]:
        keys, writes = {key for job in jobs for key in keys_for(job)}, not all(map(is_dry, jobs))
        for _ in range(_LOCKING_TRIES):
            try:
                return self._sit(jobs, keys, writes, complete)
            except UnlockedKeysError as wider:
                keys = wider.keys
        raise LedgerUnavailableError("the payment's records keep changing; try again")

    def _sit(
        self, jobs: Sequence[Job], keys: set[Key], writes: bool, complete: bool
    ) -> list[JobResult]:
        file = self.ledger.file
        with self.ledger.writing() if writes else self.ledger.reading() as connection:
            session = LedgerSession(connection, keys, self.clock, locking=writes, complete=complete)
            transaction = DecisionTransaction(session, self.policy, self.deployment)
            is_long = writes and len(keys) >= _LONG_FROM_KEYS
            with file.copying_log() if file and is_long else nullcontext():
                outcomes = work(jobs, transaction)
                transaction.close()
            if transaction.made and not self._policy_kept:
                lookups.keep_policy(connection, self.policy, session.now)
        self._policy_kept |= bool(transaction.made)
        self.on_commit(transaction.made.values())
        return outcomes


def expect(kind: type[T], outcome: JobResult) -> T:
    if isinstance(outcome, Exception):
        raise outcome
    assert isinstance(outcome, kind)
    return outcome


def batch_results(
    items: Sequence[Request | InvalidInputError], outcomes: Sequence[JobResult]
) -> list[Decision | InvalidInputError]:
    """Put the outcomes of a batch's good items among the errors of its bad ones.

    Only an item's own fault stays in its place: an outage is raised for the whole batch.
    """
    rest = iter(outcomes)
    results = [next(rest) if isinstance(item, Request) else item for item in items]
    return [one if isinstance(one, InvalidInputError) else expect(Decision, one) for one in results]


def _is_about_a_processor(job: Job) -> bool:
    events = job.events if isinstance(job, FactBatch | Request) and not is_dry(job) else []
    return any(event.type in ("processor_down", "processor_up") for event in events)


def calm_the_collector() -> None:
    """For a process that will only decide: what start-up made stays, and batches make no cycles."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
