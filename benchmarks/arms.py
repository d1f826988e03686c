"""How often a randomised experiment's interval covers the true lift, and finds a lift of 3 points.

    python -m benchmarks.arms --seeds 200

Each world's customers are simulated twice, under a bunched schedule and a spread one. The treatment
gives the spread one to just enough customers for a true lift of 3 points. Each seed samples 20,000
failed payments' customers, splits them by Recoup's draw, and hands their log to the report's code.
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
from recoup.evaluation.experiments.lifecycle import Design, entry
from recoup.evaluation.experiments.measure import measure
from recoup.evaluation.experiments.results import Result
from recoup.evaluation.experiments.sequential import WEEK
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.numeric.arrays import Array
from recoup.policy_gate.policy_file import load_policy
from recoup.scheduling.arms import Arm, AuditStamp, Experiment
from recoup.simulation.dunning import What
from recoup.simulation.merchant import Merchant
from recoup.simulation.records import attempt_frame, attempt_table, events_of
from recoup.simulation.simulate import Simulation, simulate
from recoup.simulation.truth import Cause, Truth

WORLDS = ("default", "latam", "asia", "own-day", "irregular")
BUNCHED, SPREAD = Merchant(4, 14, days=(1, 2, 3, 4)), Merchant(4, 14)
# Two billing cycles, so that some customers fail twice. The last windows end in the third month.
WEEKS, MONTHS, LAST_LOOK = 8, 3, 11
CUSTOMERS_A_FAILURE = 8
POLICY = load_policy()


class Side(NamedTuple):
    """The entries of the payments that failed under one schedule, and each customer's sums."""

    entries: Array
    payments: Array
    value: Array
    net: Array


class Trial(NamedTuple):
    """`result` is that of the last look."""

    truth: float
    result: Result

    @property
    def covers(self) -> bool:
        lift = self.result.contrasts[0].lift
        return lift is not None and lift.net.low <= self.truth <= lift.net.high

    @property
    def found(self) -> bool:
        return self.result.contrasts[0].verdict == "better"


@dataclass(frozen=True)
class Pool:
    """Customers whose outcome is known under both schedules."""

    truth: Truth
    control: Side
    spread: Side

    @classmethod
    def simulate(cls, world: str, payments: int) -> "Pool":
        runs = [
            simulate(payments * CUSTOMERS_A_FAILURE, months=MONTHS, world=world, merchant=merchant)
            for merchant in (BUNCHED, SPREAD)
        ]
        return cls(runs[0].truth, *map(_side, runs))

    def dose(self, lift: float) -> tuple[int, float]:
        """How many customers must get the spread schedule for this lift, and the lift they give."""
        old, new = self.control, self.spread
        net = old.net.sum() + np.cumsum(np.append(0, new.net - old.net))
        value = old.value.sum() + np.cumsum(np.append(0, new.value - old.value))
        lifts = 100 * (net / value - net[0] / value[0])
        count = int(np.argmin(np.abs(lifts - lift)))
        return count, float(lifts[count])

    def log(self, experiment: Experiment, payments: int, dose: int, seed: int) -> Log:
        """Customers do not affect each other, so each one's entries can be had from either side."""
        order = np.random.default_rng(seed).permutation(len(self.control.payments))
        order = order[(self.control.payments + self.spread.payments)[order] > 0]
        chosen = order[np.cumsum(self.control.payments[order]) <= payments]
        arm = np.full(len(self.control.payments), -1)
        arm[chosen] = [experiment.arm_index(f"cus_{customer}") for customer in chosen.tolist()]
        side = np.where(np.arange(len(arm)) < dose, arm, np.minimum(arm, 0))
        sides = (self.control.entries, self.spread.entries)
        entries = np.concatenate([own[side[own["customer"]] == k] for k, own in enumerate(sides)])
        attempts = attempt_frame(attempt_table(self.truth, entries))
        served = arm[entries["customer"][entries["what"] <= What.OWN_PAYMENT]]
        attempts["arm"] = pd.Categorical.from_codes(served, [a.name for a in experiment.arms])
        return Log(attempts, events_of(entries))

    def looks(self, payments: int, dose: int, seed: int, weeks: range) -> Iterator[Result]:
        start = self.truth.month_start(0)
        arms = [Arm("control", "fixed", 0.5), Arm("treatment", "rules", 0.5)]
        started = AuditStamp("benchmark", to_datetime(start))
        experiment = entry(f"seed-{seed}", arms, {}, POLICY, started, Design(weeks=WEEKS))
        outcomes = Outcomes.of(self.log(experiment, payments, dose, seed), POLICY)
        enrolment = enrol(experiment, outcomes, None)
        for week in weeks:
            yield measure(enrolment, replace(outcomes, now=start + week * WEEK))

    def trial(self, payments: int, lift: float, seed: int) -> Trial:
        dose, truth = self.dose(lift)
        return Trial(truth, *self.looks(payments, dose, seed, range(LAST_LOOK, LAST_LOOK + 1)))

    def false_alarm(self, payments: int, seed: int) -> bool:
        """Whether any weekly look excludes zero, when both arms have the same schedule."""
        results = self.looks(payments, 0, seed, range(3, LAST_LOOK + 1))
        lifts = (result.contrasts[0].lift for result in results)
        return any(lift and not lift.net.low <= 0 <= lift.net.high for lift in lifts)


def _side(run: Simulation) -> Side:
    """The truth is added up here from the simulator's entries, with none of the report's code."""
    entries, prices = run.entries, run.truth.people.price_usd.astype(float)
    opened = (entries["what"] == What.CHARGE) & (entries["step"] == 1)
    opened &= entries["at"] < run.truth.month_start(0) + WEEKS * WEEK
    failures = entries[opened & (entries["cause"] != Cause.APPROVED)]
    entries = entries[np.isin(entries["number"], failures["number"])]
    what = entries["what"]

    def count(chosen: Array) -> Array:
        return np.bincount(chosen["customer"], minlength=len(prices))

    paid = count(entries[(what <= What.OWN_PAYMENT) & (entries["cause"] == Cause.APPROVED)])
    kept = paid - count(entries[what == What.DISPUTE])
    retries = count(entries[what == What.CHARGE]) - count(failures)
    net = kept * prices - retries * POLICY.base.schedule.retry_cost
    return Side(entries, count(failures), count(failures) * prices, net)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--payments", type=int, default=20_000)
    parser.add_argument("--lift", type=float, default=3.0)
    options = parser.parse_args()
    print("world       seeds  payments  true lift  half width  covered  found  false alarms")
    every: list[tuple[Trial, bool]] = []
    for number, world in enumerate(WORLDS):
        pool = Pool.simulate(world, 3 * options.payments)
        own = [
            (
                pool.trial(options.payments, options.lift, seed),
                pool.false_alarm(options.payments, options.seeds + seed),
            )
            for seed in range(number, options.seeds, len(WORLDS))
        ]
        _print(world, own)
        every += own
    _print("all", every)


def _print(name: str, runs: list[tuple[Trial, bool]]) -> None:
    rows = [
        (t.result.counted, t.truth, lift.net.high - lift.net.value, t.covers, t.found, alarm)
        for t, alarm in runs
        if (lift := t.result.contrasts[0].lift)
    ]
    payments, truth, reach, covered, found, alarms = np.mean(rows, axis=0)
    print(
        f"{name:10}{len(rows):7}{payments:10,.0f}{truth:11.2f}{reach:12.2f}{covered:9.1%}"
        f"{found:7.1%}{alarms:14.1%}",
        flush=True,
    )


if __name__ == "__main__":
    main()
