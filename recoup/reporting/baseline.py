"""Where things stand: which declines cost most, what each retry recovers, and when retries fall."""

import numpy as np
import pandas as pd
from msgspec import Struct

from recoup.domain.times import DAY
from recoup.evaluation.outcomes.tally import AttemptKind
from recoup.policy_gate.history import FactKind
from recoup.reporting.scope import MOST_ROWS, Scope, cents, median, rate

_SEGMENTS = ("decline bucket", "network", "processor path", "country")
_MOST_SEGMENTS = 8
# A segment's usual schedule has the retries that this share of its payments reached.
_USUAL = 0.05
# Retries that fewer than this share of payments reached are shown as one row.
_RARE = 0.005


class Decline(Struct, frozen=True, kw_only=True):
    """The codes of the first failure. `share` is of all failed value."""

    bucket: str
    processor: str | None
    decline_code: str | None
    response_code: str | None
    payments: int
    failed_usd: float
    share: float | None
    recovery_rate: float | None


class Retry(Struct, frozen=True, kw_only=True):
    """`approval` leaves out retries after a card update. `recovered_so_far` is of failed payments.

    The last row, if `and_later`, has every retry from its number on.
    """

    number: int
    and_later: bool
    retries: int
    median_days: float | None
    approval: float | None
    approved_on_same_details: int
    approved_after_card_update: int
    recovered_usd: float
    recovered_so_far: float | None


class RetryPattern(Struct, frozen=True, kw_only=True):
    """`median_days` are from the first failure to each timed retry."""

    segment: str
    name: str
    payments: int
    retried: float | None
    retries_a_payment: float | None
    median_days: list[float]
    recovery_rate: float | None


class Baseline(Struct, frozen=True):
    """Of failed payments whose window has ended."""

    declines: list[Decline]
    retries: list[Retry]
    schedules: list[RetryPattern]


def baseline(scope: Scope) -> Baseline:
    retries = _retries_made(scope)
    schedules = [one for segment in _SEGMENTS for one in _schedules(scope.ended, retries, segment)]
    return Baseline(_declines(scope), _by_number(retries, len(scope.ended)), schedules)


def _declines(scope: Scope) -> list[Decline]:
    ended, indices = scope.ended, scope.ended.index.to_numpy()
    names = ("processor", "decline_code", "response_code")
    codes = {name: scope.column(name, indices) for name in names}
    groups = ended.assign(**codes).groupby(["decline bucket", *codes], observed=True, dropna=False)
    sums = groups.agg(payments=("at", "size"), value=("value", "sum"), paid=("recovered", "sum"))
    largest = sums.sort_values(["value", "payments"], ascending=False, kind="stable")
    return [
        Decline(
            bucket=bucket,
            **{name: None if pd.isna(own) else own for name, own in zip(names, key, strict=True)},
            payments=int(payments),
            failed_usd=cents(value),
            share=rate(value, ended["value"].sum()),
            recovery_rate=rate(paid, payments),
        )
        for (bucket, *key), payments, value, paid in largest.head(MOST_ROWS).itertuples()
    ]


def _retries_made(scope: Scope) -> pd.DataFrame:
    """`owner` is the payment's position among the ended ones."""
    ended, tries = scope.ended, scope.outcomes.tries
    owners = np.full(scope.outcomes.history.payments, -1)
    owners[ended["payment"]] = np.arange(len(ended))
    indices = np.flatnonzero(tries["number"] > 0)
    indices = indices[owners[scope.facts["payment"][indices]] >= 0]
    facts = scope.facts.take(indices)
    owner, approved = owners[facts["payment"]], facts["kind"] == FactKind.SUCCEEDED
    # A second charge of a payment recovers nothing.
    earlier = pd.Series(facts["amount"] * approved).groupby(owner).cumsum() - facts["amount"]
    due = np.clip(ended["value_minor"].to_numpy()[owner] - earlier.to_numpy(), 0, None)
    taken = np.minimum(facts["amount"], due) * approved
    return pd.DataFrame(
        {
            "owner": owner,
            "number": tries["number"][indices],
            "way": tries["way"][indices],
            "wait": facts["at"] - ended["at"].to_numpy()[owner],
            "approved": approved,
            "completes": (taken > 0) & (taken == due),
            "usd": taken * scope.outcomes.dollars_a_unit[facts["profile"]],
        }
    )


def _by_number(retries: pd.DataFrame, failed: int) -> list[Retry]:
    rows, recovered = [], 0
    common = int(np.sum(np.bincount(retries["number"]) > _RARE * failed))
    last = min(common + 1, MOST_ROWS)
    for _, own in retries.groupby(retries["number"].clip(upper=last)):
        updated, approved = own["way"] == AttemptKind.CARD_UPDATE, own["approved"]
        recovered += int(own["completes"].sum())
        rows.append(
            Retry(
                number=int(own["number"].min()),
                and_later=bool(own["number"].max() > last),
                retries=len(own),
                median_days=median(own["wait"].to_numpy(), DAY),
                approval=rate(approved[~updated].sum(), (~updated).sum()),
                approved_on_same_details=int(approved[~updated].sum()),
                approved_after_card_update=int(approved[updated].sum()),
                recovered_usd=cents(own["usd"].sum()),
                recovered_so_far=rate(recovered, failed),
            )
        )
    return rows


def _schedules(ended: pd.DataFrame, retries: pd.DataFrame, segment: str) -> list[RetryPattern]:
    timed = retries[(retries["way"] == AttemptKind.TIMING) & (retries["number"] <= MOST_ROWS)]
    codes, sizes = ended[segment].cat.codes.to_numpy(), ended[segment].value_counts()
    rows = []
    for name in sizes[sizes > 0].head(_MOST_SEGMENTS).index:
        inside = codes == ended[segment].cat.categories.get_loc(name)
        own, theirs = ended[inside], timed[inside[timed["owner"]]]
        retried = theirs["owner"].nunique()
        waits = theirs.groupby("number")["wait"].agg(["median", "size"])
        usual = waits["median"][waits["size"] >= _USUAL * len(own)] / DAY
        rows.append(
            RetryPattern(
                segment=segment,
                name=str(name),
                payments=len(own),
                retried=rate(retried, len(own)),
                retries_a_payment=rate(own["retries"].sum(), len(own), 2),
                median_days=usual.round(2).tolist(),
                recovery_rate=rate(own["recovered"].sum(), len(own)),
            )
        )
    return rows
