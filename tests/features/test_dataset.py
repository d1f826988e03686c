from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from recoup.domain.log import Log, frame_of
from recoup.domain.times import zone_of
from recoup.features.dataset import timing_dataset
from recoup.policy_gate.log_history import history_of
from tests.support.fitted import simulation
from tests.support.records import at, attempt, policy


def dataset(attempts, events=()):
    history = history_of(Log(attempts, list(events)), policy())
    return timing_dataset(attempts, history, policy().usd_rates).set_index("attempt_id")


@pytest.fixture(scope="module")
def whole():
    return dataset(simulation().log.attempts, simulation().log.events)


def test_a_row_describes_the_customers_history_and_the_retry_time():
    earlier = {"payment_id": "april"}
    log = [
        attempt(-30 * 24, **earlier),
        attempt(-27 * 24, status="succeeded", **earlier),
        attempt(0, "05"),
        attempt(20),
        attempt(72, status="succeeded"),
    ]
    row = dataset(frame_of(log)).loc["inv-72"]
    expected = {
        "decided_at": at(20),
        "amount_usd": 20,
        "declines": 2,
        "first_answer": "generic",
        "last_answer": "funds",
        "earlier_approvals": 1,
        "earlier_declines": 1,
        "earlier_recoveries": 1,
        "hours_since_decline": 52,
        "days_past_due": 3,
        # Thursday 7 May 2026, 06:00 in New York.
        "local_hour": 6,
        "weekday": 3,
        "day_of_month": 7,
        "days_to_month_end": 24,
        "approvals_near_day_of_month": 1,
        "declines_near_day_of_month": 0,
        "succeeded": True,
    }
    assert row[list(expected)].to_dict() == expected


def test_an_outcome_that_came_after_the_decision_is_not_used():
    def approvals(known):
        other = attempt(-5, payment_id="other", status="succeeded", resolved_at=at(known))
        return dataset(frame_of([other, attempt(0), attempt(48)]))["earlier_approvals"].item()

    assert (approvals(-1), approvals(1)) == (1, 0)


def test_rows_do_not_change_when_the_future_is_cut_off(whole):
    attempts, cut = simulation().log.attempts, whole["attempted_at"].quantile(0.5)
    known = attempts["resolved_at"].fillna(attempts["attempted_at"]) < cut
    events = [event for event in simulation().log.events if event.occurred_at < cut]
    past = dataset(attempts[known].reset_index(drop=True), events)
    assert len(past) > 1000
    pd.testing.assert_frame_equal(past, whole.loc[past.index])


def test_a_log_split_by_customer_gives_the_same_rows(whole):
    attempts, events = simulation().log.attempts, simulation().log.events
    half = attempts["customer_id"].cat.codes % 2 == 0
    parts = [dataset(attempts[side].reset_index(drop=True), events) for side in (half, ~half)]
    pd.testing.assert_frame_equal(pd.concat(parts).sort_index(), whole.sort_index())


def test_counts_and_local_times_match_a_plain_join(whole):
    attempts = simulation().log.attempts
    known_at = attempts["resolved_at"].fillna(attempts["attempted_at"])
    scheduled = (attempts["status"] == "succeeded") & (attempts["initiator"] == "merchant")
    for name, row in whole.sample(60, random_state=1).iterrows():
        own = (attempts["customer_id"] == row["customer_id"]) & (known_at <= row["decided_at"])
        assert row["earlier_approvals"] == (own & scheduled).sum(), name
        source = attempts[attempts["attempt_id"] == name].iloc[0]
        local = row["attempted_at"].astimezone(ZoneInfo(zone_of(source["timezone"], None)))
        assert (row["weekday"], row["day_of_month"]) == (local.weekday(), local.day), name


def test_a_log_with_no_retries_gives_an_empty_dataset_with_every_column(whole):
    empty = dataset(frame_of([attempt(0)]))
    assert (len(empty), list(empty)) == (0, list(whole))


def test_an_unknown_currency_has_no_dollar_amount():
    log = [attempt(0, currency="XTS"), attempt(24, currency="XTS")]
    assert np.isnan(dataset(frame_of(log))["amount_usd"].item())


def test_a_retry_on_another_token_of_the_same_card_is_a_row_with_no_customer_named():
    card = {"customer_id": None, "fingerprint": "f"}
    paid = attempt(24, status="succeeded", payment_method_id="other", **card)
    rows = dataset(frame_of([attempt(0, **card), paid]))
    assert rows["succeeded"].to_dict() == {paid.attempt_id: True}
