"""Measures the coverage, power and false positive rate of Recoup's randomised experiments.

Run it as `python -m benchmarks.arms --seeds 200`.

Each world's customers are simulated twice, under a bunched retry schedule and a spread one. The
treatment gives the spread schedule to just enough customers for a true lift of 3 points. Each seed
samples customers with 20,000 failed payments in all, assigns them to arms as Recoup does, and
analyses their log with the code of `recoup report`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recoup.domain.log import Log
from recoup.domain.times import to_datetime
from recoup.evaluation.experiments.enrolment import enrol
from recoup.evaluation.experiments.lifecycle import ExperimentDesign, new_experiment
from recoup.evaluation.experiments.measure import measure
from recoup.evaluation.experiments.results import Result
from recoup.evaluation.experiments.sequential import WEEK
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.numeric.arrays import Array
from recoup.policy_gate.policy_file import load_policy
from recoup.scheduling.arms import Arm, AuditStamp, Experiment
from recoup.simulation.dunning import EntryKind
from recoup.simulation.merchant import Merchant
from recoup.simulation.records import attempt_frame, attempt_table, events_of
from recoup.simulation.simulate import Simulation, simulate
from recoup.simulation.truth import Cause, GroundTruth

WORLDS = ("default", "latam", "asia", "own-day", "irregular")
BUNCHED, SPREAD = Merchant(4, 14, days=(1, 2, 3, 4)), Merchant(4, 14)
# Two billing cycles, so that some customers fail twice. The last windows end in the third month.
WEEKS, MONTHS, LAST_LOOK = 8, 3, 11
CUSTOMERS_PER_FAILURE = 8
POLICY = load_policy()


class ScheduleOutcomes(NamedTuple):
    """The simulator's entries for failed payments under one schedule, and totals by customer."""

    entries: Array
    payments: Array
    value: Array
    net: Array


class Trial(NamedTuple):
    """One simulated experiment: the true lift, and the result at its last look."""

    truth: float
    result: Result

    @property
    def covers(self) -> bool:
        lift = self.result.contrasts[0].lift
        return lift is not None and lift.net.low <= self.truth <= lift.net.high

    @property
    def detected(self) -> bool:
        return self.result.contrasts[0].verdict == "better"


@dataclass(frozen=True)
class Pool:
    """Customers whose outcome is known under both schedules."""

    truth: GroundTruth
    control: ScheduleOutcomes
    spread: ScheduleOutcomes

    @classmethod
    def simulate(cls, world: str, payments: int) -> "Pool":
        runs = [
            simulate(
                payments * CUSTOMERS_PER_FAILURE, months=MONTHS, world=world, merchant=merchant
            )
            for merchant in (BUNCHED, SPREAD)
        ]
        return cls(runs[0].truth, *map(_true_outcomes, runs))

    def customers_to_switch(self, lift: float) -> tuple[int, float]:
        """How many customers must get the spread schedule for this lift, and the lift they give."""
        old, new = self.control, self.spread
        net = old.net.sum() + np.cumsum(np.append(0, new.net - old.net))
        value = old.value.sum() + np.cumsum(np.append(0, new.value - old.value))
        lifts = 100 * (net / value - net[0] / value[0])
        count = int(np.argmin(np.abs(lifts - lift)))
        return count, float(lifts[count])

    def log(self, experiment: Experiment, payments: int, switched: int, seed: int) -> Log:
        """Build an experiment's log. Customers are independent, so the two runs can be mixed."""
        order = np.random.default_rng(seed).permutation(len(self.control.payments))
        order = order[(self.control.payments + self.spread.payments)[order] > 0]
        chosen = order[np.cumsum(self.control.payments[order]) <= payments]
        arm = np.full(len(self.control.payments), -1)
        arm[chosen] = [experiment.arm_index(f"cus_{customer}") for customer in chosen.tolist()]
        side = np.where(np.arange(len(arm)) < switched, arm, np.minimum(arm, 0))
        sides = (self.control.entries, self.spread.entries)
        entries = np.concatenate(
            [part[side[part["customer"]] == k] for k, part in enumerate(sides)]
        )
        attempts = attempt_frame(attempt_table(self.truth, entries))
        served = arm[entries["customer"][entries["kind"] <= EntryKind.CUSTOMER_PAYMENT]]
        attempts["arm"] = pd.Categorical.from_codes(served, [a.name for a in experiment.arms])
        return Log(attempts, events_of(entries))

    def looks(self, payments: int, switched: int, seed: int, weeks: range) -> Iterator[Result]:
        start = self.truth.month_start(0)
        arms = [Arm("control", "fixed", 0.5), Arm("treatment", "rules", 0.5)]
        started = AuditStamp("benchmark", to_datetime(start))
        experiment = new_experiment(
            f"seed-{seed}", arms, {}, POLICY, started, ExperimentDesign(weeks=WEEKS)
        )
        outcomes = Outcomes.of(self.log(experiment, payments, switched, seed), POLICY)
        enrolment = enrol(experiment, outcomes, None)
        for week in weeks:
            yield measure(enrolment, replace(outcomes, now=start + week * WEEK))

    def trial(self, payments: int, lift: float, seed: int) -> Trial:
        switched, truth = self.customers_to_switch(lift)
        return Trial(truth, *self.looks(payments, switched, seed, range(LAST_LOOK, LAST_LOOK + 1)))

    def false_positive(self, payments: int, seed: int) -> bool:
        """Whether any weekly look excludes zero, when both arms have the same schedule."""
        results = self.looks(payments, 0, seed, range(3, LAST_LOOK + 1))
        lifts = (result.contrasts[0].lift for result in results)
        return any(lift and not lift.net.low <= 0 <= lift.net.high for lift in lifts)


