"""Runs the checks as a Great Expectations suite.

Its results quote the values they saw. It is therefore shown only numbers, and never a log's text.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from recoup.domain.log import Log
from recoup.domain.problems import Problem, problem
from recoup.pipelines.validation.checks import CHECKS, Check


def unmet(log: Log) -> Iterator[tuple[Check, Problem]]:
    measures = pd.DataFrame(
        {_name(check): check.measure(log.attempts).astype(float) for check in CHECKS}, copy=False
    )
    results = {r.expectation_config.kwargs["column"]: r for r in _validate(measures).results}
    for check in CHECKS:
        result = results[_name(check)]
        if not result.success:
            rows = np.array(result.result["unexpected_index_list"])
            example = log.attempts[check.column].iloc[rows[0]]
            shown = None if pd.isna(example) else example
            yield check, problem(log.origins, rows, check.column, shown, check.remedy)


def _name(check: Check) -> str:
    return f"{check.column}_{CHECKS.index(check)}"


def _validate(measures: pd.DataFrame) -> Any:
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig
    from great_expectations.expectations.core import expect_column_values_to_be_between as between

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("recoup").add_dataframe_asset("attempts")
    batch = asset.add_batch_definition_whole_dataframe("log").get_batch({"dataframe": measures})
    expectations = [
        between.ExpectColumnValuesToBeBetween(
            column=_name(check),
            min_value=check.low,
            max_value=check.high,
            mostly=check.mostly,
            description=f"Unmet where `{check.column}` {check.remedy}",
            catch_exceptions=False,
        )
        for check in CHECKS
    ]
    suite = gx.ExpectationSuite("attempt log", expectations)
    return batch.validate(suite, result_format="COMPLETE")
