"""One transaction: take in facts, decide, reserve, and look again at whatever the facts affect."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from recoup.domain.decisions import CurrentDecision, Decision, Override, Request
from recoup.ledger import schema
from recoup.ledger.database import lock_feed
from recoup.ledger.lookups import decisions_by_id
from recoup.ledger.rows import decision_row
from recoup.ledger.session import LedgerSession, links
from recoup.ledger.statements import insert
from recoup.policy_gate.gate import GateResult, evaluate
from recoup.policy_gate.policy import Policy
from recoup.scheduling.context import DecisionContext
from recoup.scheduling.deployment import Deployment
from recoup.scheduling.scheduler import schedule
from recoup.serving import current_decision
from recoup.serving.admission import note_duplicate_charges
from recoup.serving.loading import linked_history, load_context, without_proposal

_MAX_BYSTANDERS = 100


class DecisionTransaction:
    def __init__(self, session: LedgerSession, policy: Policy, deployment: Deployment) -> None:
        self.session, self.policy, self.deployment = session, policy, deployment
        self.made: dict[str, Decision] = {}
        self._asides: set[str] = set()
        self._decided: set[str] = set()
        if policy.routes:
            session.load_processor_events(
                {
                    name
                    for pair in policy.routes
                    for name in (pair.from_processor, pair.to_processor)
                }
            )

    def read_customers(self, requests: Iterable[Request]) -> None:
        """A model learns a customer's rhythm from all their payment methods."""
        sent = {attempt.customer_id for request in requests for attempt in request.attempts}
        self.session.load_customers({one for one in sent | self.session.customers() if one})

    def answer(self, requests: Sequence[Request]) -> list[Decision]:
        ids = self._in_waves([(request.payment_id, request) for request in requests])
        return self.decisions(ids)

    def rehearse(self, requests: Sequence[Request]) -> list[Decision]:
        """Dry runs: they see the ledger, and leave no mark on it or on each other."""
        context = []
        for request in requests:
            linked = linked_history(request.payment_id, request, self.session)
            one = load_context(request.payment_id, request, linked, self.session, self.policy)
            context.append(one if one.proposes_time else without_proposal(one))
        return [replace(decision, dry_run=True) for decision, _ in self._fresh(context)]

    def review(self, payment_ids: Iterable[str]) -> list[str]:
        """The id of each payment's current decision, made anew if it is no longer right."""
        return self._in_waves([(payment_id, None) for payment_id in payment_ids])

    def decisions(self, ids: Sequence[str]) -> list[Decision]:
        stored = decisions_by_id(self.session.connection, set(ids) - self.made.keys())
        return [self.made.get(decision_id) or stored[decision_id] for decision_id in ids]

    def review_affected(self) -> None:
        """Payments that the news names, and others on the same cards that it could change."""
        session = self.session
        if (
            not (session.new_facts and session.complete)
            or session.current_decisions.keys() <= self._decided
        ):
            return
        # The named come first, since the places they give up may be what the others lack.
        affected = [
            fact.payment_id
            for fact in session.new_facts
            if fact.payment_id in session.current_decisions
        ]
        seen: set[str] = set()
        # A decline can only take a retry away; other news can bring one back.
        for fact in sorted(
            session.new_facts, key=lambda fact: fact.status in ("failed", "pending")
        ):
            if seen.isdisjoint(name for _, name in links(fact)):
                linked = session.linked(links(fact))
                seen |= linked.names
                affected.extend(
                    _bystanders(
                        linked.current_decisions,
                        fact.status not in ("failed", "pending"),
                        session.now,
                    )
                )
        self.review(one for one in dict.fromkeys(affected) if one and one not in self._decided)

    def close(self) -> None:
        note_duplicate_charges(self.session, self.policy)
        self.session.save()
        if self.made:
            rows = [
                decision_row(one, one.decision_id in self._asides) for one in self.made.values()
            ]
            lock_feed(self.session.connection)
            insert(self.session.connection, schema.decisions, rows)

    def _in_waves(self, wanted: Sequence[tuple[str, Request | None]]) -> list[str]:
        """Payments that share a card take turns, so that each sees the others' reservations."""
        answers: dict[int, str] = {}
        waiting = list(range(len(wanted)))
        while waiting:
            wave, later, taken = {}, [], set[str]()
            for index in waiting:
                payment_id, request = wanted[index]
                if payment_id in taken:
                    later.append(index)
                    continue
                linked = linked_history(payment_id, request, self.session)
                if taken.isdisjoint(linked.names):
                    wave[index] = load_context(
                        payment_id, request, linked, self.session, self.policy
                    )
                else:
                    later.append(index)
                taken |= linked.names
            answers.update(zip(wave, self._settle(list(wave.values())), strict=True))
            waiting = later
        return [answers[index] for index in range(len(wanted))]

    def _settle(self, context: Sequence[DecisionContext]) -> list[str]:
        answers = self._standing_retries(context)
        rest = [
            one if one.proposes_time else without_proposal(one)
            for one in context
            if one.gate_input.payment_id not in answers
        ]
        for one, (decision, result) in zip(rest, self._fresh(rest), strict=True):
            answers[one.gate_input.payment_id] = self._keep(one, decision, result)
        return [answers[one.gate_input.payment_id] for one in context]

    def _standing_retries(self, context: Sequence[DecisionContext]) -> dict[str, str]:
        live = [
            (one, gate_input)
            for one in context
            if (gate_input := current_decision.at_its_time(one, self.session.now))
        ]
        results = evaluate([gate_input for _, gate_input in live], self.policy)
        state = {
            one.current.payment_id: one.current.decision_id
            for (one, _), result in zip(live, results, strict=True)
            if one.current and current_decision.retry_stands(one, result, self.policy)
        }
        self._decided.update(state)
        return state

    def _fresh(self, context: Sequence[DecisionContext]) -> list[tuple[Decision, GateResult]]:
        results = evaluate([one.gate_input for one in context], self.policy)
        decisions = schedule(context, results, self.policy, self.deployment)
        for one, decision in zip(context, decisions, strict=True):
            if one.instructions.actor:
                decision.override = Override(
                    one.instructions.actor, one.instructions.override_reason
                )
        return list(zip(decisions, results, strict=True))

    def _keep(self, context: DecisionContext, decision: Decision, result: GateResult) -> str:
        old = context.current
        if old and old.retry_at and context.proposes_time and decision.action != "retry":
            return self._set_aside(context, old, decision)
        new = current_decision.current_of(decision, context, result, self.policy)
        self._decided.add(new.payment_id)
        if old and current_decision.refusal_stands(old, new, self.session.now):
            new = replace(new, decision_id=old.decision_id, ask_again_at=old.ask_again_at)
        else:
            decision.supersedes = old.decision_id if old else None
            self.made[decision.decision_id] = decision
        if new != old:
            self.session.set_current(new)
        return new.decision_id

    def _set_aside(self, context: DecisionContext, old: CurrentDecision, decision: Decision) -> str:
        """A refused proposal must not cost the payment the retry that it has."""
        self.made[decision.decision_id] = decision
        self._asides.add(decision.decision_id)
        told = old.instructions
        if old.attempts == context.attempt_count:
            told = replace(told, amount_due_minor=context.instructions.amount_due_minor)
        self.session.set_current(
            replace(old, dunning_ends_at=context.gate_input.dunning_ends_at, instructions=told)
        )
        self.review([old.payment_id])
        return decision.decision_id


def _bystanders(on_card: list[CurrentDecision], good_news: bool, now: int) -> list[str]:
    """Live retries first. Any beyond the bound are put right when asked about or confirmed."""
    open_now = [s for s in on_card if s.retry_at or (good_news and now < s.settled_from)]
    open_now.sort(key=lambda current: (current.retry_at is None, -current.settled_from))
    return [current.payment_id for current in open_now[:_MAX_BYSTANDERS]]
