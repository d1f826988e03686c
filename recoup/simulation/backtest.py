"""Plays a timing against the truth, on the payments that fail in the month after the log."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recoup.domain.log import attempts_of
from recoup.domain.records import Attempt, Event
from recoup.domain.times import FOREVER, to_micros
from recoup.numeric.arrays import Array
from recoup.policy_gate.gate import GateInput
from recoup.policy_gate.policy import Policy
from recoup.scheduling.context import DecisionContext
from recoup.scheduling.deployment import Deployment
from recoup.scheduling.scheduler import decide
from recoup.simulation.dunning import Journal, Timing, What, charge, collect
from recoup.simulation.merchant import Merchant
from recoup.simulation.records import attempt_frame, attempt_table, events_of
from recoup.simulation.simulate import Simulation
from recoup.simulation.truth import Cause, Truth

BATCH = 500


@dataclass(frozen=True)
class BacktestResult:
    """An item for each failed payment, in the same order for every timing. Values are dollars."""

    customer: Array
    value: Array
    recovered: Array
    retries: Array
    retry_cost: float
    entries: Array

    @property
    def net(self) -> Array:
        return self.value * self.recovered - self.retry_cost * self.retries  # type: ignore[no-any-return]

    @property
    def net_points(self) -> float:
        """Recovered value less the cost of retries, in points of failed value."""
        return float(100 * self.net.sum() / self.value.sum())

    def lift_over(self, other: "BacktestResult") -> tuple[float, float]:
        """In points, with its standard error. Each payment is paired with itself."""
        gain = 100 * (self.net - other.net) / self.value.mean()
        return float(gain.mean()), float(gain.std() / np.sqrt(len(gain)))


class Backtest:
    """The first `payments` failures after a simulation's log, to be played many times."""

    def __init__(self, simulation: Simulation, policy: Policy, payments: int | None = None) -> None:
        self._simulation, self._policy, self._truth = simulation, policy, simulation.truth
        bills, first = simulation.upcoming.copy(), Journal()
        self.failed = charge(self._truth, bills, bills["due_at"], first)[:payments]
        entries = first.entries()
        self._failures = entries[np.isin(entries["number"], self.failed["number"])]

    def play(self, timing: Deployment | Merchant) -> BacktestResult:
        """A lineup goes through the gate under the policy. A merchant is a static schedule."""
        journal, schedule = Journal([self._failures]), self._policy.base.schedule
        collect(
            self._truth, self.failed.copy(), self._timing(timing), schedule.window_days, journal
        )
        entries, who = journal.entries(), self.failed["customer"]
        what, index = entries["what"], np.searchsorted(self.failed["number"], entries["number"])
        paid = (what <= What.OWN_PAYMENT) & (entries["cause"] == Cause.APPROVED)
        recovered = np.bincount(index[paid], minlength=len(who)) > 0
        retries = np.bincount(index[what == What.CHARGE], minlength=len(who)) - 1
        value = self._truth.people.price_usd[who].astype(float)
        return BacktestResult(who, value, recovered, retries, schedule.retry_cost, entries)

    def _timing(self, timing: Deployment | Merchant) -> Timing:
        if isinstance(timing, Merchant):
            return lambda bills, _: timing.next_retry(self._truth, bills)
        return _Decider(self._truth, self._past.copy(), self._policy, timing)

    @cached_property
    def _past(self) -> "_Files":
        entries, files = self._simulation.entries, _Files()
        files.add(self._truth, entries[np.isin(entries["customer"], self.failed["customer"])])
        return files


class _Files:
    """Each customer's attempts and events."""

    def __init__(self) -> None:
        self.attempts: dict[int, list[Attempt]] = defaultdict(list)
        self.events: dict[int, list[Event]] = defaultdict(list)

    def add(self, truth: Truth, entries: Array) -> None:
        charged, who = entries["what"] <= What.OWN_PAYMENT, entries["customer"]
        attempts = attempts_of(attempt_frame(attempt_table(truth, entries)))
        for customer, attempt in zip(who[charged].tolist(), attempts, strict=True):
            self.attempts[customer].append(attempt)
        for customer, event in zip(who[~charged].tolist(), events_of(entries), strict=True):
            self.events[customer].append(event)

    def copy(self) -> "_Files":
        other = _Files()
        other.attempts.update({who: list(own) for who, own in self.attempts.items()})
        other.events.update({who: list(own) for who, own in self.events.items()})
        return other


@dataclass
class _Decider:
    truth: Truth
    files: _Files
    policy: Policy
    deployment: Deployment
    parts_read: int = 0

    def __call__(self, bills: Array, journal: Journal) -> Array:
        self.files.add(self.truth, np.concatenate(journal.parts[self.parts_read :]))
        self.parts_read = len(journal.parts)
        asks = [
            DecisionContext(
                GateInput(f"in_{n}", now, self.files.attempts[who], self.files.events[who]),
                f"dec_{n}",
            )
            for n, who, now in bills[["number", "customer", "known_at"]].tolist()
        ]
        times = [
            to_micros(decision.retry_at) if decision.retry_at else FOREVER
            for start in range(0, len(asks), BATCH)
            for decision in decide(asks[start : start + BATCH], self.policy, self.deployment)
        ]
        return np.array(times, np.int64)
