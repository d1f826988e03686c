"""Rules that the naive checker does not cover: new methods, provider retries, runs, segments."""

import pytest

from recoup.domain.records import Attempt
from recoup.domain.times import to_datetime, to_micros
from recoup.policy_gate import gate
from recoup.policy_gate.gate import GateInput, Permit, evaluate
from recoup.policy_gate.merging import merge_reports
from recoup.policy_gate.rules import RULES
from tests.support.records import DAY, at, attempt, event, hours_of, policy, updated

ACH = {"method": "ach", "network": None}
PIX = {"method": "pix_automatico", "network": None, "decline_code": "insufficient_funds"}


def gate_result(*facts, now=50, text="", proposed=None, **options):
    events, loaded = [f for f in facts if not isinstance(f, Attempt)], policy(text)
    attempts = merge_reports([f for f in facts if isinstance(f, Attempt)], events, loaded)
    proposed_at = None if proposed is None else to_micros(at(proposed))
    return evaluate(
        [
            GateInput(
                "inv", to_micros(at(now)), attempts, events, proposed_at=proposed_at, **options
            )
        ],
        loaded,
    )[0]


def rule(*facts, **options):
    ruling = gate_result(*facts, **options).ruling
    return "retry" if isinstance(ruling, Permit) else f"{ruling.action} {ruling.rule_id}"


def allowed(*facts, **options):
    return [
        tuple(round(hours_of(to_datetime(t)), 3) for t in interval)
        for interval in gate_result(*facts, **options).allowed
    ]


def test_an_update_with_a_new_token_moves_the_payment_and_leaves_the_old_one_blocked():
    facts = attempt(0, "43"), updated(5, new_payment_method_id="new")
    assert rule(*facts) == "retry"
    assert gate_result(*facts).payment_method_id == "new"
    assert rule(*facts, payment_method_id="pm") == "stop decline.never_retry"


def test_the_old_token_stays_blocked_when_the_new_one_is_the_same_card():
    same_card = attempt(6, payment_method_id="new", fingerprint="f")
    facts = attempt(0, "43", fingerprint="f"), updated(5, new_payment_method_id="new"), same_card
    assert rule(*facts) == "retry"
    assert rule(*facts, payment_method_id="pm") == "stop decline.never_retry"


def test_a_cycle_of_updates_ends_at_the_latest_token():
    there, back = (
        updated(5, new_payment_method_id="new"),
        updated(6, payment_method_id="new", new_payment_method_id="pm"),
    )
    assert gate_result(attempt(0), there, back).payment_method_id == "pm"


def test_an_update_at_the_instant_of_a_hard_decline_does_not_lift_it():
    assert rule(attempt(0, "43"), updated(0)) == "stop decline.never_retry"


def test_a_move_to_another_card_does_not_lift_that_card_s_block():
    stolen = attempt(-9, "43", payment_id="old", payment_method_id="new")
    assert (
        rule(stolen, attempt(0), updated(5, new_payment_method_id="new"))
        == "stop decline.never_retry"
    )


def test_an_expired_token_that_was_replaced_is_blocked_for_later_payments():
    replaced = attempt(-9, "54", payment_id="old"), updated(-5, new_payment_method_id="new")
    assert rule(*replaced, attempt(0)) == "stop decline.hard"


def test_a_soft_decline_ends_the_wait_for_the_customer_only_if_someone_acted():
    assert rule(attempt(0, "54"), attempt(5)) == "stop decline.customer_action"
    assert rule(attempt(0, "54"), attempt(5, trigger="manual"), attempt(9)) == "retry"


def test_a_backup_is_not_charged_while_a_stopped_card_may_have_been():
    doubtful = attempt(0, "94", advice_code="do_not_try_again")
    assert rule(doubtful) == "stop decline.hard"
    assert rule(doubtful, payment_method_id="backup") == "hold payment.may_have_charged"


def test_a_second_report_cannot_soften_a_refusal_unless_it_is_the_fuller_one():
    lost = attempt(0, None, decline_code="lost_card")
    assert rule(lost, attempt(0, "51")) == "stop decline.never_retry"
    assert rule(attempt(0, None, decline_code="generic_decline"), attempt(0, "05")) == "retry"
    assert rule(lost, attempt(0, "51", decline_code="lost_card")) == "retry"


def test_changed_details_lift_a_block():
    assert rule(attempt(0, "14"), attempt(5, details_changed=True)) == "retry"


def test_a_backup_method_escapes_the_block_and_shares_the_budget():
    assert rule(attempt(0, "43"), payment_method_id="backup") == "retry"
    spent = [attempt(k) for k in range(9)]
    assert rule(*spent, payment_method_id="backup") == "stop schedule.max_retries"


def test_a_dispute_blocks_the_card_that_was_charged():
    paid = attempt(-900, payment_id="old", status="succeeded")
    dispute = event(-5, "payment_disputed", payment_id="old")
    assert rule(paid, dispute, attempt(0)) == "stop decline.hard"
    assert rule(paid, dispute, attempt(0, payment_method_id="other")) == "retry"


