import gzip
import json
import shutil
from datetime import UTC, datetime

import pandas as pd
import pytest

from recoup.domain.errors import InvalidInputError
from recoup.pipelines.ingest import ReadOptions, read_log
from recoup.providers.mapping.objects import attempt_from
from tests.support.logs import EXPORTS, fields, read

MARCH_4 = datetime(2026, 3, 4, 9, 30, tzinfo=UTC)


def notes(source, **options):
    return "\n".join(read_log(source, ReadOptions(**options)).notes)


@pytest.mark.parametrize(
    "name",
    [
        "stripe_dashboard",
        "stripe_charges",
        "adyen_report",
        "recurly_export",
        "recurly_transactions",
        "braintree",
    ],
)
def test_each_export_s_times_take_its_own_zone(name, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert read(EXPORTS / f"{name}.csv", timezone="Europe/Lisbon")[0].attempted_at == MARCH_4


def test_stripe_dashboard():
    attempts = read(EXPORTS / "stripe_dashboard.csv")
    assert fields(
        attempts, "payment_id status amount_minor currency decline_code network funding"
    ) == [
        ("in_1", "failed", 124950, "USD", "expired_card", "visa", "debit"),
        ("in_1", "succeeded", 124950, "USD", None, "visa", "debit"),
        ("pi_2", "failed", 1500, "JPY", "insufficient_funds", "mastercard", None),
        ("pi_2", "succeeded", 1500, "JPY", None, "mastercard", None),
    ]
    assert [a.details_changed for a in attempts] == [False, True, False, False]
    assert [a.initiator for a in attempts] == ["merchant"] * 3 + ["customer"]


def test_a_dispute_in_an_export_is_one_event_however_often_it_is_read():
    event, _ = read_log([EXPORTS / "stripe_dashboard.csv"] * 2).events
    assert (event.type, event.payment_id, event.occurred_at.day) == ("payment_disputed", "in_1", 2)


def test_stripe_charges_join_their_cards_and_keep_the_useful_codes():
    attempts = read([EXPORTS / "stripe_cards.csv", EXPORTS / "stripe_charges.csv"])
    assert fields(
        attempts, "amount_minor decline_code response_code advice_code network fingerprint"
    ) == [
        (124950, "do_not_honor", "05", "do_not_try_again", "mastercard", "fpA"),
        (124950, None, None, None, "mastercard", "fpA"),
        (1500, "insufficient_funds", "51", "25", "visa", "fpB"),
        (70000, "expired_card", None, None, None, None),
    ]


def test_stripe_charge_objects_of_old_and_new_api_versions():
    attempts = read(EXPORTS / "stripe_charges.jsonl")
    ids = "payment_id payment_method_id customer_id"
    assert fields(attempts, f"{ids} amount_minor method network advice_code decision_id") == [
        ("in_1", "card_1", "cus_1", 999, "card", "amex", None, None),
        ("pi_2", "pm_2", "cus_2", 5000, "card", "mastercard", "03", None),
        ("inv_3", "pm_3", "cus_3", 2500, "sepa_debit", None, None, "dec_3"),
    ]


def test_a_webhook_and_a_file_give_the_same_attempt():
    charges = map(json.loads, (EXPORTS / "stripe_charges.jsonl").read_text().splitlines())
    singly = [attempt_from("stripe", charge) for charge in charges]
    assert singly == [*read(EXPORTS / "stripe_charges.jsonl"), None]
    items = json.loads((EXPORTS / "adyen_webhook.json").read_text())["notificationItems"]
    singly = [attempt_from("adyen", item["NotificationRequestItem"]) for item in items]
    assert singly == [*read(EXPORTS / "adyen_webhook.json"), None]
    assert fields(singly[:1], "amount_minor decline_code response_code advice_code") == [
        (9900, "12", "51", "25")
    ]


@pytest.mark.parametrize(
    "wrap",
    [lambda c: {"object": "list", "data": c}, lambda c: [{"data": {"object": one}} for one in c]],
)
def test_charges_are_found_in_api_lists_and_events(tmp_path, wrap):
    charges = list(map(json.loads, (EXPORTS / "stripe_charges.jsonl").read_text().splitlines()))
    (tmp_path / "all.json").write_text(json.dumps(wrap(charges), indent=2))
    assert read(tmp_path / "all.json") == read(EXPORTS / "stripe_charges.jsonl")


def test_nested_parquet_is_read_as_json_is(tmp_path):
    charge = json.loads((EXPORTS / "stripe_charges.jsonl").read_text().splitlines()[1])
    pd.DataFrame([charge]).to_parquet(tmp_path / "charges.parquet")
    assert read(tmp_path / "charges.parquet") == [attempt_from("stripe", charge)]


def test_adyen_report():
    attempts = read(EXPORTS / "adyen_report.csv")
    names = "status amount_minor method network decline_code response_code initiator"
    assert fields(attempts, names) == [
        ("failed", 124950, "card", "mastercard", "12", "51", "merchant"),
        ("succeeded", 124950, "card", "mastercard", None, "00", "customer"),
        ("succeeded", 2500, "sepa_debit", None, None, None, "merchant"),
        ("failed", 9900, "card", "visa", "6", None, "merchant"),
    ]
    tokens = [attempt.payment_method_id for attempt in attempts]
    assert tokens[0] == tokens[1]
    assert len(set(tokens)) == 3
    assert attempts[0].attempt_id == "4111111111111111", "a reference may pass the Luhn check"
    assert "370400440532013000" not in repr(attempts) + notes(EXPORTS / "adyen_report.csv")


def test_recurly_export():
    attempts = read(EXPORTS / "recurly_export.csv")
    assert fields(
        attempts, "attempt_id status network funding initiator trigger details_changed"
    ) == [
        ("t1", "failed", "mastercard", "debit", "merchant", "scheduled", False),
        ("t2", "failed", "mastercard", "debit", "merchant", "manual", False),
        ("t4", "succeeded", "visa", "credit", "customer", "scheduled", True),
    ]
    assert attempts[1].attempted_at.hour == 10
    output = notes(EXPORTS / "recurly_export.csv")
    assert "Skipped 1 row: verifications" in output
    assert "recurly_export.csv, row 6" in output


def test_recurly_warehouse_table():
    attempts = read(EXPORTS / "recurly_transactions.csv")
    assert fields(attempts, "attempt_id amount_minor decline_code") == [
        ("t1", 1990, "insufficient_funds"),
        ("t2", 1990, None),
    ]
    assert "network (each network's limits)" in notes(EXPORTS / "recurly_transactions.csv")


def test_braintree_search():
    attempts = read(EXPORTS / "braintree.csv")
    assert fields(attempts, "payment_id status decline_code network country funding issuer") == [
        ("order_1", "failed", "2001", "mastercard", "US", "debit", "First Bank"),
        ("order_1", "succeeded", None, "mastercard", "US", "debit", "First Bank"),
        ("b3", "failed", "2004", "visa", None, None, None),
    ]
    assert attempts[1].attempted_at == datetime(2026, 4, 5, 10, tzinfo=UTC)
    assert "cannot be linked" in notes(EXPORTS / "braintree.csv")


def test_a_narrow_export_joins_a_wide_one_of_the_same_attempts():
    wide = pd.read_csv(EXPORTS / "braintree.csv")
    narrow = wide.drop(columns=["Order ID", "Payment Method Token", "Issuing Bank"])
    assert read(pd.concat([narrow, wide])) == read(wide)


def test_a_folder_s_other_files_are_named_and_skipped(tmp_path):
    shutil.copy(EXPORTS / "events.csv", tmp_path)
    (tmp_path / "plans.csv").write_text("plan,seats\nteam,5\n")
    (tmp_path / "README.md").write_text("March")
    (tmp_path / "march.CSV.gz").write_bytes(gzip.compress((EXPORTS / "braintree.csv").read_bytes()))
    assert read(tmp_path) == read(EXPORTS / "braintree.csv")
    skipped = [
        line for line in notes(tmp_path).splitlines() if line.startswith(f"Skipped {tmp_path}")
    ]
    assert len(skipped) == 3


def test_a_log_that_lacks_a_column_is_not_skipped_in_a_folder(tmp_path):
    shutil.copy(EXPORTS / "braintree.csv", tmp_path)
    pd.read_csv(EXPORTS / "recoup.csv").drop(columns="status").to_csv(tmp_path / "own.csv")
    with pytest.raises(InvalidInputError, match="lacks `status`"):
        read(tmp_path)


CUSTOM = """Txn ID;Invoice;Token;Date;Result;Total;Ccy;Kind;Hour
t1;i1;k1;04.03.2026;declined;1.249,50;eur;sale;10:30
t2;i1;k1;05.03.2026;approved;1.249,50;eur;refund;11:00
"""


def test_the_error_for_an_unknown_layout_proposes_a_mapping_that_works(tmp_path):
    (tmp_path / "log.csv").write_text(CUSTOM)
    with pytest.raises(InvalidInputError, match="--mapping") as refusal:
        read(tmp_path / "log.csv")
    (tmp_path / "mapping.toml").write_text(str(refusal.value).partition("mapping.toml:")[2])
    attempts = read(tmp_path / "log.csv", mapping=tmp_path / "mapping.toml", timezone="UTC")
    assert fields(attempts, "attempt_id payment_id payment_method_id status amount_minor") == [
        ("t1", "i1", "k1", "failed", 124950),
        ("t2", "i1", "k1", "succeeded", 124950),
    ]


MAPPING = """
timezone = "Europe/Berlin"
defaults.processor = "checkout"
values.status = { approved = "succeeded", "*" = "failed" }
skip = [{ column = "Kind", unless = ["sale"], reason = "refunds" }]
[columns]
attempt_id = "txn id"
attempted_at = "Date"
time_of_day = "Hour"
status = "Result"
amount = "Total"
currency = "Ccy"
"""


def test_a_mapping_can_skip_rows_and_join_a_date_to_its_time(tmp_path):
    (tmp_path / "log.csv").write_text(CUSTOM)
    (tmp_path / "mapping.toml").write_text(MAPPING)
    attempts = read(tmp_path / "log.csv", mapping=tmp_path / "mapping.toml")
    assert fields(attempts, "attempted_at status processor") == [(MARCH_4, "failed", "checkout")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MAPPING + 'advice_code = "Advice"', "lacks `Advice`"),
        (MAPPING + 'advise_code = "Kind"', "`advise_code` is not a field"),
        (MAPPING.replace('status = "Result"', ""), "needs `status`"),
        ('defaults.payment_id = "x"' + MAPPING, "has no `values` or default"),
        (MAPPING + 'resolved_at = { column = "Date", pattern = "x" }', "no `pattern`"),
        ("format = 2" + MAPPING, "format"),
        ('based_on = "paypal"', "must be one of"),
        ("[columns", "mapping.toml"),
    ],
)
def test_a_mistake_in_a_mapping_is_named(tmp_path, text, cause):
    (tmp_path / "log.csv").write_text(CUSTOM)
    (tmp_path / "mapping.toml").write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        read(tmp_path / "log.csv", mapping=tmp_path / "mapping.toml")


def test_a_mapping_can_change_one_column_of_a_built_in_layout(tmp_path):
    mapping = tmp_path / "mapping.toml"
    mapping.write_text('based_on = "braintree"\ncolumns.payment_id = "Customer ID"')
    attempts = read(EXPORTS / "braintree.csv", mapping=mapping)
    assert [attempt.payment_id for attempt in attempts] == ["c1", "c1", "c2"]
    mapping.write_text('based_on = "braintree"\ncolumns.payment_id = "Costumer ID"')
    with pytest.raises(InvalidInputError, match="lacks `Costumer ID`"):
        read(EXPORTS / "braintree.csv", mapping=mapping)
