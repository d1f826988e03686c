"""The policy's rollback triggers."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from msgspec import Struct

from recoup.domain.output import pluralise
from recoup.domain.times import FOREVER, NEVER, to_micros
from recoup.evaluation.experiments.results import Result
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.evaluation.outcomes.served import Served
from recoup.numeric.arrays import Array
from recoup.policy_gate.reasons import Reason
from recoup.policy_gate.replay import Breaches, breaches_at
from recoup.reporting.scope import Scope

_EXAMPLES = 10
_EVERYONES_COUNTERS = (Reason.COUNTER_FULL, Reason.RAIL_LIMIT)
# Only Recoup's own retries answer to these: a provider's schedule never agreed to them.
_OWN_COUNTERS = (Reason.BUDGET_SPENT, Reason.CEILING_REACHED)


class Trigger(Struct, frozen=True, kw_only=True):
    """It is `fired` if something was `found` and the policy has it on.

    `examples` are ids of payments, or the names of experiments.
    """

    name: Literal["idempotency_failure", "counter_breach", "treatment_under_control"]
    fired: bool
    found: int
    detail: str
    examples: list[str]


def triggers(scope: Scope, served: Served | None, results: Sequence[Result]) -> list[Trigger]:
    rollback = scope.outcomes.policy.rollback
    twice, failures = (
        _charged_twice(scope, served),
        _incidents(scope, served, "idempotency_failure"),
    )
    breached = _counter_breaches(scope, served)
    rules = ", ".join(sorted(set(breached["rule"])))
    over = list(breached["payment_id"].unique())
    behind = {
        result.experiment.name: f"{one.treatment.arm.name} in {result.experiment.name} is"
        f" {-one.lift.net.value:.1f} points under control"
        for result in results
        for one in result.contrasts
        if one.lift and one.verdict == "worse" and not result.experiment.stopped
    }
    troubled, attempts = list(dict.fromkeys([*twice, *failures])), breached["row"].nunique()
    return [
        Trigger(
            name="idempotency_failure",
            fired=rollback.idempotency_failure and bool(troubled),
            found=len(troubled),
            detail=f"{pluralise(len(twice), 'payment')} charged twice"
            + (f", {pluralise(len(failures), 'idempotency failure')}" if failures else ""),
            examples=troubled[:_EXAMPLES],
        ),
        Trigger(
            name="counter_breach",
            fired=rollback.counter_breach and bool(over),
            found=attempts,
            detail=f"{pluralise(attempts, 'attempt')} past a limit" + (rules and f" ({rules})"),
            examples=over[:_EXAMPLES],
        ),
        Trigger(
            name="treatment_under_control",
            fired=rollback.treatment_under_control and bool(behind),
            found=len(behind),
            detail="; ".join(behind.values()) or "no treatment is shown to be under its control",
            examples=list(behind),
        ),
    ]


def _charged_twice(scope: Scope, served: Served | None) -> list[str]:
    """The latest first. News of a duplicate may come long after the charge itself."""
    outcomes = scope.outcomes
    ids, at = outcomes.log.attempts["payment_id"].cat.categories, outcomes.payments["overpaid_at"]
    overpaid = np.flatnonzero(at < FOREVER)
    overpaid = overpaid[np.argsort(-at[overpaid], kind="stable")]
    imported = set(ids[overpaid[at[overpaid] < ((served and served.since) or NEVER)]])
    if served and imported:
        imported -= set(served.decisions["payment_id"])
    noticed = [one for one in _incidents(scope, served, "duplicate_charge") if one not in imported]
    return list(dict.fromkeys([*ids[overpaid[scope.includes(at[overpaid])]], *noticed]))


def _incidents(scope: Scope, served: Served | None, kind: str) -> list[str]:
    return [
        one.payment_id
        for one in reversed(served.incidents if served else [])
        if one.kind == kind and scope.since <= to_micros(one.noticed_at) < scope.until
    ]


def _counter_breaches(scope: Scope, served: Served | None) -> pd.DataFrame:
    """An attempt that Recoup decided answers to the policy of its decision, not to a later one."""
    outcomes, indices = scope.outcomes, scope.attempts
    attempts, rows = outcomes.log.attempts, scope.facts["source"][indices]
    has_decision = attempts["decision_id"].notna().to_numpy()
    judged, parts = np.zeros(len(attempts), bool), []
    judged[rows] = True
    for digest, earlier in _under_other_policies(outcomes, served, indices[has_decision[rows]]):
        assert served
        judged[scope.facts["source"][earlier]] = False
        found = breaches_at(outcomes.history, served.policies[digest], earlier)
        parts.append(_of_counters(found, has_decision))
    current = _of_counters(outcomes.breaches, has_decision)
    breached = pd.concat([current[judged[current["row"]]], *parts], ignore_index=True)
    made = attempts[["attempted_at", "payment_id"]].iloc[breached["row"]].set_axis(breached.index)
    return pd.concat([breached, made], axis=1).sort_values("attempted_at", ascending=False)


def _under_other_policies(
    outcomes: Outcomes, served: Served | None, indices: Array
) -> list[tuple[str, Array]]:
    if served is None:
        return []
    ids = outcomes.log.attempts["decision_id"].iloc[outcomes.history.facts["source"][indices]]
    digests = served.decisions.set_index("decision_id")["policy_digest"].reindex(ids).to_numpy()
    others = served.policies.keys() - {outcomes.policy.digest}
    return [(digest, indices[digests == digest]) for digest in others]


def _of_counters(breaches: Breaches, has_decision: Array) -> pd.DataFrame:
    everyones = breaches.of([rule.reason in _EVERYONES_COUNTERS for rule in breaches.rules])
    own = breaches.of([rule.reason in _OWN_COUNTERS for rule in breaches.rules])
    found = np.concatenate([everyones, own[has_decision[own["row"]]]])
    names = np.array([rule.rule_id for rule in breaches.rules], object)
    return pd.DataFrame({"row": found["row"], "rule": names[found["rule"]]})
