"""The kinds of work that the decision service accepts. Any mix of them can share a transaction."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from recoup.domain.decisions import Confirmation, Decision, FactBatch, Receipt, Request
from recoup.ledger.session import LedgerSession


class Confirm(NamedTuple):
    """Confirms a retry before it is charged.

    `then` is called with the answer in the same transaction, so what it writes is committed or
    rolled back together with the confirmation.
    """

    decision: Decision
    then: Callable[[LedgerSession, Confirmation], None] | None = None


class Review(NamedTuple):
    """Decides a payment again if its current decision is no longer valid."""

    payment_id: str


Job: TypeAlias = Request | FactBatch | Confirm | Review
# A Request gives a Decision, a FactBatch a Receipt, a Confirm a Confirmation, and a Review None.
JobResult: TypeAlias = Decision | Receipt | Confirmation | Exception | None


def is_dry_run(job: Job) -> bool:
    return isinstance(job, Request) and job.dry_run
