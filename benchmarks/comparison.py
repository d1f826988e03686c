"""How often a verdict from a log alone is wrong, and how often it finds a true lift.

    python -m benchmarks.comparison --rounds 1

Each trial simulates a year, trains on its first nine months and compares on the last three. The
truth is those same three months' payments, simulated again under each strategy.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from recoup.evaluation.comparison.estimate import Candidate, EvaluationSet, estimate
from recoup.evaluation.comparison.results import Comparison
from recoup.policy_gate.log_history import history_of
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_file import parse_policy
from recoup.scheduling.deployment import Deployment, Strategy
from recoup.simulation.backtest import Backtest
from recoup.simulation.merchant import Merchant
from recoup.simulation.simulate import Simulation, simulate
from recoup.simulation.truth import Cause
from recoup.simulation.worlds import WORLDS
from recoup.training.fitting import FitOptions, fit_model

COMPARED_MONTHS = (9, 10, 11)
BUDGETS = ((4, 28), (8, 14))
EXPLORED = (1.0, 0.3, 0.0)
# A lift counts as worth finding from this many points.
TRUE_LIFT = 2.0


class Trial(NamedTuple):
    """One comparison, and the true difference in net value with its standard error."""

    world: str
    explored: float
    comparison: Comparison
    truth: float
    truth_error: float

    @property
    def wrong(self) -> bool:
        """Whether there is a verdict, and the true difference is zero or has the other sign."""
        sign = {"better": 1, "worse": -1, "inconclusive": 0}[self.comparison.verdict]
        return sign != 0 and sign * self.truth <= 0

    @property
    def covers(self) -> bool:
        net = self.comparison.difference and self.comparison.difference.net_value
        return net is not None and net.low <= self.truth <= net.high


def trials(
    world: str, budget: tuple[int, int], explored: float, customers: int, seed: int
) -> Iterator[Trial]:
    """Compare a model, and then the rules, with the fixed schedule."""
    merchant = Merchant(*budget, explored=explored)
    year = simulate(customers, seed=seed, world=world, merchant=merchant)
    policy, log = _policy(budget, "model"), year.log
    history = history_of(log, policy)
    fitted = fit_model(
        history, policy, FitOptions(until=year.truth.month_start(COMPARED_MONTHS[0]))
    )
    data = EvaluationSet.after(fitted.trained_until, log.attempts, log.events, history, policy)
    value, control = _backtest(year, _policy(budget, "fixed"), Deployment())
    for name, model in (("model", fitted.model), ("rules", None)):
        comparison = estimate(
            data,
            Candidate("fixed", Strategy("fixed", explores=False)),
            Candidate(name, Strategy("model", model, explores=False)),
        )
        gain = 100 * (_backtest(year, policy, Deployment(model))[1] - control) / value.mean()
        yield Trial(
            world, explored, comparison, float(gain.mean()), gain.std() / np.sqrt(len(gain))
        )


def _policy(budget: tuple[int, int], timing: str) -> Policy:
    return parse_policy(
        f'version = "benchmark"\nexploration.share = 0\n[schedule]\ntiming = "{timing}"\n'
        f"max_retries = {budget[0]}\nwindow_days = {budget[1]}"
    )


def _backtest(
    year: Simulation, policy: Policy, deployment: Deployment
) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the true net value of each soft-declined payment."""
    parts = []
    for month in COMPARED_MONTHS:
        backtest = Backtest(year.before(month), policy)
        outcome = backtest.run(deployment)
        parts.append(
            np.array([outcome.value, outcome.net])[:, backtest.failed["cause"] < Cause.EXPIRED]
        )
    value, net = np.concatenate(parts, axis=1)
    return value, net


def summary(results: list[Trial]) -> Iterator[str]:
    yield "| explored | comparisons | wrong verdicts | true lifts found | interval covers |"
    yield "|---|---|---|---|---|"
    groups = {f"{share:.0%}": [t for t in results if t.explored == share] for share in EXPLORED}
    for name, group in (
        groups | {"all": results, "flat world": [t for t in results if t.world == "flat"]}
    ).items():
        lifts = [t for t in group if t.truth >= TRUE_LIFT]
        yield (
            f"| {name} | {len(group)} | {sum(t.wrong for t in group)} "
            f"| {sum(t.comparison.verdict == 'better' for t in lifts)} of {len(lifts)} "
            f"| {sum(t.covers for t in group)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="repetitions, each with new seeds")
    parser.add_argument("--first-seed", type=int, default=1000, help="seed of the first trial")
    parser.add_argument("--customers", type=int, default=10_000, help="customers in each trial")
    parser.add_argument(
        "--worlds", nargs="+", choices=list(WORLDS), default=list(WORLDS), help="worlds to simulate"
    )
    args, results = parser.parse_args(), []
    # The flat world is where a verdict is likeliest to be wrong, so it comes up twice.
    worlds = [*args.worlds, *({"flat"} & set(args.worlds))]
    cases = product(range(args.rounds), EXPLORED, worlds)
    for seed, (_, explored, world) in enumerate(cases, args.first_seed):
        budget = BUDGETS[seed % len(BUDGETS)]
        for trial in trials(world, budget, explored, args.customers, seed):
            comparison = trial.comparison
            net = comparison.difference and comparison.difference.net_value
            shown = f"{net.value:+5.1f} [{net.low:+5.1f}, {net.high:+5.1f}]" if net else "none"
            print(
                f"{world:9} {budget!s:7} explored {explored:4.0%} {comparison.b.name}: "
                f"true {trial.truth:+5.1f} ± {2 * trial.truth_error:.1f}, estimated {shown}, "
                f"overlap {comparison.b.support or 0:4.0%}, "
                f"{comparison.verdict}{' WRONG' * trial.wrong}",
                flush=True,
            )
            results.append(trial)
    print("\nSimulated results", *summary(results), sep="\n")


if __name__ == "__main__":
    main()