def _true_outcomes(run: Simulation) -> ScheduleOutcomes:
    """Total the true outcomes from the simulator's entries, without the report's code."""
    entries, prices = run.entries, run.truth.customers.price_usd.astype(float)
    opened = (entries["kind"] == EntryKind.CHARGE) & (entries["attempts"] == 1)
    opened &= entries["at"] < run.truth.month_start(0) + WEEKS * WEEK
    failures = entries[opened & (entries["cause"] != Cause.APPROVED)]
    entries = entries[np.isin(entries["number"], failures["number"])]
    what = entries["kind"]

    def count(chosen: Array) -> Array:
        return np.bincount(chosen["customer"], minlength=len(prices))

    paid = count(
        entries[(what <= EntryKind.CUSTOMER_PAYMENT) & (entries["cause"] == Cause.APPROVED)]
    )
    kept = paid - count(entries[what == EntryKind.DISPUTE])
    retries = count(entries[what == EntryKind.CHARGE]) - count(failures)
    net = kept * prices - retries * POLICY.base.schedule.retry_cost
    return ScheduleOutcomes(entries, count(failures), count(failures) * prices, net)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200, help="number of experiments")
    parser.add_argument("--payments", type=int, default=20_000, help="failed payments in each")
    parser.add_argument("--lift", type=float, default=3.0, help="true lift, in points")
    options = parser.parse_args()
    print("world       seeds  payments  true lift  half width  covered  power  false positives")
    all_runs: list[tuple[Trial, bool]] = []
    for number, world in enumerate(WORLDS):
        pool = Pool.simulate(world, 3 * options.payments)
        part = [
            (
                pool.trial(options.payments, options.lift, seed),
                pool.false_positive(options.payments, options.seeds + seed),
            )
            for seed in range(number, options.seeds, len(WORLDS))
        ]
        _print(world, part)
        all_runs += part
    _print("all", all_runs)


def _print(name: str, runs: list[tuple[Trial, bool]]) -> None:
    rows = [
        (t.result.counted, t.truth, lift.net.high - lift.net.value, t.covers, t.detected, alarm)
        for t, alarm in runs
        if (lift := t.result.contrasts[0].lift)
    ]
    payments, truth, half_width, covered, detected, alarms = np.mean(rows, axis=0)
    print(
        f"{name:10}{len(rows):7}{payments:10,.0f}{truth:11.2f}{half_width:12.2f}{covered:9.1%}"
        f"{detected:7.1%}{alarms:17.1%}",
        flush=True,
    )


if __name__ == "__main__":
    main()
