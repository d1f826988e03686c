"""The model's timing beside its peers', on simulated worlds and on logs of several sizes.

    python -m benchmarks.timing --worlds default irregular --seeds 11 12

Every timing collects the same failed payments, those of the month after the log. Figures are net
value (recovered, less retry costs) in points of failed value, over the best static schedule.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

from benchmarks.timing_peers import Recipe, best_static
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import FactKind, History
from recoup.policy_gate.log_history import history_of
from recoup.policy_gate.policy_file import parse_policy
from recoup.scheduling.deployment import Deployment
from recoup.simulation.backtest import Backtest, BacktestResult
from recoup.simulation.merchant import Merchant
from recoup.simulation.simulate import simulate
from recoup.simulation.worlds import WORLDS
from recoup.training.fitting import FitOptions, fit_model

BUDGETS = {"4/28": (4, 28), "8/14": (8, 14)}
LOGS = {"explored": 1.0, "fixed": 0.0}


def some_customers(history: History, failed_payments: int, seed: int) -> Array:
    """Marks customers who between them have about that many failed payments; 0 marks all."""
    facts = history.facts
    failed = len(np.unique(facts["payment"][facts["kind"] == FactKind.FAILED]))
    draws = np.random.default_rng(seed).random(facts["customer"].max() + 1)
    return draws < (failed_payments or failed) / failed


def contest(
    world: str, budget: str, log: str, seed: int, args: argparse.Namespace
) -> Iterator[tuple[str, BacktestResult]]:
    retries, days = BUDGETS[budget]
    effective = f"schedule.max_retries = {retries}\nschedule.window_days = {days}"
    policy = parse_policy(f'version = "benchmark"\nexploration.share = 0\n{effective}')
    merchant = Merchant(retries, days, explored=LOGS[log])
    simulation = simulate(args.customers, seed=seed, world=world, merchant=merchant)
    backtest, history = Backtest(simulation, policy), history_of(simulation.log, policy)
    # The schedule is tuned on an earlier month, so that it cannot fit the scored payments' luck.
    yield (
        "static",
        backtest.play(best_static(Backtest(simulation.before(10), policy), retries, days)),
    )
    yield "fixed", backtest.play(Merchant(retries, days))
    yield "rules", backtest.play(Deployment())
    if not args.no_recipe:
        recipe = Recipe(history, policy, some_customers(history, 0, seed))
        for name, recipe.paced in (("recipe", False), ("paced recipe", True)):
            yield name, backtest.play(Deployment(recipe))
    for size in args.sizes:
        options = FitOptions(customers=some_customers(history, size, seed))
        yield (
            f"model, {size or 'all'}",
            backtest.play(Deployment(fit_model(history, policy, options).model)),
        )


def row(results: dict[str, list[BacktestResult]]) -> dict[str, str]:
    """The last model's recovery and retries follow the lifts."""
    static, model = results["static"], list(results.values())[-1]
    lifts = {
        name: np.array([one.lift_over(base) for one, base in zip(played, static, strict=True)])
        for name, played in results.items()
    }
    cells = {name: f"{lift[:, 0].mean():+.1f}" for name, lift in lifts.items() if name != "static"}
    errors = list(lifts.values())[-1][:, 1]
    cells["95%"] = f"±{1.96 * np.sqrt((errors**2).sum()) / len(errors):.1f}"
    recovered, retries = (
        [np.concatenate([getattr(one, name) for one in side]).mean() for side in (static, model)]
        for name in ("recovered", "retries")
    )
    cells["recovered %"] = f"{100 * recovered[0]:.1f} → {100 * recovered[1]:.1f}"
    cells["retries a recovery"] = " → ".join(f"{n:.1f}" for n in np.divide(retries, recovered))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--budgets", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[11])
    parser.add_argument("--customers", type=int, default=60_000)
    parser.add_argument("--no-recipe", action="store_true", help="skip the slowest peer")
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[1000, 10_000, 0], help="failed payments; 0 is all"
    )
    args = parser.parse_args()
    for number, (world, budget, log) in enumerate(product(args.worlds, args.budgets, args.logs)):
        results = defaultdict(list)
        for seed in args.seeds:
            for name, played in contest(world, budget, log, seed, args):
                results[name].append(played)
        cells = {"world": world, "retries/days": budget, "log": log} | row(results)
        if not number:
            print(f"| {' | '.join(cells)} |\n{'|---' * len(cells)}|")
        print(f"| {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
