"""What a change of policy would newly allow or block."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import Struct

from recoup.domain.log import Log
from recoup.domain.times import DAY
from recoup.numeric.arrays import Array
from recoup.pipelines.audit.listing import described, records
from recoup.policy_gate.history import NONE, FactKind, History
from recoup.policy_gate.log_history import history_of
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.replay import Breaches, breaches_at, merchant_attempts

EXAMPLES = 3


class RuleChange(Struct):
    rule_id: str
    binding: bool
    count: int
    examples: list[dict[str, Any]]


class Change(Struct):
    """An attempt that several rules decide is counted once, and under each of them."""

    count: int
    by_rule: list[RuleChange]


class Changes(Struct):
    newly_blocked: Change
    newly_allowed: Change


class Setting(Struct):
    key: str
    old: Any
    new: Any


class PolicyDiff(Struct):
    """`attempts` is about those that were made. A log cannot show the ones that were not, so
    `further_retries` asks about one more for each unpaid payment, a day after its last failure.
    """

    old_version: str
    new_version: str
    settings: list[Setting]
    attempts: Changes | None = None
    further_retries: Changes | None = None


def diff_policies(old: Policy, new: Policy, log: Log | None = None) -> PolicyDiff:
    """With no log, only the settings that differ."""
    diff = PolicyDiff(old.version, new.version, list(_settings("", old.document, new.document)))
    if log is not None:
        (made_old, next_old), (made_new, next_new) = _refusals(log, old), _refusals(log, new)
        diff.attempts = Changes(_only(made_new, made_old, log), _only(made_old, made_new, log))
        diff.further_retries = Changes(
            _only(next_new, next_old, log), _only(next_old, next_new, log)
        )
    return diff


def _settings(path: str, old: Any, new: Any) -> Iterator[Setting]:
    if path in ("segments", "routes"):
        old, new = ({table["name"]: table for table in tables or ()} for tables in (old, new))
    if isinstance(old, dict) or isinstance(new, dict):
        for name in dict.fromkeys([*(old or {}), *(new or {})]):
            inner = path if name in ("overrides", "buckets") else f"{path}.{name}".lstrip(".")
            yield from _settings(inner, (old or {}).get(name), (new or {}).get(name))
    elif old != new and path != "version":
        yield Setting(path, old, new)


def _refusals(log: Log, policy: Policy) -> tuple[Breaches, Breaches]:
    history = history_of(log, policy)
    made = breaches_at(history, policy, merchant_attempts(history))
    asked, indices = _with_questions(history)
    return made, breaches_at(asked, policy, indices)


def _with_questions(history: History) -> tuple[History, Array]:
    """A fact a day after each payment's closing failure, for the gate to be asked about."""
    facts = history.facts
    attempts = np.flatnonzero((facts["kind"] < FactKind.RESERVED) & (facts["payment"] != NONE))
    last = np.full(history.payments, NONE)
    last[facts["payment"][attempts]] = attempts
    questions = facts[last[last != NONE]]
    questions = questions[questions["kind"] == FactKind.FAILED]
    questions["at"] = questions["known_at"] + DAY
    questions = questions[np.argsort(questions["at"], kind="stable")]
    # Of this kind and with no card, it counts against nothing and changes no other answer.
    questions["kind"], questions["card"] = FactKind.RETRY_CANCELLED, NONE
    questions["manual"] = questions["details_changed"] = False
    before = np.searchsorted(facts["at"], questions["at"], "right")
    asked = replace(history, facts=np.insert(facts, before, questions))
    return asked, before + np.arange(len(before))


def _only(refused: Breaches, other: Breaches, log: Log) -> Change:
    """What one policy refuses and the other does not."""
    found = refused.found[~np.isin(refused.found["row"], other.found["row"])]
    by_rule = [
        RuleChange(
            rule.rule_id, rule.binding, len(rows), records(described(log.attempts, rows[:EXAMPLES]))
        )
        for number, rule in enumerate(refused.rules)
        if len(rows := found["row"][found["rule"] == number])
    ]
    by_rule.sort(key=lambda change: (-change.count, change.rule_id))
    return Change(len(np.unique(found["row"])), by_rule)
