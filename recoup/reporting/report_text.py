"""A report for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from recoup.domain.output import pluralise
from recoup.reporting.experiment_text import experiment_lines, result_lines
from recoup.reporting.html import number
from recoup.reporting.report import Report
from recoup.reporting.routes import RouteFigures
from recoup.reporting.scorecard import Score

_SHOWN = 5
_WIDEST = 60


def report_lines(report: Report) -> Iterator[str]:
    yield (
        f"{pluralise(report.attempts, 'attempt')} from {report.first_attempt_at:%Y-%m-%d} to"
        f" {report.last_attempt_at:%Y-%m-%d}, under policy {report.policy_version}."
        " Dollars are converted at its rough rates."
    )
    yield from (f"Note: {note}" for note in report.notes)
    yield from _overall(report.overall)
    yield from _baseline(report)
    for kind in ("arm", "decline bucket", "processor path"):
        if len(report.scorecard[kind]) > 1:
            yield from _scores(kind, report.scorecard[kind])
    yield from _routes(report.routes)
    yield from _signals(report)
    for result in report.experiments:
        yield from ("", *result_lines(result))
    yield from ("", *trigger_lines(report))


def trigger_lines(report: Report) -> Iterator[str]:
    since = report.triggers_since
    yield "Rollback triggers" + (f", since {since:%Y-%m-%d %H:%M} UTC" if since else "")
    for trigger in report.triggers:
        state = "FIRED" if trigger.fired else "off" if trigger.found else "clear"
        yield f"  {state:6}{trigger.name}: {trigger.detail}"
        if trigger.found:
            yield f"        see {', '.join(trigger.examples[:3])}"
    for hold in report.holds:
        yield from experiment_lines(hold)


def _overall(s: Score) -> Iterator[str]:
    yield from _table(
        ("Overall", "", ""),
        [
            ("first attempts approved", _percent(s.first_attempt_approval), ""),
            ("failed payments recovered", _percent(s.recovery_rate), f"of {s.ended:,}"),
            ("  by timed retries", number(s.recovered_by_timing), ""),
            ("  after a card update", number(s.recovered_by_card_update), ""),
            ("  by hand or by the customer", number(s.recovered_otherwise), ""),
            ("retries approved", _percent(s.retry_approval), f"of {s.retries:,}"),
            ("USD net of disputes and fees", number(s.net_usd), f"of {s.failed_usd:,.0f}"),
            ("involuntary churn", _percent(s.churn_rate), pluralise(s.churned, "customer")),
            ("payments charged twice", number(s.duplicates), ""),
        ],
    )


def _baseline(report: Report) -> Iterator[str]:
    yield from _table(
        ("Costliest declines", "payments", "failed USD", "share", "recovered"),
        [
            (
                " ".join(filter(None, (one.processor, one.decline_code, one.response_code)))
                + f" ({one.bucket})",
                number(one.payments),
                number(one.failed_usd),
                _percent(one.share),
                _percent(one.recovery_rate),
            )
            for one in report.baseline.declines[:_SHOWN]
        ],
    )
    yield from _table(
        ("Retry", "made", "on day", "approved", "USD", "recovered so far"),
        [
            (
                str(one.number) + " and later" * one.and_later,
                number(one.retries),
                number(one.median_days, ".1f"),
                _percent(one.approval),
                number(one.recovered_usd),
                _percent(one.recovered_so_far),
            )
            for one in report.baseline.retries[: 2 * _SHOWN]
        ],
    )


def _scores(kind: str, scores: Sequence[Score]) -> Iterator[str]:
    yield from _table(
        (f"By {kind}", "failed", "recovered", "retries each", "net USD", "churn"),
        [
            (
                one.name,
                number(one.failed),
                _percent(one.recovery_rate),
                number(one.retries / one.ended if one.ended else None, ".1f"),
                number(one.net_usd),
                _percent(one.churn_rate),
            )
            for one in scores[: 2 * _SHOWN]
        ],
    )


def _routes(routes: Sequence[RouteFigures]) -> Iterator[str]:
    yield from _table(
        ("RouteFigures", "attempts", "first", "retries", "latency ms", "reconcile h", "manual"),
        [
            (
                f"{one.processor} {one.method}"
                + (f", {one.kind} from {one.after}" if one.after else ""),
                number(one.attempts),
                _percent(one.first_attempt_approval),
                _percent(one.retry_approval),
                number(one.latency_ms_median),
                number(one.hours_to_reconcile_median, ".1f"),
                number(one.manual_interventions),
            )
            for one in routes[:_SHOWN]
        ],
    )


def _signals(report: Report) -> Iterator[str]:
    signals = report.signals
    new = [one for one in signals.unknown_codes if one.new]
    yield ""
    yield f"Unknown codes: {signals.unknown_count:,}, of which {len(new):,} are new"
    for code in new[:_SHOWN]:
        yield f"  {code.field} {code.code} ({code.source}): {pluralise(code.attempts, 'attempt')}"
    yield f"Codes that were both retryable and blocked: {signals.mixed_count:,}"
    for one in signals.mixed[:_SHOWN]:
        yield (
            f"  {one.field} {one.code} ({one.source}): {one.retryable:,} retryable,"
            f" {one.blocked:,} blocked, most by {next(iter(one.blocked_by))}"
        )


def _percent(share: float | None) -> str:
    return number(share, ".1%")


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    body = [(f"  {name[:_WIDEST]}", *cells) for name, *cells in rows]
    if body:
        widths = [max(map(len, column)) for column in zip(heads, *body, strict=True)]
        yield ""
        for name, *cells in (heads, *body):
            numbers = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            yield "  ".join((name.ljust(widths[0]), *numbers)).rstrip()
