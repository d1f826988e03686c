"""The payments and attempts that a report is about."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recoup.domain.times import FOREVER, NEVER
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.features.cohorts import cohorts_of
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE, FactKind

# Rows in a table of cohorts or codes. The rest are added up, or counted.
MOST_ROWS = 20


@dataclass(frozen=True)
class Scope:
    """Payments go by their first attempt, which lies from `since` to just before `until`."""

    outcomes: Outcomes
    since: int = NEVER
    until: int = FOREVER

    def includes(self, at: Array) -> Array:
        return (self.since <= at) & (at < self.until)

    @property
    def facts(self) -> Array:
        return self.outcomes.history.facts

    @cached_property
    def firsts(self) -> Array:
        firsts = self.outcomes.firsts
        return firsts[self.includes(self.facts["at"][firsts])]

    @cached_property
    def only_failures(self) -> bool:
        """Billing may report only the payments that fail, and then no failure rate is known."""
        return not (self.facts["kind"][self.outcomes.firsts] == FactKind.SUCCEEDED).any()

    @cached_property
    def attempts(self) -> Array:
        """The places of the merchant's attempts that were made in the period."""
        made = self.outcomes.tries["number"] != NONE
        return np.flatnonzero(made & self.includes(self.facts["at"]))

    @cached_property
    def failed(self) -> pd.DataFrame:
        """With their cohorts. One that has not `ended` may yet be paid, so no rate counts it."""
        failed = self.outcomes.failed
        failed = failed[self.includes(failed["at"].to_numpy())]
        cohorts = cohorts_of(self.outcomes.history, failed.index.to_numpy()).set_index(failed.index)
        ended = failed["at"] + self.outcomes.waits(failed) <= self.outcomes.now
        return pd.concat([failed, cohorts], axis=1).assign(ended=ended)

    @cached_property
    def ended(self) -> pd.DataFrame:
        return self.failed[self.failed["ended"]]

    def column(self, name: str, indices: Array) -> pd.Categorical:
        """One of the log's categorical columns, for the attempts at these places."""
        values = self.outcomes.log.attempts[name].array
        return pd.Categorical(values.take(self.facts["source"][indices]))


def rate(part: float, whole: float, indices: int = 4) -> float | None:
    return round(float(part / whole), indices) if whole else None


def cents(dollars: float) -> float:
    return round(float(dollars), 2)


def median(values: Array, unit: int, quantile: float = 0.5) -> float | None:
    return round(float(np.quantile(values, quantile) / unit), 2) if len(values) else None
