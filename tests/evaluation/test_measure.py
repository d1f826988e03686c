import msgspec
import pytest
from msgspec.structs import replace

from recoup.evaluation.experiments.enrolment import assigned_arms
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.policy_gate.gate import GateInput
from recoup.scheduling.arms import Arm, AuditStamp
from recoup.scheduling.decision_record import customer_of
from tests.support.experiments import (
    WEEK,
    experiment,
    failure,
    log_of,
    result_of,
    simulated_attempts,
)
from tests.support.records import DAY, at, event, policy

TRIAL = experiment()
AHEAD = simulated_attempts(TRIAL, (0.3, 0.7))


def verdict(result):
    return result.contrasts[0].verdict


def kinds(result):
    return [flag.kind for flag in result.flags]


def test_a_clear_lift_is_better_and_its_interval_has_the_truth():
    result = result_of(TRIAL, AHEAD)
    lift = result.contrasts[0].lift
    assert (result.status, verdict(result), result.flags) == ("finished", "better", [])
    assert lift.net.low < 40 < lift.net.high
    assert lift.recovery == lift.net
    assert lift.retries.value == 0


@pytest.mark.parametrize(
    ("weeks", "status", "counted"),
    [(2.9, "running", 0), (3, "running", 151), (3.9, "running", 151), (5, "finishing", 451)],
)
def test_only_payments_whose_window_had_ended_by_a_weekly_look_count(weeks, status, counted):
    result = result_of(TRIAL, AHEAD, weeks)
    assert (result.status, result.counted) == (status, counted)
    assert result.next_look_at == at((int(weeks) + 1) * WEEK)


def test_nothing_is_accepted_before_four_weeks_count_but_harm_is_reported_at_once():
    early = result_of(TRIAL, AHEAD, 5)
    assert early.contrasts[0].lift.net.low > 0
    assert verdict(early) == "inconclusive"
    assert verdict(result_of(TRIAL, simulated_attempts(TRIAL, (0.8, 0.2)), 3)) == "worse"


def test_a_bank_debit_counts_only_once_its_last_retry_could_have_settled():
    debits = simulated_attempts(TRIAL, (0.3, 0.7), method="sepa_debit", network=None, code="AM04")
    assert result_of(TRIAL, debits, 4).counted == result_of(TRIAL, AHEAD, 3).counted


def test_a_provider_that_retries_for_longer_than_the_policy_is_waited_for():
    late = [replace(a, attempted_at=a.attempted_at + (at(20 * DAY) - at(0))) for a in AHEAD[1::2]]
    assert result_of(TRIAL, AHEAD[::2] + late, 6).status == "finishing"


@pytest.mark.parametrize(
    ("criteria", "expected"),
    [
        ({"min_lift": 20}, "better"),
        ({"min_lift": 39}, "inconclusive"),
        ({"max_extra_retries": 0.5}, "better"),
        ({"max_extra_retries": -0.5}, "inconclusive"),
    ],
)
def test_acceptance_follows_the_criteria_fixed_at_launch(criteria, expected):
    assert verdict(result_of(experiment(**criteria), AHEAD)) == expected


def test_a_payment_counts_for_its_arm_even_if_it_was_never_retried():
    refused = [failure(number, DAY, "43") for number in range(1000, 1600)]
    result = result_of(TRIAL, AHEAD + refused)
    assert result.counted == 1200
    assert result.contrasts[0].lift.net.low < 20 < result.contrasts[0].lift.net.high


def test_recoveries_that_are_disputed_are_no_lift():
    won = [a for a in AHEAD if a.status == "succeeded" and a.arm == "treatment"]
    disputes = [event(5 * WEEK, "payment_disputed", payment_id=a.payment_id) for a in won]
    result = result_of(TRIAL, AHEAD, events=disputes)
    assert result.contrasts[0].lift.recovery.low > 0
    assert verdict(result) == "worse"


def test_payments_outside_the_time_or_the_cohort_are_not_enrolled():
    outside = [failure(1000, -1), failure(1001, 4 * WEEK), failure(1002, 5, country="DE")]
    assert result_of(experiment(cohort={"country": ["us"]}), AHEAD + outside).payments == 600


def test_payments_that_were_open_at_a_stop_never_count():
    result = result_of(replace(TRIAL, stopped=AuditStamp("bo", at(3.5 * WEEK))), AHEAD)
    assert (result.status, result.counted, result.next_look_at) == ("stopped", 151, None)


def test_an_arm_that_lost_its_payments_fails_the_sample_ratio_check():
    lost = {a.payment_id for a in AHEAD if a.arm == "control" and a.status == "failed"}
    result = result_of(TRIAL, [a for a in AHEAD if a.payment_id not in sorted(lost)[:120]])
    assert (kinds(result), verdict(result)) == (["sample_ratio"], "inconclusive")


def test_arms_that_no_record_names_prove_nothing():
    result = result_of(TRIAL, [replace(a, arm=None) for a in AHEAD])
    assert (kinds(result), verdict(result)) == (["not_served"], "inconclusive")
    assert msgspec.to_builtins(result.flags[0])["spoils"] is True


def test_a_change_of_policy_or_of_the_merchant_s_routing_is_flagged():
    assert kinds(result_of(TRIAL, AHEAD, text="schedule.gap_hours = 2")) == ["policy_changed"]
    moved = [failure(n, n / 2, processor="stripe" if n < 600 else "adyen") for n in range(1200)]
    assert set(kinds(result_of(TRIAL, moved))) == {"routing_changed"}


def test_a_currency_with_no_rate_is_left_out_of_net_value_and_said_to_be():
    rich = [failure(n, DAY, currency="XAU", amount_minor=10**12) for n in range(1000, 1020)]
    result = result_of(TRIAL, AHEAD + rich)
    assert kinds(result) == ["no_rate"]
    assert result.contrasts[0].lift.net.low < 40 < result.contrasts[0].lift.net.high


def test_harm_to_one_cohort_shows_beside_an_overall_gain():
    hurt = simulated_attempts(TRIAL, (0.9, 0.1), 900, country="DE")[1200:]
    cohorts = {
        one.name: one.lift.net for one in result_of(TRIAL, AHEAD + hurt).contrasts[0].cohorts
    }
    assert cohorts["DE"].high < 0 < cohorts["US"].low


def test_each_of_several_treatments_is_measured_against_the_control():
    trial = experiment([Arm("c", "fixed", 0.4), Arm("a", "1", 0.3), Arm("b", "2", 0.3)])
    found = result_of(trial, simulated_attempts(trial, (0.5, 0.9, 0.1))).contrasts
    assert [(one.treatment.arm.name, one.verdict) for one in found] == [
        ("a", "better"),
        ("b", "worse"),
    ]


def test_the_analysis_assigns_the_arm_that_the_decision_did_with_or_without_a_customer_id():
    firsts = [failure(n, n, customer_id=None) for n in range(60)]
    later = [
        failure(n, n + 99, payment_method_id=f"new{n}", customer_id=f"c{n}" if n % 2 else None)
        for n in range(60)
    ]
    outcomes = Outcomes.of(log_of(firsts + later), policy())
    keys = [customer_of(GateInput(a.payment_id, 0, firsts + later)) for a in firsts]
    assert list(assigned_arms(TRIAL, outcomes, outcomes.first_attempts)) == [
        TRIAL.arm_index(k) for k in keys
    ]
