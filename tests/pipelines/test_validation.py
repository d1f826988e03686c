import json

import iso4217
import pytest
from click.testing import CliRunner

from recoup.cli import main
from recoup.domain.money import currency_decimals
from recoup.domain.problems import InvalidLogError
from recoup.pipelines.ingest import read_log
from recoup.pipelines.validation import check_log
from tests.support.logs import EXPORTS, write_log


def validate(*arguments):
    result = CliRunner().invoke(main, ["validate", *map(str, arguments), "--json"])
    return result, json.loads(result.stdout)


def test_validate_counts_a_good_log():
    result, output = validate(EXPORTS / "recoup.csv", "--events", EXPORTS / "events.csv")
    assert result.exit_code == 0
    expected = {"valid": True, "attempts": 5, "payments": 3, "failed_attempts": 3, "events": 3}
    assert output.items() >= (expected | {"amount_minor": 388695, "warnings": []}).items()
    assert "Read 5 attempts" in result.stderr


def test_validate_lists_every_bad_column_at_once(tmp_path):
    path = write_log(tmp_path / "log.csv", {"status": "ok"}, {"amount": "x"}, {"status": "ok"})
    result, output = validate(path)
    assert (result.exit_code, output["valid"]) == (1, False)
    assert [(p["column"], p["count"]) for p in output["problems"]] == [("status", 2), ("amount", 1)]
    assert "rows 2, 4: `status` 'ok'" in result.stderr


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"currency": "ZZZ", "payment_id": "other"}, "`currency` 'ZZZ' is not an ISO 4217"),
        ({"currency": "XXX", "payment_id": "other"}, "`currency` 'XXX' is not an ISO 4217"),
        ({"currency": "EUR"}, "`currency` 'EUR' differs within one payment"),
        ({"resolved_at": "2026-03-04T08:30:00Z"}, "`resolved_at`.* comes before"),
        ({"propensity": "0"}, "`propensity`.* is zero"),
    ],
)
def test_the_suite_stops_a_log_that_contradicts_itself(tmp_path, row, cause):
    log = read_log(write_log(tmp_path / "log.csv", {}, row))
    with pytest.raises(InvalidLogError, match=f"log.csv, row 3: {cause}"):
        check_log(log)


def test_the_suite_only_warns_about_a_log_that_can_still_be_trained_on(tmp_path):
    second = {"customer_id": "d", "status": "succeeded", "decline_code": "x", "amount": "0"}
    warnings = check_log(read_log(write_log(tmp_path / "log.csv", {"customer_id": "c"}, second)))
    assert [(warning.column, warning.rows[-5:]) for warning in warnings] == [
        ("customer_id", "row 3"),
        ("decline_code", "row 2"),
        ("decline_code", "row 3"),
        ("amount_minor", "row 3"),
        ("attempted_at", "row 3"),
    ]


def test_current_and_withdrawn_currencies_are_valid(tmp_path):
    codes = ("USD", "XCG", "CNH", "HRK", "BGN")
    rows = [{"currency": code, "payment_id": code, "response_code": "51"} for code in codes]
    assert check_log(read_log(write_log(tmp_path / "log.csv", *rows))) == []


def test_the_fixed_currency_decimals_agree_with_iso_4217():
    published = {one.code: one.exponent for one in iso4217.Currency if one.exponent is not None}
    assert {code: currency_decimals(code) for code in published} == published
