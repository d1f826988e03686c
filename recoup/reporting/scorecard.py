"""The same figures for the whole, and for each arm, cohort and processor path."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct

from recoup.domain.times import FOREVER
from recoup.evaluation.experiments.enrolment import Enrolment, covered, drawn_arms, recorded_arms
from recoup.evaluation.outcomes.tally import AttemptKind
from recoup.features.cohorts import UNKNOWN, cohorts_of
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import FactKind
from recoup.reporting.scope import MOST_ROWS, Scope, cents, rate

_NO_ARM, _OTHERS = "no arm", "all others"


class Score(Struct, frozen=True, kw_only=True):
    """From `ended` on, only the failed payments whose window has ended count.

    `payments` and the two rates after it are None where only failures can be told apart.
    `recovered_otherwise` is by hand, or by the customer.
    """

    name: str
    payments: int | None
    first_attempt_approval: float | None
    failure_rate: float | None
    duplicates: int
    failed: int
    ended: int
    recovered: int
    recovery_rate: float | None
    recovered_by_timing: int
    recovered_by_card_update: int
    recovered_otherwise: int
    retries: int
    retry_approval: float | None
    retries_a_recovery: float | None
    churned: int
    churn_rate: float | None
    failed_usd: float
    recovered_usd: float
    disputed_and_refunded_usd: float
    fees_usd: float
    net_usd: float
    net_share: float | None


class Money(Struct, frozen=True, kw_only=True):
    """One currency's ended payments, exactly, in its minor unit."""

    currency: str
    usd_rate: float | None
    payments: int
    failed_minor: int
    recovered_minor: int
    disputed_and_refunded_minor: int


def scorecard(
    scope: Scope, enrolments: Sequence[Enrolment]
) -> tuple[Score, dict[str, list[Score]]]:
    firsts, failed = _first_attempts(scope), _failures(scope)
    cohorts = cohorts_of(scope.outcomes.history, scope.firsts)
    labels: dict[str, tuple[Any, Any]] = {"arm": _arms(scope, enrolments)}
    labels |= {str(kind): (cohorts[kind].array, scope.failed[kind].array) for kind in cohorts}
    labels["decline bucket"] = (None, labels["decline bucket"][1])
    labels["processor path"] = (labels["processor path"][0], _paths(scope))
    tables = {
        kind: _table(firsts, of_firsts, failed, of_failed)
        for kind, (of_firsts, of_failed) in labels.items()
    }
    return _score("all", pd.concat([firsts.sum(), failed.sum()])), tables


def money(scope: Scope) -> list[Money]:
    ended, rates = scope.ended, scope.outcomes.policy.usd_rates
    # Python's integers cannot overflow.
    amounts = ended[["value_minor", "collected_minor", "kept_minor"]].astype(object)
    rows = [
        Money(
            currency=str(currency),
            usd_rate=rates.get(str(currency)),
            payments=len(own),
            failed_minor=own["value_minor"].sum(),
            recovered_minor=own["collected_minor"].sum(),
            disputed_and_refunded_minor=(own["collected_minor"] - own["kept_minor"]).sum(),
        )
        for currency, own in amounts.groupby(
            pd.CategoricalIndex(scope.column("currency", ended.index.to_numpy())), observed=True
        )
    ]
    return sorted(rows, key=lambda row: (-row.payments, row.currency))


def _first_attempts(scope: Scope) -> pd.DataFrame:
    kind = scope.facts["kind"][scope.firsts]
    overpaid = scope.outcomes.payments["overpaid_at"][scope.facts["payment"][scope.firsts]]
    return pd.DataFrame(
        {
            "payments": np.ones(len(kind), bool),
            "approved": kind == FactKind.SUCCEEDED,
            "declined": (kind == FactKind.FAILED) & (not scope.only_failures),
            "other_duplicates": (overpaid < FOREVER) & (kind != FactKind.FAILED),
        }
    )


def _failures(scope: Scope) -> pd.DataFrame:
    failed, outcomes = scope.failed, scope.outcomes
    approved = (outcomes.tries["number"] > 0) & (scope.facts["kind"] == FactKind.SUCCEEDED)
    approvals = np.bincount(scope.facts["payment"][approved], minlength=outcomes.history.payments)
    names = ["recovered", "retries", "churned", "value", "collected", "kept", "fees", "net"]
    final = failed[names].assign(
        ended=True,
        by_timing=failed["way"] == AttemptKind.TIMING,
        by_update=failed["way"] == AttemptKind.CARD_UPDATE,
        approved_retries=approvals[failed["payment"]],
    )
    duplicates = outcomes.payments["overpaid_at"][failed["payment"]] < FOREVER
    return final.astype(float).mul(failed["ended"], axis=0).assign(failed=1, duplicates=duplicates)


