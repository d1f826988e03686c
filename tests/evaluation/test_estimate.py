from dataclasses import replace
from datetime import time
from functools import cache

import msgspec
import numpy as np
import pytest

from benchmarks.comparison import cases, trials
from recoup.api.models import simulate
from recoup.domain.log import Log, frame_of
from recoup.domain.times import DAY, HOUR, NEVER, to_micros
from recoup.evaluation.comparison import bootstrap
from recoup.evaluation.comparison import estimate as estimating
from recoup.evaluation.comparison.estimate import Candidate, EvaluationSet, estimate
from recoup.evaluation.comparison.rollout import roll_out, snapshots_at_failure
from recoup.evaluation.comparison.trajectories import trajectories_of
from recoup.policy_gate.log_history import history_of
from recoup.scheduling.baseline import DailyRun, RetrySchedule
from recoup.scheduling.deployment import Strategy
from recoup.simulation.effects import bad_hours, bad_weekdays
from recoup.simulation.merchant import Merchant
from recoup.simulation.random_world import RandomWorld
from recoup.simulation.simulate import simulate as simulate_world
from tests.support.records import at, attempt, event, policy, updated

FIXED, RULES = (Candidate(name, Strategy(name, explores=False)) for name in ("fixed", "rules"))
SPARSE, SPARSE_POLICY = (
    Merchant(days=(3, 6, 9, 12)),
    "[schedule]\nmax_retries = 4\nwindow_days = 14",
)
FOUR = "[schedule]\nmax_retries = 4\nwindow_days = 28\n"


@pytest.fixture(autouse=True)
def quicker(monkeypatch):
    monkeypatch.setattr(estimating, "MAX_ROLLOUTS", 400)


def evaluation_set(log, text=FOUR, since=NEVER):
    rules = policy(text)
    return EvaluationSet.after(since, log.attempts, log.events, history_of(log, rules), rules)


def small(*attempts, events=(), text=FOUR):
    return evaluation_set(Log(frame_of(attempts), list(events)), text)


@cache
def merchant(explored):
    return simulate(2500, seed=5, retries=4, window_days=28, explored=explored, careless=0)


@cache
def weekday_cases():
    """Most weekdays are poor for a retry. The logs are one schedule's, the model's, and random."""
    world = RandomWorld(effects=(bad_weekdays(0.8, [0, 1, 3, 5, 6]),), retry_chance=0.45)
    return list(cases(world, SPARSE, customers=6000, seed=7))


def test_a_models_true_lift_is_found():
    trial = next(trials(weekday_cases()[2]))
    assert trial.truth.value > 5
    assert trial.comparison.verdict == "better" and trial.covers


def test_one_schedules_log_shows_the_loss_from_giving_up_but_not_from_other_waits():
    *_, half, late = trials(weekday_cases()[0])
    assert half.comparison.verdict == "worse" and half.covers
    assert late.comparison.difference is None


def test_a_model_is_not_believed_where_timing_means_nothing():
    case = weekday_cases()[0]
    log = simulate_world(
        3000, seed=8, world=RandomWorld(), merchant=replace(SPARSE, explored=1)
    ).log
    result = estimate(evaluation_set(log, SPARSE_POLICY), case.fixed, case.challengers[0])
    assert result.verdict == "inconclusive"
    assert result.difference.net_value.low < 0 < result.difference.net_value.high


def test_better_hours_are_found_on_one_schedules_log():
    world = RandomWorld(effects=(bad_hours(0.7, 18, 14),))
    data = evaluation_set(
        simulate_world(3000, seed=8, world=world, merchant=SPARSE).log, SPARSE_POLICY
    )
    fixed = weekday_cases()[0].fixed
    at_noon = RetrySchedule(SPARSE.days, DailyRun(time(12), local=True))
    baseline = msgspec.structs.replace(fixed.strategy.baseline, schedule=at_noon, segments=())
    result = estimate(data, fixed, Candidate("noon", fixed.strategy._replace(baseline=baseline)))
    assert result.verdict == "better"


def test_retries_bunched_into_one_day_are_worse_and_swapping_sides_mirrors_the_result():
    data = evaluation_set(merchant(1), FOUR + "fixed_days = [0.5, 1]")
    worse, better = estimate(data, RULES, FIXED), estimate(data, FIXED, RULES)
    assert (worse.verdict, better.verdict) == ("worse", "better")
    assert worse.difference.net_value.high == -better.difference.net_value.low
    assert "funds" in [cohort.name for cohort in worse.worse_cohorts]


