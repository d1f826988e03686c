"""From two names to a verdict, with its report on disk and in MLflow."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np

from recoup.domain.log import Log
from recoup.evaluation.comparison import diagnostics
from recoup.evaluation.comparison.candidates import Contender, Pair, fullest_period, unseen
from recoup.evaluation.comparison.estimate import Period, estimate
from recoup.evaluation.comparison.figures import measured
from recoup.evaluation.comparison.results import LEAST_PAYMENTS, Comparison, Side
from recoup.evaluation.experiments.results import Result
from recoup.evaluation.experiments.sequential import Sizing, size_for
from recoup.policy_gate.policy import Policy
from recoup.reporting.html import render
from recoup.training.registry import Registry
from recoup.training.registry.runs import recording

# The lift that a suggested experiment is sized to find, unless the estimate is larger.
LIFT_WORTH_FINDING = 3.0
_NO_PAYMENTS = "Neither the ledger nor a training run holds payments to compare on: pass --log."


@dataclass(frozen=True)
class ComparisonContext:
    """`ledger` reads the ledger, and `arms` what an experiment between two timings has shown."""

    registry: Registry
    policy: Policy
    ledger: Callable[[], Log | None]
    arms: Callable[[str, str], Result | None]
    progress: Callable[[str], None] = lambda message: None


def compare(
    bench: ComparisonContext,
    a: str | int,
    b: str | int,
    log: Log | None = None,
    simulated: bool = False,
) -> Comparison:
    pair = Contender.named(a, bench.registry), Contender.named(b, bench.registry)
    arms = bench.arms(pair[0].timing, pair[1].timing)
    names = pair[0].name, pair[1].name
    # No log can show what a provider's own schedule would have done.
    arms_only = arms is not None and any(one.timing == "provider" for one in pair)
    result, period = (_nothing(pair), None) if arms_only else _estimated(bench, pair, log)
    if arms:
        result = measured(arms, names, result)
    elif result.verdict == "inconclusive" and names[0] != names[1]:
        result.experiment = _to_settle(result, pair, period)
    result.notes += [
        f"This comparison used policy {bench.policy.version}, and {one.name} was trained under"
        f" policy {one.summary.policy_version}; --policy names another."
        for one in pair
        if one.summary and one.summary.policy_version != bench.policy.version
    ]
    bench.progress("Writing the report")
    _publish(bench, result, _page(result, pair, period, bench.policy, simulated), pair)
    return result


def _estimated(
    bench: ComparisonContext, pair: Pair, log: Log | None
) -> tuple[Comparison, Period | None]:
    a, b = (one.candidate for one in pair)
    found = (
        (unseen(log, pair, bench.policy), "the log")
        if log
        else fullest_period(pair, bench.policy, bench.registry, bench.ledger)
    )
    if found is None:
        return _nothing(pair), None
    result = estimate(found[0], a, b, bench.progress)
    result.source = found[1]
    return result, found[0]


def _nothing(pair: Pair) -> Comparison:
    a, b = (Side(name=one.name) for one in pair)
    return Comparison(verdict="inconclusive", reason=_NO_PAYMENTS, evidence="model_based", a=a, b=b)


def _to_settle(result: Comparison, pair: Pair, period: Period | None) -> Sizing:
    weekly, values = period.traffic() if period else (0.0, np.zeros(0))
    # A few days' payments say less of the volume than a version's whole log does.
    known = [one.summary.data.failures_a_week for one in pair if one.summary]
    if known and result.payments < LEAST_PAYMENTS:
        weekly = known[-1]
    hoped = abs(result.difference.net_value.value) if result.difference else 0
    return size_for(pair[0].timing, pair[1].timing, max(hoped, LIFT_WORTH_FINDING), weekly, values)


def _page(
    result: Comparison,
    pair: Pair,
    period: Period | None,
    policy: Policy,
    simulated: bool,
) -> str:
    versions = {one.name: one.summary for one in pair if one.summary}
    latest = [*versions][-1] if versions else None
    usable = period if period and len(period.failures) else None
    return render(
        "comparison/comparison.html",
        result=result,
        policy=policy,
        simulated=simulated,
        made_at=datetime.now(UTC),
        versions=versions,
        calibrations=diagnostics.calibrations(pair, usable) if usable else {},
        drift_from=latest,
        drift=diagnostics.drift(versions[latest], usable) if usable and latest else [],
        differences=diagnostics.differences(pair),
        policy_changes=diagnostics.policy_changes(pair, policy),
    )


def _publish(bench: ComparisonContext, result: Comparison, page: str, pair: Pair) -> None:
    a, b = (one.timing for one in pair)
    with recording(bench.registry, f"compare {a} {b}", {"verdict": result.verdict}) as run:
        folder = bench.registry.home / "reports"
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        report = folder / f"compare-{a}-{b}-{datetime.now(UTC):%Y%m%d}-{run.run_id[:6]}.html"
        report.write_text(page, "utf-8")
        result.report, result.run_id = str(report), run.run_id
        with tempfile.TemporaryDirectory() as files:
            Path(files, "comparison.html").write_text(page, "utf-8")
            Path(files, "comparison.json").write_bytes(msgspec.json.encode(result))
            run.log_files(Path(files))
        figures = msgspec.to_builtins(result.difference) or {}
        metrics = {f"{name}_{end}": x for name, own in figures.items() for end, x in own.items()}
        params = {"a": a, "b": b, "evidence": result.evidence, "policy_digest": bench.policy.digest}
        run.log(params, metrics | {"payments": result.payments})
