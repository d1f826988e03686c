from msgspec.structs import astuple

from recoup.domain.log import COLUMN_TYPES, attempts_of
from recoup.ledger import as_log
from tests.support.records import Billing, at, attempt, event
from tests.support.stored import stored_facts


def test_the_columns_hold_what_joining_each_record_gives(database_url, monkeypatch):
    monkeypatch.setattr(as_log, "_CHUNK_ROWS", 3)
    billing = Billing(database_url)
    billing.wait_for(decision := billing.ask(attempt(0, issuer='Bänk "A"\u2028', three_ds=True)))
    billing.confirm(decision.decision_id)
    debit = {"payment_id": "debit", "payment_method_id": "ba", "method": "ach", "network": None}
    billing.tell(
        attempt(
            billing.hours, attempt_id="ch_1", decision_id=decision.decision_id, status="succeeded"
        ),
        attempt(1, status="succeeded", **debit),
        event(9, "payment_returned", payment_id="debit", attempt_id="debit-1", response_code="R01"),
        attempt(2.0000001, payment_id="odd", propensity=1, resolved_at=at(3), initiator="customer"),
        attempt(4, payment_id="big", amount_minor=10**15, billing_period_days=7, trigger="manual"),
    )
    expected, events = stored_facts(billing)
    with billing.ledger.reading() as connection:
        log = as_log.ledger_as_log(connection, billing.policy)
    assert (len(expected), log.events) == (5, events)
    assert set(map(astuple, attempts_of(log.attempts))) == set(map(astuple, expected))
    assert all(log.attempts[name].dtype == kind for name, kind in COLUMN_TYPES.items())
