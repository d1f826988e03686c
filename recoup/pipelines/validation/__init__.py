"""Validates a log with a Great Expectations suite, before a model is trained on it.

The reader has already refused every invalid cell. These checks are about the log as a whole.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log
from recoup.domain.problems import InvalidLogError, Problem, problem_at
from recoup.numeric.arrays import Array
from recoup.pipelines.validation.checks import CHECKS, LogCheck


def check_log(log: Log) -> list[Problem]:
    """Raise InvalidLogError if the log cannot be trained on. Otherwise return any warnings."""
    if log.attempts.empty:
        raise InvalidInputError("the log holds no attempts")
    errors, warnings = list[Problem](), list[Problem]()
    for check, rows in _failed_checks(log.attempts):
        value = log.attempts[check.column].iloc[rows[0]]
        example = None if pd.isna(value) else value
        problem = problem_at(log.origins, rows, check.column, example, check.remedy)
        (warnings if check.warning_only else errors).append(problem)
    if errors:
        raise InvalidLogError(errors)
    return warnings


def totals(log: Log) -> dict[str, object]:
    """The counts, sums and date range that `recoup validate` reports."""
    attempts = log.attempts
    # Sum with Python's integers, because the total could overflow 64 bits.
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


def _failed_checks(attempts: pd.DataFrame) -> Iterator[tuple[LogCheck, Array]]:
    """Yield each check that fails, with the rows that fail it."""
    checks = {f"{check.column}_{number}": check for number, check in enumerate(CHECKS)}
    # The suite's results quote the values that it sees, so it is given numbers and never text.
    measures = {name: check.measure(attempts).astype(float) for name, check in checks.items()}
    outcome = _run_suite(checks, pd.DataFrame(measures, copy=False))
    results = {result.expectation_config.kwargs["column"]: result for result in outcome.results}
    for name, check in checks.items():
        if not results[name].success:
            yield check, np.array(results[name].result["unexpected_index_list"])


def _run_suite(checks: dict[str, LogCheck], measures: pd.DataFrame) -> Any:
    # Great Expectations takes seconds to import.
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig
    from great_expectations.expectations.core import expect_column_values_to_be_between as between

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("recoup").add_dataframe_asset("attempts")
    batch = asset.add_batch_definition_whole_dataframe("log").get_batch({"dataframe": measures})
    expectations = [
        between.ExpectColumnValuesToBeBetween(
            column=name,
            min_value=check.low,
            max_value=check.high,
            mostly=check.mostly,
            description=f"Fails where `{check.column}` {check.remedy}",
            catch_exceptions=False,
        )
        for name, check in checks.items()
    ]
    suite = gx.ExpectationSuite("attempt log", expectations)
    return batch.validate(suite, result_format="COMPLETE")
