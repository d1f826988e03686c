"""Confirm, record, send, record the outcome. A crash at any step charges nothing twice."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec

from recoup.domain.decisions import Charge, Confirmation, Decision, FactBatch
from recoup.domain.errors import LedgerUnavailableError
from recoup.domain.records import Attempt
from recoup.ledger import charges
from recoup.ledger.lookups import MAX_PAGE, record_incident
from recoup.ledger.session import LedgerSession
from recoup.providers.charging import Sender
from recoup.serving.decision_service import DecisionService
from recoup.serving.jobs import Confirm, Job, JobResult
from recoup.serving.worker import calls
from recoup.serving.worker.calls import LEASE, Call, Done
from recoup.serving.worker.pauses import Pause
from recoup.serving.worker.resending import standing_of

logger = logging.getLogger(__name__)


class Worker:
    """A retry goes to the first sender that takes it. `catch_up` brings in waiting news."""

    def __init__(
        self,
        service: DecisionService,
        senders: Sequence[Sender],
        at_once: int = 8,
        catch_up: Callable[[], None] = lambda: None,
    ) -> None:
        self.stopping = threading.Event()
        self._service, self._at_once, self._catch_up = service, at_once, catch_up
        self._senders = {sender.name: sender for sender in senders}
        self._pauses = {name: Pause() for name in self._senders}
        self._threads = ThreadPoolExecutor(at_once, "send")
        self._unrecorded: list[Done] = []

    def work(self) -> Counter[str]:
        """Do all that is due. Counts each call's result, and the retries that were `left`."""
        counts = Counter[str]()
        self._record()
        while not self.stopping.is_set() and (keys := self._unanswered()):
            self._catch_up()
            counts += self._send([call for key in keys if (call := self._reopen(key))])
        for due in self._due():
            for name, waiting in self._by_sender(due).items():
                counts += self._charge(name, waiting)
        return counts

    def close(self) -> None:
        self._threads.shutdown()

    def _due(self) -> Iterator[list[Decision]]:
        self._catch_up()
        page = self._service.queue("due", None, MAX_PAGE)
        yield page.decisions
        while page.cursor and not self.stopping.is_set():
            page = self._service.queue("due", page.cursor, MAX_PAGE)
            yield page.decisions

    def _by_sender(self, due: Sequence[Decision]) -> dict[str | None, list[Decision]]:
        groups: dict[str | None, list[Decision]] = {}
        for decision in due:
            takers = (name for name, sender in self._senders.items() if sender.takes(decision))
            groups.setdefault(next(takers, None), []).append(decision)
        return groups

    def _charge(self, name: str | None, waiting: list[Decision]) -> Counter[str]:
        """Only as many are confirmed as can be sent at once, so no confirmation grows old."""
        counts = Counter[str]()
        while name and waiting and not self.stopping.is_set():
            if not (room := self._pauses[name].room(self._at_once, self._service.clock())):
                break
            self._catch_up()
            counts += self._send(self._confirm(name, waiting[:room]))
            waiting = waiting[room:]
        return counts + Counter(left=len(waiting))

    def _confirm(self, sender: str, decisions: Sequence[Decision]) -> list[Call]:
        opened: dict[str, Call | None] = {}
        then = partial(_open, sender, opened)
        outcomes = self._service.handle([Confirm(decision, then) for decision in decisions])
        committed = [one.decision_id for one in outcomes if isinstance(one, Confirmation)]
        # What was confirmed must be sent, even if the ledger went down for the rest.
        if not committed:
            _complain(outcomes)
        return [call for name in committed if (call := opened[name])]

    def _unanswered(self) -> list[str]:
        now = self._service.clock()
        awake = [name for name, pause in self._pauses.items() if pause.room(1, now)]
        return charges.take_unanswered(self._service.ledger, awake, now, now + LEASE, self._at_once)

    def _reopen(self, key: str) -> Call | None:
        service = self._service
        with service.ledger.reading() as connection:
            (charge,) = charges.by_key(connection, [key])
            number, result = charges.last_send(connection, key)
        call = Call(charge, number + 1, service.clock())
        may = result is not None or self._senders[charge.sender].resends_after_silence
        in_time = may and calls.may_resend(charge, call.sent_at)
        standing = standing_of(charge, service) if in_time else None
        if standing != "allowed":
            later = calls.next_try(charge, call.sent_at) if standing == "barred" else None
            with service.ledger.writing() as connection:
                charges.reschedule(connection, {key: later})
            return None
        # If this call is the one that arrives, the card's counters must count it from now.
        service.record(FactBatch(attempts=[calls.report_of(call, "pending")]))
        with service.ledger.writing() as connection:
            charges.begin_send(connection, key, call.number, call.sent_at)
        return call

    def _send(self, wanted: Sequence[Call]) -> Counter[str]:
        def make(call: Call) -> Done:
            return calls.make(call, self._senders[call.charge.sender], self._service.clock)

        self._unrecorded = made = list(self._threads.map(make, wanted))
        for name, pause in self._pauses.items():
            replies = [one.reply for one in made if one.call.charge.sender == name]
            pause.note(replies, self._service.clock())
        self._record()
        return Counter(one.reply.result for one in made)

    def _record(self) -> None:
        """If the ledger is down, the outcomes are kept for the next round."""
        if not self._unrecorded:
            return
        jobs: list[Job] = [one.news for one in self._unrecorded]
        _complain(self._service.handle(jobs))
        with self._service.ledger.writing() as connection:
            charges.end_sends(connection, [one.ending for one in self._unrecorded])
            for call, reply, _, ending in self._unrecorded:
                if ending.detail:
                    logger.warning(
                        "%s: %s, %s", call.charge.attempt_id, reply.result, ending.detail
                    )
                if reply.result == "conflict":
                    detail = f"{call.charge.attempt_id}: {ending.detail}"
                    payment_id, now = call.charge.payment_id, self._service.clock()
                    record_incident(connection, payment_id, "idempotency_failure", now, detail)
        self._unrecorded = []


def _open(
    sender: str, opened: dict[str, Call | None], session: LedgerSession, leave: Confirmation
) -> None:
    """In the confirmation's transaction. A repeat was confirmed by someone else, and is theirs."""
    opened[leave.decision_id] = None
    if not leave.allowed or leave.repeat:
        return
    reports = session.with_keys([("decision_id", leave.decision_id)]).values()
    method = next(fact.method for fact in reports if isinstance(fact, Attempt))
    fields = msgspec.structs.asdict(leave) | {"method": method, "sender": sender}
    charge = msgspec.convert(fields, Charge)
    if charges.open_charge(session.connection, charge, session.now, session.now + LEASE):
        opened[leave.decision_id] = Call(charge, 1, session.now)
    else:
        detail = f"{charge.attempt_id} was given the key of an earlier charge, and was not sent"
        record_incident(
            session.connection, charge.payment_id, "idempotency_failure", session.now, detail
        )


def _complain(outcomes: Sequence[JobResult]) -> None:
    for outcome in outcomes:
        if isinstance(outcome, LedgerUnavailableError):
            raise outcome
        if isinstance(outcome, Exception):
            logger.error("the ledger refused a step: %s", outcome)
