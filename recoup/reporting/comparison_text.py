"""Formats a comparison of two retry strategies for a terminal."""

from collections.abc import Iterator

from recoup.evaluation.comparison.results import Comparison
from recoup.evaluation.promotion import Promotion
from recoup.reporting.experiment_text import format_interval

_EVIDENCE = {
    "randomised": "a randomised experiment, which measures the lift",
    "model_based": "a model-based estimate, not a measured lift",
}
# Each metric's field, label and number format.
_METRICS = (
    ("recovery", "recovery rate, %", ".1f"),
    ("retries", "retries per payment", ".2f"),
    ("net_value", "net value, % of failed value", ".1f"),
)


def comparison_lines(result: Comparison) -> Iterator[str]:
    a, b = result.a, result.b
    yield f"{b.name} compared with {a.name}: {result.verdict}"
    yield result.reason
    yield from result.fixed_schedule
    if result.difference and a.figures and b.figures:
        yield f"Evidence: {_EVIDENCE[result.evidence]}."
        yield f"Compared on {result.payments:,} failed payments from {result.source}."
        yield f"\n{'':28}{a.name:>12}{b.name:>12}   difference (95% interval)"
        for field, label, style in _METRICS:
            of_a, of_b = getattr(a.figures, field).value, getattr(b.figures, field).value
            difference = format_interval(getattr(result.difference, field), f"+{style}")
            yield f"{label:28}{of_a:12{style}}{of_b:12{style}}   {difference}"
        yield ""
    for cohort in result.worse_cohorts:
        yield (
            f"Worse for {cohort.kind} {cohort.name!r}:"
            f" {cohort.net_value.value:+.1f} percentage points of net value."
        )
    yield from result.notes
    if plan := result.experiment:
        yield (
            f"To measure the lift, test {b.name} on {plan.share:.0%} of customers"
            f" for {plan.weeks} weeks:"
        )
        yield f"  {plan.command}"
        if plan.payments:
            yield (
                f"With about {plan.payments:,} failed payments, it has 80% power to detect a lift"
                f" of {plan.detects_points:g} percentage points."
            )
    yield f"Report: {result.report}"


def promotion_lines(promotion: Promotion) -> Iterator[str]:
    if result := promotion.comparison:
        yield f"{result.b.name} against {result.a.name}: {result.verdict}. {result.reason}"
        yield from result.fixed_schedule
        yield f"Report: {result.report}"
    if promotion.outcome == "champion":
        yield f"Version {promotion.version} is the champion."
        return
    yield (
        f"Version {promotion.version} is on trial as a canary: it has {100 * promotion.share:.3g}%"
        f" of customers until {promotion.closes_at:%Y-%m-%d}, in the experiment"
        f" {promotion.experiment}. The others stay on {promotion.control}."
    )
    points = promotion.detects_points
    size = f"of about {points:g} points or more" if points else "only if it is large"
    yield (
        f"A canary can show faults, and a gain or loss in net recovery {size}. It is unlikely to"
        " show a smaller one, so an inconclusive result does not mean that the version is as good."
        " A larger --share measures more, and risks more."
    )
    yield (
        f"`recoup experiment show` gives its result. Run `recoup promote {promotion.version}` again"
        " once that is better, or `recoup rollback` to end the canary now."
    )
