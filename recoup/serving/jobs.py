"""The kinds of work that can share a transaction, and the order they are done in."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from recoup.domain.decisions import Confirmation, Decision, FactBatch, Receipt, Request
from recoup.domain.errors import InvalidInputError
from recoup.domain.records import Fact
from recoup.domain.times import to_micros
from recoup.ledger.session import Key, LedgerSession, keys_of, links
from recoup.serving.admission import admissible, refuse_future
from recoup.serving.confirmation import confirm
from recoup.serving.loading import payment_keys
from recoup.serving.transaction import DecisionTransaction


class Confirm(NamedTuple):
    """`then` runs in the same transaction, so what it writes stands or falls with the answer."""

    decision: Decision
    then: Callable[[LedgerSession, Confirmation], None] | None = None


class Review(NamedTuple):
    """Decide again if the payment's decision is no longer right."""

    payment_id: str


Job: TypeAlias = Request | FactBatch | Confirm | Review
JobResult: TypeAlias = Decision | Receipt | Confirmation | Exception | None


def keys_for(job: Job) -> list[Key]:
    if isinstance(job, Confirm):
        return payment_keys(job.decision.payment_id, job.decision)
    if isinstance(job, Review):
        return payment_keys(job.payment_id, None)
    keys = payment_keys(job.payment_id, job) if isinstance(job, Request) else []
    return keys + [
        key for facts in (job.attempts, job.events) for fact in facts for key in keys_of(fact)
    ]


def is_dry(job: Job) -> bool:
    return isinstance(job, Request) and job.dry_run


def work(jobs: Sequence[Job], transaction: DecisionTransaction) -> list[JobResult]:
    """All facts come in first, so that no decision is out of date when it is committed."""
    outcomes: dict[int, JobResult] = {}
    new_facts: dict[int, list[Fact]] = {}
    for index, job in enumerate(jobs):
        try:
            new_facts[index] = _admit(job, transaction)
        except InvalidInputError as error:
            outcomes[index] = error
    good = {index: jobs[index] for index in new_facts}
    requests = {index: job for index, job in good.items() if isinstance(job, Request)}
    transaction.read_customers(requests.values())
    for dry, answer in ((False, transaction.answer), (True, transaction.rehearse)):
        group = {index: job for index, job in requests.items() if job.dry_run == dry}
        outcomes.update(zip(group, answer(list(group.values())), strict=True))
    transaction.review(job.payment_id for job in jobs if isinstance(job, Review))
    transaction.review_affected()
    for index, job in good.items():
        if isinstance(job, Confirm):
            outcomes[index] = _confirm(job, transaction)
        elif isinstance(job, FactBatch):
            outcomes[index] = _receipt(new_facts[index], transaction)
    return [outcomes.get(index) for index in range(len(jobs))]


def _admit(job: Job, transaction: DecisionTransaction) -> list[Fact]:
    """Take all of a job's facts or none."""
    if isinstance(job, Confirm | Review):
        return []
    as_of = job.as_of if isinstance(job, Request) else None
    refuse_future(job.attempts, job.events, to_micros(as_of) if as_of else transaction.session.now)
    attempts = admissible(job.attempts, transaction.session)
    return [] if is_dry(job) else transaction.session.add([*attempts, *job.events])


def _confirm(job: Confirm, transaction: DecisionTransaction) -> Confirmation:
    answer = confirm(job.decision, transaction)
    if job.then:
        job.then(transaction.session, answer)
    return answer


def _receipt(new_facts: list[Fact], transaction: DecisionTransaction) -> Receipt:
    names = (
        transaction.session.linked(key for fact in new_facts for key in links(fact)).names
        if transaction.made
        else set()
    )
    return Receipt(
        len(new_facts), [one for one in transaction.made.values() if one.payment_id in names]
    )
