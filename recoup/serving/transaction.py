"""The gate, schedule and store steps, for the payments in one ledger transaction."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from recoup.domain.decisions import CurrentDecision, Decision, Override, Receipt, Request
from recoup.domain.records import Fact
from recoup.ledger import schema
from recoup.ledger.database import lock_change_feed
from recoup.ledger.lookups import decisions_by_id
from recoup.ledger.rows import decision_row
from recoup.ledger.session import LedgerSession, link_keys
from recoup.ledger.statements import insert
from recoup.policy_gate.gate import GateResult, evaluate
from recoup.policy_gate.policy import Policy
from recoup.scheduling import scheduler
from recoup.scheduling.context import DecisionContext
from recoup.scheduling.deployment import Deployment
from recoup.serving import current_decision
from recoup.serving.admission import record_duplicate_charges
from recoup.serving.loading import linked_history, load_context

# This bounds the work that one fact can cause. Any other payments on the card are checked when
# they are next requested or confirmed.
_MAX_AFFECTED_PAYMENTS = 100


class GatedContexts(NamedTuple):
    """The payments that need a new decision, and the gate's result for each."""

    contexts: list[DecisionContext]
    results: list[GateResult]


class DecisionTransaction:
    """Decides payments on one LedgerSession. Its decisions stay in memory until `flush`."""

    def __init__(self, session: LedgerSession, policy: Policy, deployment: Deployment) -> None:
        self.session, self.policy, self.deployment = session, policy, deployment
        self.new_decisions: dict[str, Decision] = {}
        self._refused_proposal_ids: set[str] = set()
        self._decided_payment_ids: set[str] = set()
        self._request_contexts: dict[int, DecisionContext] = {}

    def rounds(self, requests: Mapping[int, Request]) -> Iterator[list[DecisionContext]]:
        """Yields the requests' contexts, in rounds in which no two payments share a card.

        Store each round before taking the next, so that later payments see earlier reservations.
        """
        payments = {index: (request.payment_id, request) for index, request in requests.items()}
        for contexts in self._rounds(payments):
            self._request_contexts |= contexts
            yield list(contexts.values())

    def gate(self, contexts: Sequence[DecisionContext]) -> GatedContexts:
        """Runs the gate, and leaves out the payments whose live retry is still valid."""
        unchanged = self._payments_with_valid_retry(contexts)
        self._decided_payment_ids |= unchanged
        return self._evaluate(one for one in contexts if one.payment_id not in unchanged)

    def schedule(self, gated: GatedContexts) -> list[Decision]:
        """Chooses a time for each permitted retry, and builds a decision for every payment."""
        decisions = scheduler.schedule(gated.contexts, gated.results, self.policy, self.deployment)
        for context, decision in zip(gated.contexts, decisions, strict=True):
            if actor := context.instructions.actor:
                decision.override = Override(actor, context.instructions.override_reason)
        return decisions

    def store(self, gated: GatedContexts, decisions: Sequence[Decision]) -> None:
        """Makes each decision its payment's current one, which also reserves its retry."""
        for context, result, decision in zip(gated.contexts, gated.results, decisions, strict=True):
            old = context.current
            if old and old.retry_at and context.proposes_time and decision.action != "retry":
                self._store_refused_proposal(context, old, decision)
            else:
                self._store_as_current(context, result, decision)

    def answers(self) -> dict[int, Decision]:
        """The decision for each request that was given to `rounds`, under the same key."""
        ids = {}
        for index, context in self._request_contexts.items():
            if context.decision_id in self.new_decisions:
                ids[index] = context.decision_id
            else:
                assert context.current, "a request gets a new decision or keeps its current one"
                ids[index] = context.current.decision_id
        return dict(zip(ids, self._decisions(list(ids.values())), strict=True))

    def dry_run(self, requests: Mapping[int, Request]) -> dict[int, Decision]:
        """Gates and schedules the requests without storing anything."""
        gated = self._evaluate(self.context(one.payment_id, one) for one in requests.values())
        decisions = [replace(decision, dry_run=True) for decision in self.schedule(gated)]
        return dict(zip(requests, decisions, strict=True))

    def review(self, payment_ids: Iterable[str]) -> None:
        """Decides again those of the payments whose current decision is no longer valid."""
        payments = {index: (payment_id, None) for index, payment_id in enumerate(payment_ids)}
        for contexts in self._rounds(payments):
            gated = self.gate(list(contexts.values()))
            self.store(gated, self.schedule(gated))

    def review_affected(self) -> None:
        """Reviews the payments that the new facts name, and other payments on the same cards."""
        session, decided = self.session, self._decided_payment_ids
        if (
            not (session.new_facts and session.complete)
            or session.current_decisions.keys() <= decided
        ):
            return
        # The named payments go first, because they may release reservations that others need.
        affected = [
            fact.payment_id
            for fact in session.new_facts
            if fact.payment_id in session.current_decisions
        ]
        visited: set[str] = set()
        # Each card is visited once, so the facts that can affect the most payments go first.
        for fact in sorted(session.new_facts, key=_can_allow_a_retry, reverse=True):
            if visited.isdisjoint(value for _, value in link_keys(fact)):
                linked = session.linked(link_keys(fact))
                visited |= linked.ids
                affected += _affected_payments(fact, linked.current_decisions, session.now)
        self.review(one for one in dict.fromkeys(affected) if one and one not in decided)

    def context(self, payment_id: str, request: Request | None = None) -> DecisionContext:
        linked = linked_history(payment_id, request, self.session)
        return load_context(payment_id, request, linked, self.session, self.policy)

    def current(self, payment_id: str) -> Decision:
        return self._decisions([self.session.current_decisions[payment_id].decision_id])[0]

    def receipt(self, new_facts: Sequence[Fact]) -> Receipt:
        """Counts a batch's new facts, and lists the new decisions that are linked to them."""
        if not self.new_decisions:
            return Receipt(len(new_facts), [])
        linked = self.session.linked(key for fact in new_facts for key in link_keys(fact))
        changed = [one for one in self.new_decisions.values() if one.payment_id in linked.ids]
        return Receipt(len(new_facts), changed)

    def flush(self) -> None:
        """Writes the new facts and decisions to the database. The caller commits."""
        record_duplicate_charges(self.session, self.policy)
        self.session.flush()
        if self.new_decisions:
            rows = [
                decision_row(decision, aside=decision_id in self._refused_proposal_ids)
                for decision_id, decision in self.new_decisions.items()
            ]
            lock_change_feed(self.session.connection)
            insert(self.session.connection, schema.decisions, rows)

    def _rounds(
        self, waiting: Mapping[int, tuple[str, Request | None]]
    ) -> Iterator[dict[int, DecisionContext]]:
        session = self.session
        while waiting:
            contexts, ids_in_use = {}, set[str]()
            for index, (payment_id, request) in waiting.items():
                if payment_id in ids_in_use:
                    continue
                linked = linked_history(payment_id, request, session)
                if ids_in_use.isdisjoint(linked.ids):
                    contexts[index] = load_context(
                        payment_id, request, linked, session, self.policy
                    )
                ids_in_use |= linked.ids
            yield contexts
            waiting = {index: one for index, one in waiting.items() if index not in contexts}

    def _payments_with_valid_retry(self, contexts: Sequence[DecisionContext]) -> set[str]:
        live = [
            (context, gate_input)
            for context in contexts
            if (gate_input := current_decision.live_retry_input(context, self.session.now))
        ]
        results = evaluate([gate_input for _, gate_input in live], self.policy)
        return {
            context.payment_id
            for (context, _), result in zip(live, results, strict=True)
            if current_decision.retry_is_valid(context, result, self.policy)
        }

    def _evaluate(self, contexts: Iterable[DecisionContext]) -> GatedContexts:
        # An earlier request's proposal applies only to the retry that it led to, not to a new one.
        fresh = [one if one.proposes_time else one.without_proposal() for one in contexts]
        return GatedContexts(fresh, evaluate([one.gate_input for one in fresh], self.policy))

    def _store_as_current(
        self, context: DecisionContext, result: GateResult, decision: Decision
    ) -> None:
        old = context.current
        new = current_decision.from_decision(decision, context, result, self.policy)
        self._decided_payment_ids.add(new.payment_id)
        if old and current_decision.repeats_refusal(old, new, self.session.now):
            new = replace(new, decision_id=old.decision_id, ask_again_at=old.ask_again_at)
        else:
            decision.supersedes = old.decision_id if old else None
            self.new_decisions[decision.decision_id] = decision
        if new != old:
            self.session.set_current(new)

    def _store_refused_proposal(
        self, context: DecisionContext, old: CurrentDecision, decision: Decision
    ) -> None:
        """Records the refusal of a proposed time without cancelling the payment's live retry."""
        self.new_decisions[decision.decision_id] = decision
        self._refused_proposal_ids.add(decision.decision_id)
        kept = old.instructions
        if old.attempts == context.attempt_count:
            kept = replace(kept, amount_due_minor=context.instructions.amount_due_minor)
        self.session.set_current(
            replace(old, dunning_ends_at=context.gate_input.dunning_ends_at, instructions=kept)
        )
        # The request's facts, amount or end of dunning may still invalidate the live retry.
        self.review([old.payment_id])

    def _decisions(self, ids: Sequence[str]) -> list[Decision]:
        stored = decisions_by_id(self.session.connection, set(ids) - self.new_decisions.keys())
        return [self.new_decisions.get(one) or stored[one] for one in ids]


def _can_allow_a_retry(fact: Fact) -> bool:
    """A failed or pending attempt can only cancel other payments' retries, never allow one."""
    return fact.status not in ("failed", "pending")


def _affected_payments(fact: Fact, on_card: Sequence[CurrentDecision], now: int) -> list[str]:
    """The card's payments whose decision the fact could change, those with live retries first."""
    can_allow = _can_allow_a_retry(fact)
    affected = [one for one in on_card if one.retry_at or (can_allow and now < one.settled_from)]
    affected.sort(key=lambda current: (current.retry_at is None, -current.settled_from))
    return [current.payment_id for current in affected[:_MAX_AFFECTED_PAYMENTS]]