def test_a_log_from_one_schedule_gives_that_schedules_own_recovery():
    data = evaluation_set(merchant(0))
    own = estimate(data, FIXED, FIXED).a
    finished = data.failures[: -len(data.failures) // 8]
    observed = 100 * trajectories_of(data.history, finished, 28).recovered.mean()
    assert own.support > 0.9
    assert own.figures.recovery.value == pytest.approx(observed, abs=4)


def test_a_log_from_one_schedule_has_no_overlap_with_another():
    result = estimate(evaluation_set(merchant(0), FOUR + "fixed_days = [0.5, 1]"), RULES, FIXED)
    assert result.verdict == "inconclusive" and "no estimate" in result.reason
    assert result.b.support < 0.3
    assert (result.difference, result.a.figures, result.b.figures) == (None, None, None)
    assert result.cohorts == []


def test_retries_that_a_model_timed_give_no_estimate_for_two_schedules():
    result = estimate(evaluation_set(merchant(1)), FIXED, RULES, model_served=True)
    assert result.difference is None and "A model may have timed" in result.reason


def test_an_interval_that_excludes_zero_but_not_the_margin_says_so(monkeypatch):
    monkeypatch.setattr(estimating, "MARGIN_POINTS", 100)
    result = estimate(evaluation_set(merchant(1), FOUR + "fixed_days = [0.5, 1]"), RULES, FIXED)
    assert result.verdict == "inconclusive" and "margin of 0.25 points" in result.reason


def test_no_payment_is_scored_by_a_model_that_saw_its_customer(monkeypatch):
    fits, fit, run_bootstrap, recorded = [], bootstrap.fit_evaluator, bootstrap.run_bootstrap, {}

    def recorded_bootstrap(trajectories, logged, customers, rows, *rest):
        recorded.update(
            customers=customers,
            rows=rows,
            result=run_bootstrap(trajectories, logged, customers, rows, *rest),
        )
        return recorded["result"]

    monkeypatch.setattr(bootstrap, "REPLICATES", 3)
    monkeypatch.setattr(bootstrap, "fit_evaluator", lambda *a: fits.append(a[2]) or fit(*a))
    monkeypatch.setattr(estimating, "run_bootstrap", recorded_bootstrap)
    result = estimate(evaluation_set(merchant(1)), FIXED, FIXED)
    assert (result.verdict, result.difference.net_value.high) == ("inconclusive", 0)
    for weights, recovered in zip(fits, recorded["result"][0][0].recovered, strict=True):
        scored = recorded["customers"][recorded["rows"][~np.isnan(recovered)]]
        assert len(scored) and set(scored).isdisjoint(recorded["customers"][weights > 0])


def test_only_soft_failures_after_training_in_a_currency_with_a_rate_are_compared():
    log = Log(
        frame_of(
            [
                attempt(0, payment_id="before"),
                attempt(30, payment_id="before"),
                attempt(25, "43", payment_id="stolen"),
                attempt(26, payment_id="own", initiator="customer"),
                attempt(27, payment_id="unrated", currency="XOF"),
                attempt(28, payment_id="wanted"),
            ]
        )
    )
    data = evaluation_set(log, since=to_micros(at(24)))
    assert data.history.facts["at"][data.failures].tolist() == [to_micros(at(28))]
    result = estimate(data, FIXED, RULES)
    assert result.verdict == "inconclusive" and "200 are needed" in result.reason
    assert "XOF" in result.notes[0]


def test_a_recovery_by_update_or_by_the_customer_is_not_attributed_to_timing():
    def attempt_on(name, hours, code="51", **fields):
        return attempt(hours, code, payment_id=name, payment_method_id=name, **fields)

    data = small(
        *(
            attempt_on(name, hours)
            for hours, name in enumerate(("timed", "updated", "own", "lost", "left"))
        ),
        attempt_on("timed", 24),
        attempt_on("timed", 48, status="succeeded"),
        attempt_on("updated", 49, status="succeeded"),
        attempt_on("own", 26, status="succeeded", initiator="customer"),
        attempt_on("lost", 27, "43"),
        attempt_on("lost", 60),
        events=[
            updated(30, payment_method_id="updated"),
            event(52, "payment_closed", payment_id="left"),
        ],
    )
    found = trajectories_of(data.history, data.failures, 28)
    assert found.timed.sum(axis=1).tolist() == [2, 0, 0, 1, 0]
    assert found.succeeded.any(axis=1).tolist() == [True, False, False, False, False]
    assert found.paid.tolist() == [False, True, True, False, False]
    assert found.terminal.any(axis=1).tolist() == [False, False, False, True, False]
    assert found.closed.tolist() == [False, False, False, False, True]
    assert found.open_days.tolist() == [2, 2, 1, 1, 2]


def test_rollouts_pass_the_gate_and_see_nothing_later():
    data = small(
        attempt(0, network="mastercard", advice_code="27"),
        attempt(30, status="succeeded"),
        attempt(
            1,
            "R01",
            payment_id="debit",
            payment_method_id="bank",
            method="ach",
            network=None,
            resolved_at=at(49),
        ),
        text=FOUR + "fixed_days = [1, 2, 3, 4]",
    )
    snapshots = snapshots_at_failure(
        data.frame, data.events, data.history, data.failures, data.policy
    )
    assert [one.status for one in snapshots[0].gate_input.attempts] == ["failed"]
    card, debit = roll_out(snapshots, FIXED.strategy, data.policy) - to_micros(at(0))
    # Advice 27 asks for four days each time. A debit has two retries, a day after each return.
    assert (card // DAY).tolist() == [4, 8, 12, 16]
    assert (debit[debit > 0] // HOUR).tolist() == [73, 145]