def test_a_returned_debit_has_failed_and_waits_a_day_from_its_return():
    debit = attempt(0, status="succeeded", **ACH)
    back = {"attempt_id": debit.attempt_id}
    assert allowed(debit, event(48, "payment_returned", response_code="R01", **back)) == [
        (72, 14 * DAY)
    ]
    assert (
        rule(debit, event(48, "payment_returned", response_code="R03", **back))
        == "stop ach.return_code"
    )


def test_a_person_may_not_present_again_what_the_rail_forbids():
    assert rule(attempt(0, "R08", **ACH), manual=True) == "stop ach.return_code"


@pytest.mark.parametrize(
    ("later_facts", "expected"),
    [
        ((), "hold payment.provider_retry"),
        ((attempt(10, trigger="manual"),), "hold payment.provider_retry"),
        ((attempt(24),), "retry"),
        ((event(2, "provider_retry_cancelled"),), "retry"),
    ],
)
def test_a_provider_s_retry_causes_a_hold_until_it_is_made_or_cancelled(later_facts, expected):
    assert (
        rule(attempt(0), event(1, "provider_retry_scheduled", retry_at=at(24)), *later_facts)
        == expected
    )


def test_a_pending_last_retry_holds_although_the_budget_is_spent():
    assert (
        rule(*(attempt(k) for k in range(8)), attempt(9, status="pending"))
        == "hold payment.pending"
    )


@pytest.mark.parametrize(
    ("due", "expected"),
    [
        (None, "stop payment.paid"),
        (1500, "retry"),
        (1501, "stop payment.paid"),
        (0, "stop payment.paid"),
    ],
)
def test_after_a_part_payment_only_the_rest_is_charged(due, expected):
    assert (
        rule(attempt(0), attempt(5, status="succeeded", amount_minor=500), amount_due_minor=due)
        == expected
    )


def test_a_sparse_report_leaves_the_card_under_its_network_s_limit():
    others = [attempt(-k, payment_id=f"old{k}", network="mastercard") for k in range(1, 10)]
    assert allowed(*others, attempt(0, network=None), now=0.1)[0][0] == 15


def test_pix_needs_a_mandate_that_allows_retries_and_assumes_a_short_period():
    assert (
        rule(attempt(0, None, mandate_forbids_retry=True, **PIX))
        == "stop pix_automatico.max_retries"
    )
    assert (
        rule(attempt(0, None, **PIX), attempt(24, None, **PIX)) == "stop pix_automatico.max_retries"
    )


RUNS = 'runs.times = ["09:00", "21:00"]\nruns.timezone = "Europe/London"\nschedule.window_days = 1'


def test_retries_are_timed_for_the_start_of_a_run_and_may_be_charged_while_it_lasts():
    assert allowed(attempt(0), now=1, text=RUNS) == [(10, 10), (22, 22)]
    assert rule(attempt(0), now=1, text=RUNS, proposed=10.4) == "retry"
    assert rule(attempt(0), now=1, text=RUNS, proposed=10.6) == "hold runs.times"


def test_quiet_hours_are_the_customer_s_and_may_pass_midnight():
    quiet = 'runs.quiet_hours = ["22:00-07:00"]\nschedule.window_days = 1'
    assert allowed(attempt(0, country="JP"), now=1, text=quiet) == [(1, 3), (12, 24)]


def test_a_held_proposal_says_when_it_would_be_allowed():
    ruling = gate_result(
        attempt(0, network="mastercard", advice_code="26"), now=1, proposed=5
    ).ruling
    assert (ruling.action, to_datetime(ruling.ask_again_at)) == ("hold", at(48))


def test_a_proposed_time_that_has_passed_is_held():
    assert rule(attempt(0), now=9, proposed=5) == "hold request.proposed_at"


SEGMENTS = """
[[segments]]
name = "germany"
owner = "payments"
country = "de"
schedule.window_days = 7

[[segments]]
name = "generic from the 6th"
owner = "risk"
bucket = ["generic"]
effective_from = 2026-05-06
schedule.window_days = 5
"""


@pytest.mark.parametrize(
    ("fields", "now", "days"),
    [
        ({}, 50, 14),
        ({"country": "DE"}, 50, 7),
        ({"code": "05"}, 1, 14),
        ({"code": "05", "country": "DE"}, 50, 5),
    ],
)
def test_the_last_matching_segment_in_force_wins(fields, now, days):
    assert allowed(attempt(0, **fields), now=now, text=SEGMENTS)[-1][1] == days * DAY


def test_a_rule_that_fails_allows_nothing(monkeypatch):
    monkeypatch.setattr(
        gate, "RULES", (*RULES, RULES[0]._replace(blocked=lambda state, effective: 1 / 0))
    )
    assert rule(attempt(0)) == "hold gate.rule_failed"


def test_a_payment_with_no_failure_is_not_retried():
    assert rule() == rule(attempt(0, payment_id="other")) == "stop payment.no_failure"
