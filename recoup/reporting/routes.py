"""How each way of sending a charge has done."""

import numpy as np
import pandas as pd
from msgspec import Struct

from recoup.domain.times import HOUR, SECOND
from recoup.evaluation.outcomes.served import Served
from recoup.features.cohorts import UNKNOWN
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE, FactKind
from recoup.policy_gate.merging import IDENTITIES
from recoup.policy_gate.vocabulary import BUCKET_INDEX, Bucket
from recoup.reporting.scope import MOST_ROWS, Scope, median, rate

_KINDS = ("direct", "rerouted", "failover", "approval")


class RouteFigures(Struct, frozen=True, kw_only=True):
    """`after` is the processor of the attempt before, for a reroute.

    A reroute is `failover` or `approval` if Recoup decided it. Only the worker measures latency.
    An attempt is reconciled when its outcome comes later than the charge. A manual intervention is
    a collection by hand, or an outcome that a person had to look up.
    """

    processor: str
    method: str
    kind: str
    after: str | None
    attempts: int
    first_attempt_approval: float | None
    retries: int
    retry_approval: float | None
    latency_ms_median: float | None
    latency_ms_p95: float | None
    reconciled: int
    hours_to_reconcile_median: float | None
    hours_to_reconcile_p95: float | None
    unresolved: int
    manual_interventions: int


def routes(scope: Scope, served: Served | None) -> list[RouteFigures]:
    """The busiest ones."""
    attempts = _attempts(scope, served)
    groups = attempts.groupby(["processor", "method", "kind", "after"], observed=True, dropna=False)
    which = groups.ngroup().to_numpy()
    busiest = np.argsort(-np.bincount(which), kind="stable")[: 2 * MOST_ROWS]
    return [_route(attempts[which == group]) for group in busiest]


def _attempts(scope: Scope, served: Served | None) -> pd.DataFrame:
    facts, indices = scope.facts, scope.attempts
    kind, before = facts["kind"][indices], scope.outcomes.tries["before"][indices]
    processor = scope.column("processor", indices)
    after = scope.column("processor", np.where(before == NONE, indices, before))
    moved = (after.codes != processor.codes) & (after.codes != NONE) & (processor.codes != NONE)
    after[~moved] = np.nan
    waited = facts["known_at"][indices] - facts["at"][indices]
    unknown = facts["bucket"][indices] == BUCKET_INDEX[Bucket.OUTCOME_UNKNOWN]
    attempts = pd.DataFrame(
        {
            "processor": processor,
            "method": scope.column("method", indices),
            "kind": pd.Categorical.from_codes(moved.astype(np.int8), pd.Index(_KINDS)),
            "after": after,
            "retry": before != NONE,
            "first": (before == NONE) & (not scope.only_failures),
            "approved": kind == FactKind.SUCCEEDED,
            "unresolved": (kind == FactKind.PENDING) | unknown,
            "manual": facts["manual"][indices] | _looked_up(scope, facts["source"][indices]),
            "latency": np.nan,
            "waited": np.where(waited > 0, waited, np.nan),
        }
    )
    if served:
        _add_from_ledger(attempts, scope, served)
    return attempts


def _looked_up(scope: Scope, rows: Array) -> Array:
    log = scope.outcomes.log
    named = {event.attempt_id for event in log.events if event.type == "attempt_resolved"}
    found = np.zeros(len(log.attempts), bool)
    for name in IDENTITIES if named else ():
        found |= log.attempts[name].isin(named).to_numpy()
    return found.take(rows)


def _add_from_ledger(attempts: pd.DataFrame, scope: Scope, served: Served) -> None:
    column = scope.outcomes.log.attempts["decision_id"]
    ids = column.iloc[scope.facts["source"][scope.attempts]].set_axis(attempts.index).dropna()
    kinds = served.decisions.set_index("decision_id")["route"].reindex(ids).set_axis(ids.index)
    kinds = kinds[kinds.isin(_KINDS)]
    attempts.loc[kinds.index, "kind"] = kinds
    charges = served.charges.reindex(ids).set_axis(ids.index)
    attempts.loc[ids.index, "latency"] = charges["latency_ms"]
    waited = charges["seconds_to_reconcile"].dropna() * SECOND
    attempts.loc[waited.index, "waited"] = waited


def _route(own: pd.DataFrame) -> RouteFigures:
    processor, method, kind, after = own[["processor", "method", "kind", "after"]].iloc[0]
    approved, retry, known = own["approved"], own["retry"], ~own["unresolved"]
    latency, waited = (own[name].dropna().to_numpy() for name in ("latency", "waited"))
    return RouteFigures(
        processor=UNKNOWN if pd.isna(processor) else processor,
        method=method,
        kind=kind,
        after=None if pd.isna(after) else after,
        attempts=len(own),
        first_attempt_approval=rate((approved & ~retry).sum(), (known & own["first"]).sum()),
        retries=int(retry.sum()),
        retry_approval=rate((approved & retry).sum(), (known & retry).sum()),
        latency_ms_median=median(latency, 1),
        latency_ms_p95=median(latency, 1, 0.95),
        reconciled=len(waited),
        hours_to_reconcile_median=median(waited, HOUR),
        hours_to_reconcile_p95=median(waited, HOUR, 0.95),
        unresolved=int((~known).sum()),
        manual_interventions=int(own["manual"].sum()),
    )