def _table(
    firsts: pd.DataFrame, of_firsts: Any, failed: pd.DataFrame, of_failed: Any
) -> list[Score]:
    parts = [
        firsts[:0] if of_firsts is None else firsts.groupby(of_firsts, observed=True).sum(),
        failed.groupby(of_failed, observed=True).sum(),
    ]
    sums = pd.concat([part.set_axis(part.index.astype(str)) for part in parts], axis=1)
    sums = sums.astype(float).fillna(0).sort_index()
    sums = sums.sort_values(["value", "failed", "payments"], ascending=False, kind="stable")
    shown = MOST_ROWS - (len(sums) > MOST_ROWS)
    rows = [_score(str(name), own) for name, own in sums.iloc[:shown].iterrows()]
    return rows + ([_score(_OTHERS, sums.iloc[shown:].sum())] if len(sums) > shown else [])


def _score(name: str, sums: "pd.Series[float]") -> Score:
    decided = sums["approved"] + sums["declined"]
    return Score(
        name=name,
        payments=int(sums["payments"]) or None,
        first_attempt_approval=rate(sums["approved"], decided),
        failure_rate=rate(sums["declined"], decided),
        duplicates=int(sums["duplicates"] + sums["other_duplicates"]),
        failed=int(sums["failed"]),
        ended=int(sums["ended"]),
        recovered=int(sums["recovered"]),
        recovery_rate=rate(sums["recovered"], sums["ended"]),
        recovered_by_timing=int(sums["by_timing"]),
        recovered_by_card_update=int(sums["by_update"]),
        recovered_otherwise=int(sums["recovered"] - sums["by_timing"] - sums["by_update"]),
        retries=int(sums["retries"]),
        retry_approval=rate(sums["approved_retries"], sums["retries"]),
        retries_a_recovery=rate(sums["retries"], sums["recovered"], 2),
        churned=int(sums["churned"]),
        churn_rate=rate(sums["churned"], sums["ended"]),
        failed_usd=cents(sums["value"]),
        recovered_usd=cents(sums["collected"]),
        disputed_and_refunded_usd=cents(sums["collected"] - sums["kept"]),
        fees_usd=cents(sums["fees"]),
        net_usd=cents(sums["net"]),
        net_share=rate(sums["net"], sums["value"]),
    )


def _arms(scope: Scope, enrolments: Sequence[Enrolment]) -> tuple[Array, Array]:
    """An experiment's arm, else the one on record. First attempts have none unless they say so."""
    outcomes, indices = scope.outcomes, scope.failed.index.to_numpy()
    of_firsts = pd.Series(scope.column("arm", scope.firsts), scope.firsts, dtype=object)
    of_failed = pd.Series(recorded_arms(outcomes, indices), indices, dtype=object).fillna(_NO_ARM)
    for enrolment in enrolments:
        experiment = enrolment.experiment
        if enrolment.drawn and experiment.served:
            names = np.array([f"{experiment.name}: {arm.name}" for arm in experiment.arms], object)
            enrolled = enrolment.failed["arm"][enrolment.failed.index.isin(indices)]
            of_failed[enrolled.index] = names[enrolled]
            if "bucket" not in experiment.cohort:
                own = scope.firsts[covered(experiment, outcomes, scope.firsts)]
                of_firsts[own] = names[drawn_arms(experiment, outcomes, own)]
                of_firsts[enrolled.index] = names[enrolled]
    return of_firsts.to_numpy(), of_failed.to_numpy()


def _paths(scope: Scope) -> Array:
    """The first processor, and the one that a retry last moved the payment to."""
    failed, tries = scope.failed, scope.outcomes.tries
    retries = np.flatnonzero(tries["number"] > 0)
    tried = pd.Series(scope.column("processor", retries), scope.facts["payment"][retries])
    first = failed["processor path"].astype(object).set_axis(failed["payment"])
    tried = tried[tried.index.isin(first.index)].dropna().astype(object)
    origin = first[tried.index].to_numpy()
    moved = tried[(tried.to_numpy() != origin) & (origin != UNKNOWN)].groupby(level=0).last()
    paths: Array = (
        first + (" \N{RIGHTWARDS ARROW} " + moved).reindex(first.index, fill_value="")
    ).to_numpy()
    return paths
