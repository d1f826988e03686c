"""An audit: what broke a network's or rail's rule, apart from what differs from house policy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recoup.domain.log import Log
from recoup.numeric.arrays import Array
from recoup.pipelines.audit.listing import records, with_causes, write_for_spreadsheets
from recoup.policy_gate.log_history import history_of
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_file import load_policy
from recoup.policy_gate.reasons import REASON_TEXT, Reason
from recoup.policy_gate.replay import Breaches, breaches_at, merchant_attempts


@dataclass(frozen=True)
class Audit:
    log: Log
    policy: Policy
    breaches: Breaches

    @property
    def violations(self) -> int:
        """How many attempts broke a network's or rail's rule."""
        return len(_once_each(self._binding))

    def summary(self, most: int | None = None) -> dict[str, Any]:
        """As `recoup audit --json` prints it. Each list of attempts stops at the first `most`."""
        broke, after_paid = _once_each(self._binding), self.breaches.of(self._is(Reason.PAID))
        strayed = np.setdiff1d(self.breaches.found["row"], broke["row"])
        return {
            "attempts": len(self.log.attempts),
            "policy_version": self.policy.version,
            "violations": len(broke),
            "violations_by_rule": self._by_rule(binding=True),
            "likely_fees_usd": _fees(broke),
            "charges_after_paid": self._charges(after_paid, most),
            "house_differences": len(strayed),
            "house_differences_by_rule": self._by_rule(binding=False),
            "violating_attempts": self._attempts(self._binding, most),
        }

    def table(self) -> pd.DataFrame:
        """A row for each attempt and rule that it broke. An attempt's fee stands once."""
        found, rules = self.breaches.found, self.breaches.rules
        binding = np.array([rule.binding for rule in rules], bool)[found["rule"]]
        charged = np.zeros(len(found), bool)
        charged[np.flatnonzero(binding)[_firsts(found[binding])]] = True
        return with_causes(self.log.attempts, found).assign(
            rule_id=self._rule_ids(found),
            binding=binding,
            explanation=[REASON_TEXT[rules[rule].reason][0] for rule in found["rule"].tolist()],
            fee_usd_low=found["low"] * charged,
            fee_usd_high=found["high"] * charged,
        )

    def write_csv(self, path: str | Path) -> None:
        write_for_spreadsheets(self.table(), Path(path))

    @property
    def _binding(self) -> Array:
        return self.breaches.of([rule.binding for rule in self.breaches.rules])

    def _is(self, reason: Reason) -> list[bool]:
        return [rule.reason is reason for rule in self.breaches.rules]

    def _rule_ids(self, found: Array) -> list[str]:
        return [self.breaches.rules[rule].rule_id for rule in found["rule"].tolist()]

    def _by_rule(self, binding: bool) -> list[dict[str, Any]]:
        found, rules = self.breaches.found, self.breaches.rules
        counts = np.bincount(found["rule"], minlength=len(rules)).tolist()
        rows = [
            {"rule_id": rule.rule_id, "attempts": count, "explanation": REASON_TEXT[rule.reason][0]}
            for rule, count in zip(rules, counts, strict=True)
            if rule.binding == binding
        ]
        return sorted(rows, key=lambda row: (-row["attempts"], row["rule_id"]))

    def _charges(self, found: Array, most: int | None) -> dict[str, Any]:
        charges = self.log.attempts[["status", "currency", "amount_minor"]].take(found["row"])
        twice = (charges["status"] == "succeeded").to_numpy()
        sums = charges[twice].groupby("currency", observed=True)["amount_minor"].sum()
        return {
            "count": len(found),
            "succeeded": int(twice.sum()),
            "collected_minor": {str(name): int(amount) for name, amount in sorted(sums.items())},
            # Those that took money come first.
            "attempts": self._attempts(np.concatenate([found[twice], found[~twice]]), most),
        }

    def _attempts(self, found: Array, most: int | None) -> list[dict[str, Any]]:
        firsts = _firsts(found)
        listed = records(with_causes(self.log.attempts, found[firsts[:most]]))
        bounds = [*firsts.tolist(), len(found)][: len(listed) + 1]
        rule_ids = self._rule_ids(found[: bounds[-1]])
        for attempt, start, end in zip(listed, bounds, bounds[1:], strict=False):
            attempt["rule_ids"] = rule_ids[start:end]
        return listed


def audit(log: Log, policy: Policy | None = None) -> Audit:
    """Ask the gate about each of the merchant's attempts, with what was known just before it."""
    policy = load_policy(policy)
    history = history_of(log, policy)
    return Audit(log, policy, breaches_at(history, policy, merchant_attempts(history)))


def _firsts(found: Array) -> Array:
    """Where each attempt's breaches start."""
    return np.flatnonzero(np.diff(found["row"], prepend=-1))


def _once_each(found: Array) -> Array:
    once: Array = found[_firsts(found)]
    return once


def _fees(found: Array) -> dict[str, float]:
    return {end: round(float(found[end].sum()), 2) for end in ("low", "high")}
