"""Release 0.1.0 stored a refund's charge and running total only inside the event's id.

`0.1.0/refunds.sql` is the ledger that it wrote for Stripe's webhooks about two partial refunds,
of 500 and 700, on one charge.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from recoup.domain.records import refund_event_id
from recoup.ledger.as_log import ledger_as_log
from tests.support.records import Billing, event

CHARGE = "ch_x000000001"
STORED_REFUNDS = [(CHARGE, 500, 500), (CHARGE, 700, 1200)]


@pytest.fixture
def billing(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as database:
        database.executescript((Path(__file__).parent / "0.1.0" / "refunds.sql").read_text())
    service = Billing(f"sqlite:///{tmp_path}/ledger.db")
    service.hours = 9
    yield service
    service.ledger.close()


def refund(hours, amount, total):
    """A refund as today's Stripe webhook handler reports it."""
    return event(
        hours,
        "payment_refunded",
        event_id=refund_event_id(CHARGE, total),
        payment_id="own_1",
        processor="stripe",
        attempt_id=CHARGE,
        amount_minor=amount,
        refunded_total_minor=total,
    )


def counted_refunds(billing):
    """The refunds in the log that reports and experiments are computed from."""
    with billing.ledger.reading() as connection:
        events = ledger_as_log(connection, billing.policy).events
    return sorted((one.attempt_id, one.amount_minor, one.refunded_total_minor) for one in events)


def test_a_stored_refund_is_read_with_its_charge_and_running_total(billing):
    events = [entry.event for entry in billing.timeline("own_1").entries if entry.event]
    assert [one.refunded_total_minor for one in events] == [500, 1200]
    assert counted_refunds(billing) == STORED_REFUNDS


def test_the_same_webhooks_sent_again_store_nothing(billing):
    assert billing.tell(refund(1, 500, 500), refund(2, 700, 1200)).stored == 0
    assert counted_refunds(billing) == STORED_REFUNDS


def test_a_repeat_with_a_later_time_counts_once_and_a_further_refund_is_added(billing):
    billing.tell(refund(8, 700, 1200), refund(8, 300, 1500))
    assert counted_refunds(billing) == [(CHARGE, 300, 1500), *STORED_REFUNDS]
