"""How often a verdict from a log alone is wrong, and how often it finds a true difference.

    python -m benchmarks.comparison --seeds 1 2 3 --worlds default flat

A model is trained on nine months of a merchant's fixed schedule. The next three are logged in each
of three ways, and on each log four strategies are compared with the inferred baseline. The truth is
those three months' payments, simulated under each strategy.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.random_merchants import schedule_of
from benchmarks.timing import print_row
from recoup.evaluation.comparison.estimate import Candidate, EvaluationSet, estimate
from recoup.evaluation.comparison.results import Comparison
from recoup.policy_gate.log_history import history_of
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_file import parse_policy
from recoup.scheduling.baseline import Baseline, RetrySchedule
from recoup.scheduling.deployment import Deployment, Strategy
from recoup.simulation.backtest import Backtest
from recoup.simulation.merchant import Merchant
from recoup.simulation.simulate import Simulation, simulate
from recoup.simulation.truth import Cause
from recoup.simulation.worlds import RANDOM_WORLD, WORLDS, World
from recoup.training.baseline import infer_baseline
from recoup.training.fitting import FitOptions, fit_model

TRAINED_MONTHS, COMPARED_MONTHS = 9, 3
MODELS_OWN = "the model's own retries"
LOGS = ("one schedule", MODELS_OWN, "random times")
# A difference counts as worth finding from this many points.
TRUE_DIFFERENCE = 2.0


class Truth(NamedTuple):
    """A true difference in net value, and the standard error of simulating it."""

    value: float
    error: float


class Case(NamedTuple):
    """A log to compare on. `truths` has each challenger's true gain over `fixed`."""

    log: str
    data: EvaluationSet
    fixed: Candidate
    challengers: list[Candidate]
    truths: list[Truth]


class Trial(NamedTuple):
    """One comparison, and the true difference."""

    log: str
    comparison: Comparison
    truth: Truth

    @property
    def wrong(self) -> bool:
        """Whether there is a verdict, and the true difference is zero or has the other sign."""
        sign = {"better": 1, "worse": -1, "inconclusive": 0}[self.comparison.verdict]
        return sign != 0 and sign * self.truth.value <= 0

    @property
    def covers(self) -> bool:
        net = self.comparison.difference.net_value if self.comparison.difference else None
        return net is not None and net.low <= self.truth.value <= net.high

    def __str__(self) -> str:
        comparison = self.comparison
        net = comparison.difference and comparison.difference.net_value
        shown = f"{net.value:+5.1f} [{net.low:+5.1f}, {net.high:+5.1f}]" if net else "none"
        overlap = min(side.support or 0 for side in (comparison.a, comparison.b))
        return (
            f"{self.log:23} {comparison.b.name:5}: true {self.truth.value:+5.1f}"
            f" ± {2 * self.truth.error:.1f}, estimated {shown}, overlap {overlap:.0%},"
            f" {comparison.verdict}{' WRONG' * self.wrong}"
        )


def cases(world: str | World, merchant: Merchant, customers: int, seed: int) -> Iterator[Case]:
    """Yield a case for each of LOGS, which differ in how the compared months were retried."""
    months = TRAINED_MONTHS + COMPARED_MONTHS
    year = simulate(customers, months=months, seed=seed, world=world, merchant=merchant)
    policy, past = _policy(merchant, "model"), year.before(TRAINED_MONTHS)
    history = history_of(past.log, policy)
    model = fit_model(history, policy, FitOptions()).model
    baseline = infer_baseline(past.log, history)
    assert baseline
    strategies = {
        "fixed": Strategy("fixed", baseline=baseline),
        "model": Strategy("model", model, baseline=baseline),
        "rules": Strategy("rules"),
        **bad_strategies(baseline, merchant.window_days),
    }
    candidates = [Candidate(name, one._replace(explores=False)) for name, one in strategies.items()]
    truths = _truths(year, candidates)
    explorer = replace(merchant, explored=1.0 if seed % 2 else 0.3)
    retriers: list[Merchant | Deployment] = [
        merchant,
        Deployment(model, baseline=baseline),
        explorer,
    ]
    for name, retrier in zip(LOGS, retriers, strict=True):
        served = past
        for _ in range(COMPARED_MONTHS):
            served = served.after(Backtest(served, policy).run(retrier).entries)
        log, whole = served.log, history_of(served.log, policy)
        data = EvaluationSet.after(past.ends_at, log.attempts, log.events, whole, policy)
        yield Case(name, data, candidates[0], candidates[1:], truths)


