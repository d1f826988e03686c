"""Compares the timing model with other retry strategies, on simulated logs of several sizes.

    python -m benchmarks.timing --worlds default irregular --seeds 11 12

Every strategy retries the same failed payments, from the month after the log. Each figure is the
lift in net value over the best static schedule, in percentage points of failed value.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from benchmarks.timing_peers import GreedyClassifier, best_static
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import FactKind, History
from recoup.policy_gate.log_history import history_of
from recoup.policy_gate.policy_file import parse_policy
from recoup.scheduling.deployment import Deployment
from recoup.simulation.backtest import Backtest, BacktestResult
from recoup.simulation.merchant import Merchant
from recoup.simulation.simulate import simulate
from recoup.simulation.worlds import WORLD_NAMES, WORLDS
from recoup.training.baseline import infer_baseline
from recoup.training.fitting import FitOptions, fit_model

BUDGETS = {"4/28": (4, 28), "8/14": (8, 14)}
LOGS = {"explored": 1.0, "fixed": 0.0}
ABLATION_HELP = "also fit the trees alone and the pay cycles alone"


def model_variants(ablation: bool) -> dict[str, dict[str, Any]]:
    """Return the `FitOptions` fields of each model to fit, by name. The full model is last."""
    if not ablation:
        return {"model": {}}
    names = {"trees": "trees", "pay cycles": "pay_cycles", "model": "both"}
    return {name: {"components": components} for name, components in names.items()}


def print_row(cells: dict[str, str], header: bool) -> None:
    """Print a row of a Markdown table."""
    if header:
        print(f"| {' | '.join(cells)} |\n{'|---' * len(cells)}|")
    print(f"| {' | '.join(cells.values())} |", flush=True)


def sample_customers(history: History, failed_payments: int, seed: int) -> Array:
    """Return a mask of customers with about this many failed payments in all. 0 selects all."""
    facts = history.facts
    failed = len(np.unique(facts["payment"][facts["kind"] == FactKind.FAILED]))
    draws = np.random.default_rng(seed).random(facts["customer"].max() + 1)
    return draws < (failed_payments or failed) / failed


def run_strategies(
    world: str, budget: str, log: str, seed: int, args: argparse.Namespace
) -> Iterator[tuple[str, BacktestResult]]:
    retries, days = BUDGETS[budget]
    schedule = f"schedule.max_retries = {retries}\nschedule.window_days = {days}"
    policy = parse_policy(f'version = "benchmark"\nexploration.share = 0\n{schedule}')
    merchant = Merchant(retries, days, explored=LOGS[log])
    simulation = simulate(args.customers, seed=seed, world=world, merchant=merchant)
    backtest, history = Backtest(simulation, policy), history_of(simulation.log, policy)
    # The schedule is tuned on an earlier month, so that it cannot overfit the scored payments.
    tuned = best_static(Backtest(simulation.before(10), policy), retries, days)
    yield "static", backtest.run(tuned)
    yield "fixed", backtest.run(Merchant(retries, days))
    yield "rules", backtest.run(Deployment())
    if not args.no_classifier:
        classifier = GreedyClassifier(history, policy, sample_customers(history, 0, seed))
        yield "greedy", backtest.run(Deployment(classifier))
        classifier.paced = True
        yield "paced", backtest.run(Deployment(classifier))
    baseline = infer_baseline(simulation.log, history)
    for size, (name, fields) in product(args.sizes, model_variants(args.ablation).items()):
        options = FitOptions(customers=sample_customers(history, size, seed), **fields)
        yield (
            f"{name}, {size or 'all'}",
            backtest.run(Deployment(fit_model(history, policy, options).model, baseline=baseline)),
        )


def table_row(results: dict[str, list[BacktestResult]]) -> dict[str, str]:
    """Return each strategy's lift, and then the last model's interval, recovery and retries."""
    static, model = results["static"], list(results.values())[-1]
    lifts = {
        name: np.array([run.lift_over(base) for run, base in zip(runs, static, strict=True)])
        for name, runs in results.items()
    }
    cells = {name: f"{lift[:, 0].mean():+.1f}" for name, lift in lifts.items() if name != "static"}
    errors = list(lifts.values())[-1][:, 1]
    cells["95%"] = f"±{1.96 * np.sqrt((errors**2).sum()) / len(errors):.1f}"
    recovered, retries = (
        [np.concatenate([getattr(run, name) for run in side]).mean() for side in (static, model)]
        for name in ("recovered", "retries")
    )
    cells["recovered %"] = f"{100 * recovered[0]:.1f} → {100 * recovered[1]:.1f}"
    cells["retries per recovery"] = " → ".join(f"{n:.1f}" for n in np.divide(retries, recovered))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--worlds",
        nargs="+",
        choices=WORLD_NAMES,
        default=list(WORLDS),
        help="the scenarios to simulate",
    )
    parser.add_argument(
        "--budgets",
        nargs="+",
        choices=BUDGETS,
        default=list(BUDGETS),
        help="the retry budgets, as retries/days",
    )
    parser.add_argument(
        "--logs",
        nargs="+",
        choices=LOGS,
        default=list(LOGS),
        help="whether the training log has random retry times or one fixed schedule",
    )
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=[11], help="the random seeds to average over"
    )
    parser.add_argument("--customers", type=int, default=60_000, help="the number of customers")
    parser.add_argument(
        "--no-classifier", action="store_true", help="skip the greedy classifier, which is slowest"
    )
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=int,
        default=[1000, 10_000, 0],
        help="the numbers of failed payments to train on; 0 means the whole log",
    )
    parser.add_argument("--ablation", action="store_true", help=ABLATION_HELP)
    args = parser.parse_args()
    for number, (world, budget, log) in enumerate(product(args.worlds, args.budgets, args.logs)):
        results = defaultdict(list)
        for seed in args.seeds:
            for name, run in run_strategies(world, budget, log, seed, args):
                results[name].append(run)
        cells = {"world": world, "retries/days": budget, "log": log} | table_row(results)
        print_row(cells, header=not number)


if __name__ == "__main__":
    main()
