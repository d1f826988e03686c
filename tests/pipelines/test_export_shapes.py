"""Exports in the shapes that providers' documentation and public files show."""

import csv
import json
import shutil
from datetime import UTC, datetime

import pandas as pd
import pytest

from recoup.domain.errors import InvalidInputError
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.pipelines.ingest import ReadOptions, read_log
from recoup.policy_gate.policy_file import load_policy
from tests.support.logs import EXPORTS, fields, read

DASHBOARD = """\
id,Created date (UTC),Amount,Amount Refunded,Currency,Decline Reason,Description,\
Payment Source Type,Refunded date (UTC),Status,Card ID,Invoice ID
ch_1,2026-03-04 09:30:00,"49,00","0,00",eur,insufficient_funds,Renewal,card,,Failed,pm_1,in_1
ch_2,2026-03-06 09:30:00,"49,00","9,50",eur,,Renewal,card,2026-03-09 08:00:00,Paid,pm_1,in_1
,2026-03-07 09:30:00,"49,00",,eur,,Subscription creation,,,processing,,
ch_3,2026-03-07 09:31:00,"49,00","0,00",eur,lost_card,Subscription creation,card,,Failed,pm_2,in_2
ch_4,2026-03-08 09:30:00,"20,00","0,00",eur,,Renewal,three_d_secure_2,,Paid,pm_3,in_3
"""
RECURLY = """\
id,uuid,created_at,voided_at,original_transaction_id,account_id,invoice_id,type,origin,currency,\
amount,status
x1,t1,2026-03-04 09:30:00,,,acct_1,inv_1,purchase,recurring,USD,20.0,declined
x2,t2,2026-03-06 09:30:00,,,acct_1,inv_1,purchase,api_force_collect,USD,20.0,success
x3,t3,2026-03-07 09:30:00,,x2,acct_1,credit_1,refund,merchant,USD,5.0,success
x4,t4,2026-03-08 09:30:00,,x2,acct_1,credit_2,refund,merchant,USD,6.0,declined
x5,t5,2026-03-09 09:30:00,,x0,acct_1,credit_3,refund,merchant,USD,7.0,success
x6,t6,2026-03-10 09:30:00,2026-03-11 09:00:00,,acct_2,inv_2,purchase,recurring,USD,30.0,void
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="export.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def refunds(source, **options):
    events = read_log(source, ReadOptions(**options)).events
    return [
        (e.payment_id, e.amount_minor, e.occurred_at.day)
        for e in events
        if e.type == "payment_refunded"
    ]


def charges():
    lines = (EXPORTS / "stripe_charges.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_a_refunded_amount_counts_against_what_was_recovered(saved):
    assert refunds(saved(DASHBOARD)) == [("in_1", 950, 9)]
    failed = Outcomes.of(read_log(saved(DASHBOARD)), load_policy()).failed
    assert failed[["collected_minor", "kept_minor"]].to_numpy().tolist() == [[4900, 3950]]


def test_of_overlapping_exports_the_greater_refund_counts_once(saved):
    later = saved(DASHBOARD.replace('"9,50"', '"19,50"'), "later.csv")
    assert refunds([saved(DASHBOARD), later, later]) == [("in_1", 1950, 9)]


def test_a_refund_in_the_file_of_events_is_not_counted_again(saved):
    events = "event_id,type,occurred_at,payment_id,amount_minor\n"
    events += "re_1,payment_refunded,2026-03-10T00:00:00Z,in_1,950\n"
    assert refunds(saved(DASHBOARD), events=saved(events, "events.csv")) == [("in_1", 950, 10)]


def test_a_refund_with_no_date_follows_its_charge_in_iso_units():
    frame = pd.read_csv(EXPORTS / "stripe_charges.csv")
    frame = frame.assign(currency="isk", amount=150000, amount_refunded=50000)
    log = read_log(frame)
    [event] = log.events
    assert (event.payment_id, event.amount_minor) == ("in_1", 500)
    assert event.occurred_at > log.attempts["attempted_at"][1]


def test_a_refund_s_row_finds_its_charge_if_it_went_through(saved):
    assert refunds([saved(RECURLY)] * 2) == [("inv_1", 500, 7), ("inv_2", 3000, 11)]
    assert any("Left out 1 refund" in note for note in read_log(saved(RECURLY)).notes)


@pytest.mark.parametrize(
    ("name", "refund"),
    [("braintree", ("order_1", 1000, 7)), ("recurly_export", ("inv_1", 1000, 18))],
)
def test_a_refund_that_names_no_charge_is_matched_by_its_invoice_or_order(name, refund):
    assert refunds(EXPORTS / f"{name}.csv") == [refund]


def test_a_refund_s_date_is_in_the_order_that_the_attempts_show(saved):
    text = (EXPORTS / "braintree.csv").read_text().replace("03/04/2026", "13/03/2026")
    [event] = read_log(saved(text)).events
    assert (event.occurred_at.month, event.occurred_at.day) == (7, 4)


def test_a_refund_that_cannot_be_read_is_reported_and_stops_nothing(saved):
    log = read_log(saved(RECURLY.replace("5.0,success", "5.0,returned")))
    assert len(log.attempts) == 3
    assert any("Took no refunds" in note and "'returned'" in note for note in log.notes)


def test_dashboard_sign_ups_are_customer_initiated_and_intents_with_no_charge_are_skipped(saved):
    assert fields(read(saved(DASHBOARD)), "attempt_id initiator") == [
        ("ch_1", "merchant"),
        ("ch_2", "merchant"),
        ("ch_3", "customer"),
        ("ch_4", "customer"),
    ]


def test_the_dashboard_s_major_units_are_never_read_as_the_api_s_minor_units(saved):
    text = "id,Created,Amount,Amount Refunded,Currency,Status,Converted Amount\n"
    with pytest.raises(InvalidInputError, match=r"lacks `Created date \(UTC\)`"):
        read(saved(f"{text}ch_1,2026-03-04 09:30,49.00,0.00,usd,Paid,49.00\n"))


def test_adyen_s_report_is_read_with_its_columns_since_2023():
    frame = pd.read_csv(EXPORTS / "adyen_report.csv", dtype=str)[:2]
    frame = frame.rename(columns={"TimeZone": "Creation Date Time Zone"})
    frame["Merchant Reference"], frame["Merchant Order Reference"] = ["try_1", "try_2"], "march"
    frame["Payment Method"], frame["Payment Method Variant"] = "applepay", "mc_applepay"
    frame["BIN Funding Source"] = "PREPAID_RELOADABLE"
    attempts = read(frame, timezone="Asia/Tokyo")
    assert attempts[0].attempted_at == datetime(2026, 3, 4, 9, 30, tzinfo=UTC)
    assert (
        fields(attempts, "payment_id network funding") == [("march", "mastercard", "prepaid")] * 2
    )


def test_a_warehouse_s_other_tables_are_not_taken_for_charges(saved, tmp_path):
    shutil.copy(EXPORTS / "stripe_charges.csv", tmp_path)
    row = "x_1,2026-03-04 09:30:00,2026-03-04 09:30:00,100,usd"
    head = "id,_fivetran_synced,created,amount,currency"
    saved(f"{head},status,failure_code,arrival_date\n{row},paid,,2026-03-06\n", "payout.csv")
    saved(f"{head},status,available_on\n{row},available,2026-03-06\n", "balance_transaction.csv")
    saved(f"{head},interval\n{row},month\n", "plan.csv")
    assert read(tmp_path) == read(EXPORTS / "stripe_charges.csv")


@pytest.mark.parametrize("written", [json.dumps, repr, None])
def test_objects_in_a_table_s_cells_are_read_as_json_files_are(tmp_path, written):
    source = pd.DataFrame(charges())
    if written:
        cells = source.map(lambda cell: written(cell) if isinstance(cell, dict) else cell)
        cells.to_csv(source := tmp_path / "charges.csv", index=False)
    assert read(source) == read(EXPORTS / "stripe_charges.jsonl")


def test_charges_are_found_among_payouts_in_a_list_of_events(saved):
    payout = {"id": "po_1", "object": "payout", "amount": 5, "arrival_date": 1, "status": "paid"}
    events = [{"data": {"object": one}} for one in (payout, *charges())]
    assert read(saved(json.dumps(events), "events.json")) == read(EXPORTS / "stripe_charges.jsonl")


def test_a_charge_from_before_sources_and_statuses_is_read(saved):
    charge = {
        "id": "ch_1",
        "object": "charge",
        "created": 1380000000,
        "paid": True,
        "amount": 900,
        "currency": "usd",
        "refunded": False,
        "amount_refunded": 0,
        "invoice": "in_1",
        "card": {"id": "card_1", "type": "MasterCard", "country": "US"},
        "dispute": {"created": 1381000000, "amount": 900},
    }
    path = saved(json.dumps({"count": 1, "data": [charge]}), "charges.json")
    assert fields(read(path), "status network") == [("succeeded", "mastercard")]
    assert [(e.type, e.occurred_at.timestamp()) for e in read_log(path).events] == [
        ("payment_disputed", 1381000000)
    ]


def test_a_connector_s_raw_records_are_unwrapped(saved):
    lines = "\n".join(json.dumps({"_airbyte_ab_id": "1", "_airbyte_data": c}) for c in charges())
    assert read(saved(lines, "raw.jsonl")) == read(EXPORTS / "stripe_charges.jsonl")


@pytest.mark.parametrize(
    ("without", "verification", "changed"),
    [
        (["cc_last_4"], "declined", True),
        (["cc_last_4", "cc_type"], "void", True),
        (["cc_last_4", "cc_type", "billing_info_id"], "success", True),
        (["cc_last_4", "cc_type"], "declined", False),
    ],
)
def test_another_brand_or_a_verification_shows_a_card_s_update(without, verification, changed):
    frame = pd.read_csv(EXPORTS / "recurly_export.csv", dtype=str).drop(columns=without)
    frame.loc[2, "status"] = verification
    assert [a.details_changed for a in read(frame)] == [False, False, changed]


def test_a_verification_before_any_attempt_is_no_update():
    frame = pd.read_csv(EXPORTS / "recurly_export.csv", dtype=str)
    assert [a.details_changed for a in read(frame[2:])] == [False]


def test_a_subscription_s_charge_retries_a_recent_failure_for_the_same_amount(saved):
    text = "Transaction ID,Subscription ID,Transaction Status,Created Datetime,Amount Authorized,"
    text += "Created Timezone,Currency ISO Code\n"
    for row in (
        "b3,s1,settled,03/14/2026 09:00,9.00",
        "b1,s1,processor_declined,03/01/2026 09:00,9.00",
        "b2,s1,processor_declined,03/04/2026 09:00,9.00",
        "b3,s1,authorizing,03/14/2026 09:00,9.00",
        "after_paid,s1,processor_declined,04/01/2026 09:00,9.00",
        "next_month,s1,processor_declined,05/01/2026 09:00,9.00",
        "more,s1,processor_declined,05/02/2026 09:00,18.00",
        "other,s2,settled,05/03/2026 09:00,18.00",
    ):
        text += f"{row},UTC,USD\n"
    payments = [attempt.payment_id for attempt in read(saved(text))]
    assert payments == ["b1", "b1", "b1", "after_paid", "next_month", "more", "other"]


def test_a_reused_purchase_order_does_not_make_renewals_one_payment():
    frame = pd.read_csv(EXPORTS / "braintree.csv").drop(columns="Order ID")
    attempts = read(frame.assign(**{"Purchase Order Number": "po_2026"}))
    assert [attempt.payment_id for attempt in attempts] == ["b1", "b2", "b3"]


@pytest.mark.parametrize("secret", ["5555555555554444", "GB82WEST12345698765432"])
@pytest.mark.parametrize("name", ["stripe_dashboard", "recurly_export", "braintree"])
def test_no_column_lets_a_card_or_account_number_through(tmp_path, name, secret):
    header, *rows = csv.reader((EXPORTS / f"{name}.csv").read_text().splitlines())
    for index in range(len(header)):
        with (tmp_path / "export.csv").open("w", newline="") as file:
            leaky = [[*row[:index], secret, *row[index + 1 :]] for row in rows]
            csv.writer(file).writerows([header, *leaky])
        try:
            log = read_log(tmp_path / "export.csv")
            output = log.attempts.to_csv() + repr((log.events, log.notes))
        except InvalidInputError as error:
            output = str(error)
        assert secret[4:] not in output, header[index]