def bad_strategies(baseline: Baseline, window_days: float) -> dict[str, Strategy]:
    """One gives up halfway through the baseline, and one leaves its retries to the last days."""
    days = baseline.schedule.days
    schedules = {
        "half": days[: len(days) // 2],
        "late": tuple(window_days - 1.5 * left for left in range(len(days), 0, -1)),
    }
    return {
        name: Strategy(
            "fixed",
            baseline=msgspec.structs.replace(baseline, schedule=RetrySchedule(own), segments=()),
        )
        for name, own in schedules.items()
    }


def trials(case: Case) -> Iterator[Trial]:
    for challenger, truth in zip(case.challengers, case.truths, strict=True):
        comparison = estimate(
            case.data, case.fixed, challenger, model_served=case.log == MODELS_OWN
        )
        yield Trial(case.log, comparison, truth)


def _policy(merchant: Merchant, timing: str, explores: bool = True) -> Policy:
    return parse_policy(
        f'version = "benchmark"\n{"" if explores else "exploration.share = 0"}\n[schedule]\n'
        f'timing = "{timing}"\nmax_retries = {len(merchant.retry_days)}\n'
        f"window_days = {merchant.window_days}"
    )


def _truths(year: Simulation, candidates: Sequence[Candidate]) -> list[Truth]:
    """Return the gain of each later candidate over the first, on soft-declined payments."""
    parts = []
    for month in range(TRAINED_MONTHS, TRAINED_MONTHS + COMPARED_MONTHS):
        backtests = {
            timing: Backtest(year.before(month), _policy(year.merchant, timing, explores=False))
            for timing in ("model", "rules", "fixed")
        }
        outcomes = [
            backtests[one.timing].expected(Deployment(one.model, baseline=one.baseline))
            for _, one in candidates
        ]
        soft = backtests["fixed"].failed["cause"] < Cause.EXPIRED
        parts.append(np.array([outcomes[0].value, *(one.net for one in outcomes)])[:, soft])
    value, control, *others = np.concatenate(parts, axis=1)
    gains = (100 * (net - control) / value.mean() for net in others)
    return [Truth(float(gain.mean()), float(gain.std() / np.sqrt(len(gain)))) for gain in gains]


def print_summary(results: Sequence[Trial]) -> None:
    groups = {log: [trial for trial in results if trial.log == log] for log in LOGS}
    for log, group in (groups | {"all": results}).items():
        given = [trial for trial in group if trial.comparison.difference]
        row = {
            "log": log,
            "comparisons": str(len(group)),
            "wrong verdicts": str(sum(trial.wrong for trial in group)),
            "intervals that cover": f"{sum(trial.covers for trial in given)} of {len(given)}",
        }
        for name, verdict, sign in (("lifts", "better", 1), ("losses", "worse", -1)):
            real = [trial for trial in group if sign * trial.truth.value >= TRUE_DIFFERENCE]
            found = sum(trial.comparison.verdict == verdict for trial in real)
            row[f"{name} found"] = f"{found} of {len(real)}"
        print_row(row, log == LOGS[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds",
        nargs="*",
        type=int,
        default=[101, 102, 103, 106, 108],
        help="a random merchant each",
    )
    parser.add_argument(
        "--worlds",
        nargs="*",
        choices=list(WORLDS),
        default=["flat", "default"],
        help="further merchants, by name",
    )
    parser.add_argument("--customers", type=int, default=10_000, help="customers of each merchant")
    args, results = parser.parse_args(), []
    drawn = [(seed, RANDOM_WORLD) for seed in args.seeds]
    for seed, world in (*drawn, *enumerate(args.worlds)):
        for case in cases(world, schedule_of(seed), args.customers, seed):
            for trial in trials(case):
                print(world, seed, trial, flush=True)
                results.append(trial)
    print("\nSimulated results\n")
    print_summary(results)


if __name__ == "__main__":
    main()
