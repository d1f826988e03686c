import pytest

from recoup.domain.log import Log, frame_of
from recoup.features.observations import timed_retries
from recoup.policy_gate.log_history import history_of
from tests.support.records import at, attempt, event, policy, updated

PAID = {"status": "succeeded"}


def labels(*retries, events=(), first=None):
    attempts = [first or attempt(0), *retries]
    history = history_of(Log(frame_of(attempts), list(events)), policy())
    return history.facts["source"][timed_retries(history)].tolist()


def test_scheduled_retries_are_labels_and_first_attempts_are_not():
    assert labels(attempt(24), attempt(48, "91"), attempt(72, **PAID)) == [1, 2, 3]


def test_a_retry_that_meets_a_hard_decline_is_a_failure_and_the_next_is_not_a_label():
    assert labels(attempt(24, "43"), attempt(48, **PAID)) == [1]


@pytest.mark.parametrize(
    "retry",
    [
        attempt(24, initiator="customer", **PAID),
        attempt(24, initiator="customer"),
        attempt(24, trigger="manual", **PAID),
        attempt(24, details_changed=True, **PAID),
        attempt(24, payment_method_id="backup", **PAID),
        attempt(24, status="pending"),
        attempt(24, None, processor=None, decline_code="gateway_error"),
        attempt(24, None, decline_code="duplicate_transaction"),
    ],
)
def test_an_outcome_that_does_not_depend_on_timing_is_not_a_label(retry):
    assert labels(retry) == []


@pytest.mark.parametrize(
    "change", [updated(5), event(5, "payment_paid"), event(5, "payment_closed")], ids=str
)
def test_a_retry_after_an_update_or_the_payments_end_is_not_a_label(change):
    assert labels(attempt(24, **PAID), events=[change]) == []


def test_retries_on_an_updated_card_are_labels_again_once_it_has_been_declined():
    assert labels(attempt(24), attempt(48, **PAID), events=[updated(5)]) == [2]


def test_a_retry_made_before_the_decline_was_known_is_not_a_label():
    assert labels(attempt(24, **PAID), first=attempt(0, resolved_at=at(30))) == []


def test_a_retry_after_an_outage_is_a_label():
    outage = attempt(0, None, processor=None, decline_code="gateway_error")
    assert labels(attempt(2, **PAID), first=outage) == [1]
