"""Decline codes that no vocabulary lists, and codes that were read both ways."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from msgspec import Struct

from recoup.domain.records import DECLINE_CODES
from recoup.domain.times import DAY, FOREVER, NEVER, to_datetime
from recoup.policy_gate.declines import DeclineClassification
from recoup.policy_gate.history import FactKind
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.segments import PaymentProfile
from recoup.policy_gate.vocabulary import SOFT, Bucket, plain_code
from recoup.reporting.scope import Scope

NEW_DAYS = 30
MOST_CODES = 200


class UnknownCode(Struct, frozen=True, kw_only=True):
    """`source` is the processor or network whose code it is. It is `new` if first seen lately."""

    field: str
    source: str | None
    code: str
    attempts: int
    retryable: int
    first_seen: datetime
    new: bool


class MixedSignal(Struct, frozen=True, kw_only=True):
    """One code on both paths. `blocked_by` counts what decided each blocked attempt."""

    field: str
    source: str | None
    code: str
    retryable: int
    blocked: int
    blocked_by: dict[str, int]


class Signals(Struct, frozen=True, kw_only=True):
    """Each list stops at MOST_CODES. `without_codes` counts declines that came with none."""

    unknown_codes: list[UnknownCode]
    unknown_count: int
    mixed: list[MixedSignal]
    mixed_count: int
    without_codes: int


class _Declines(NamedTuple):
    """Those with the same codes and reading. `first_at` looks back before the period too."""

    profile: PaymentProfile
    codes: tuple[str | None, ...]
    classification: DeclineClassification
    first_at: int
    last_at: int
    attempts: int


@dataclass
class _Tally:
    unknown: bool = False
    first_at: int = FOREVER
    retryable: int = 0
    blocked_by: Counter[str] = field(default_factory=Counter)


def signals(scope: Scope) -> Signals:
    tallies: dict[tuple[str, str | None, str], _Tally] = defaultdict(_Tally)
    without_codes = 0
    for group in _distinct_declines(scope):
        without_codes += group.attempts * (not any(group.codes))
        for name, code in zip(DECLINE_CODES, group.codes, strict=True):
            if code:
                tally = tallies[name, _source(name, group.profile), code]
                _count(tally, name, group, scope.outcomes.policy)
    end = min(scope.until, scope.outcomes.now)
    new_from = end - NEW_DAYS * DAY if scope.since == NEVER else scope.since
    unknown, mixed = [], []
    for (name, source, code), tally in tallies.items():
        about: dict[str, Any] = {"field": name, "source": source, "code": code}
        about["retryable"], blocked = tally.retryable, tally.blocked_by.total()
        if tally.unknown and (attempts := tally.retryable + blocked):
            seen, new = to_datetime(tally.first_at), tally.first_at >= new_from
            unknown.append(UnknownCode(**about, attempts=attempts, first_seen=seen, new=new))
        if tally.retryable and blocked:
            causes = dict((+tally.blocked_by).most_common(5))
            mixed.append(MixedSignal(**about, blocked=blocked, blocked_by=causes))
    unknown.sort(key=lambda one: (not one.new, -one.attempts, one.code))
    mixed.sort(key=lambda one: (-min(one.retryable, one.blocked), one.code))
    return Signals(
        unknown_codes=unknown[:MOST_CODES],
        unknown_count=len(unknown),
        mixed=mixed[:MOST_CODES],
        mixed_count=len(mixed),
        without_codes=without_codes,
    )


def _distinct_declines(scope: Scope) -> Iterator[_Declines]:
    history = scope.outcomes.history
    indices = np.flatnonzero(scope.facts["kind"] == FactKind.FAILED)
    keys = {
        name: scope.column(name, indices)
        for name in (*DECLINE_CODES, "processor", "network", "method")
    }
    frame = pd.DataFrame({name: column.codes for name, column in keys.items()})
    frame = frame.assign(
        **{name: scope.facts[name][indices] for name in ("classification", "profile", "at")}
    )
    frame["inside"] = scope.includes(frame["at"].to_numpy())
    groups = frame.groupby([*keys, "classification"], sort=False).agg(
        profile=("profile", "first"), first=("at", "min"), last=("at", "max"), n=("inside", "sum")
    )
    # A missing value's code, -1, finds the None.
    words = [[*keys[name].categories, None] for name in DECLINE_CODES]
    for key, profile, first, last, attempts in groups.itertuples():
        codes = tuple(own[number] for own, number in zip(words, key, strict=False))
        classification = history.classifications[key[-1]]
        yield _Declines(history.profiles[profile], codes, classification, first, last, attempts)


def _count(tally: _Tally, name: str, group: _Declines, policy: Policy) -> None:
    tally.first_at = min(tally.first_at, group.first_at)
    tally.unknown |= _is_unknown(name, group, policy)
    if group.classification.bucket in SOFT:
        tally.retryable += group.attempts
        return
    decider = group.classification.read_from
    cause = f"{decider} {group.codes[DECLINE_CODES.index(decider)]}" if decider else "no known code"
    tally.blocked_by[f"{cause} ({group.classification.bucket})"] += group.attempts


def _source(name: str, profile: PaymentProfile) -> str | None:
    if name == "decline_code":
        return profile.processor
    return profile.network if profile.method == "card" else profile.method


def _is_unknown(name: str, group: _Declines, policy: Policy) -> bool:
    """Whether the gate makes nothing of this code alone, or has only a default for it."""
    profile, code = group.profile, group.codes[DECLINE_CODES.index(name)]
    if name == "response_code":
        is_card = profile.method == "card"
        tables = [policy.base, *(policy.settings((k,)) for k in range(len(policy.segments)))]
        owners = (profile.network or "", "any_card") if is_card else (profile.method,)
        lists = [table.codes[owner] for table in tables for owner in owners if owner in table.codes]
        return bool(lists) and not any(one.bucket(plain_code(code)) for one in lists)
    alone = tuple(code if other == name else None for other in DECLINE_CODES)
    # Advice that adds nothing to a bank debit's reading is still advice that is known.
    asked = profile._replace(method="card", network="mastercard") if alone[2] else profile
    classification = policy.classification(asked, alone, policy.era(group.last_at))
    return classification.read_from is None and classification.bucket is Bucket.UNRECOGNISED
