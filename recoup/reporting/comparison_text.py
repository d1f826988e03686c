"""Formats a comparison of two retry strategies for a terminal."""

from collections.abc import Iterator

from recoup.evaluation.comparison.results import Comparison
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
