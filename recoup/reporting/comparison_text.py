"""A comparison in a few lines, for a terminal."""

from collections.abc import Iterator

from recoup.evaluation.comparison.results import Comparison

EVIDENCE = {
    "randomised": "randomised arms, which measure lift",
    "model_based": "a model-based estimate, not a measured lift",
}
_FIGURES = (
    ("recovery", "recovery, % of payments", 1),
    ("retries", "retries a payment", 2),
    ("net_value", "net value, % of failed", 1),
)


def comparison_lines(result: Comparison) -> Iterator[str]:
    a, b = result.a, result.b
    yield f"{b.name} against {a.name}: {result.verdict}"
    yield result.reason
    if result.difference and a.figures and b.figures:
        yield f"Evidence: {EVIDENCE[result.evidence]}."
        yield f"Compared on {result.payments:,} payments from {result.source}."
        yield f"\n{'':24}{a.name:>12}{b.name:>12}   difference (95% interval)"
        for field, words, indices in _FIGURES:
            old, new, gap = (
                getattr(one, field) for one in (a.figures, b.figures, result.difference)
            )
            yield (
                f"{words:24}{old.value:12.{indices}f}{new.value:12.{indices}f}   "
                f"{gap.value:+.{indices}f} ({gap.low:+.{indices}f} to {gap.high:+.{indices}f})"
            )
        yield ""
    for cohort in result.worse_cohorts:
        yield f"Worse for {cohort.kind} {cohort.name!r}: {cohort.net_value.value:+.1f} points."
    yield from result.notes
    if plan := result.experiment:
        yield f"To settle it, give {b.name} {plan.share:.0%} of customers for {plan.weeks} weeks:"
        yield f"  {plan.command}"
        if plan.payments:
            yield f"Its {plan.payments:,} payments would show {plan.detects_points:g} points."
    yield f"Report: {result.report}"
