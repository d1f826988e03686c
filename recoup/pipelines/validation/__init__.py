"""Stops a bad log before anything is learned from it.

The reader has refused every cell that could not be an attempt's. This suite checks that the
attempts make sense together.
"""

from typing import NamedTuple

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log
from recoup.domain.problems import InvalidLogError, Problem


class Findings(NamedTuple):
    """A problem stops training. A warning is about a log that can be used, and could be better."""

    problems: list[Problem]
    warnings: list[Problem]


def examine(log: Log) -> Findings:
    from recoup.pipelines.validation.suite import unmet

    if log.attempts.empty:
        raise InvalidInputError("the log holds no attempts")
    findings = Findings([], [])
    for check, problem in unmet(log):
        (findings.problems if check.stops else findings.warnings).append(problem)
    return findings


def check_log(log: Log) -> list[Problem]:
    """Raises InvalidLogError, naming column, rows and remedy. Returns the warnings."""
    problems, warnings = examine(log)
    if problems:
        raise InvalidLogError(problems)
    return warnings


def totals(log: Log) -> dict[str, object]:
    attempts = log.attempts
    # Python's integers, because 64 bits need not hold the sum.
    uses = attempts.groupby(["currency", "amount_minor"], observed=True).size()
    by_currency: dict[str, int] = {}
    for (currency, amount), count in zip(uses.index.tolist(), uses.tolist(), strict=True):
        by_currency[currency] = by_currency.get(currency, 0) + amount * count
    return {
        "attempts": len(attempts),
        "payments": attempts["payment_id"].nunique(),
        "failed_attempts": int((attempts["status"] == "failed").sum()),
        "amount_minor": sum(by_currency.values()),
        "amount_minor_by_currency": dict(sorted(by_currency.items())),
        "first_attempt_at": attempts["attempted_at"].min().to_pydatetime(),
        "last_attempt_at": attempts["attempted_at"].max().to_pydatetime(),
        "events": len(log.events),
    }
