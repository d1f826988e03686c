from datetime import time

import pytest

from recoup.domain.times import HOUR, to_micros
from recoup.policy_gate.gate import GateInput, evaluate
from recoup.scheduling.baseline import BaselineSegment, DailyRun, RetrySchedule, fixed_times
from recoup.scheduling.context import DecisionContext
from recoup.scheduling.deployment import Deployment
from recoup.scheduling.scheduler import decide
from tests.scheduling.test_strategies import FakeModel
from tests.support.baselines import baseline
from tests.support.records import at, attempt, hours_of, policy

USUAL = baseline()


def case(attempts):
    return GateInput(attempts[-1].payment_id, to_micros(attempts[-1].attempted_at), attempts)


def remaining_hours(attempts, own=USUAL, text=""):
    permit = evaluate([case(attempts)], policy(text))[0].ruling
    return [(when - to_micros(at(0))) / HOUR for when in fixed_times(permit, own)]


@pytest.mark.parametrize(
    ("attempts", "text", "hours"),
    [
        ([attempt(0)], "", [24, 72, 120, 168]),
        ([attempt(0), attempt(25)], "", [72, 120, 168]),
        ([attempt(0), attempt(200)], "", [224, 248, 272]),
        ([attempt(0)], "schedule.fixed_days = [2, 4]", [48, 96]),
        ([attempt(0)], "schedule.max_retries = 2", [24, 72]),
        ([attempt(0)], "schedule.window_days = 4", [24, 72, 95.75]),
        ([attempt(0, "91")], "", [24, 72, 120, 168]),
        (
            [attempt(0, "91")],
            "schedule.error_waits_hours.issuer_unavailable = [2, 5]\nschedule.max_retries = 3",
            [2, 7, 19],
        ),
    ],
)
def test_the_remaining_times_follow_the_baseline_within_the_policy(attempts, text, hours):
    assert remaining_hours(attempts, text=text) == hours


def test_a_daily_run_counts_days_from_the_date_of_the_failure():
    # The failure is at 10:00 UTC, which is 06:00 in New York.
    assert remaining_hours([attempt(0)], baseline((1, 3), DailyRun(time(6)))) == [20, 68]
    assert remaining_hours([attempt(0)], baseline((1,), DailyRun(time(9), local=True))) == [27]
    assert remaining_hours([attempt(0)], baseline((1,), DailyRun(time(6), False, -18))) == [44]


def test_a_segment_is_chosen_by_the_first_failure():
    own = baseline(segments=(BaselineSegment({"bucket": ("generic",)}, RetrySchedule((2, 9))),))
    assert remaining_hours([attempt(0, "05"), attempt(48, "51")], own) == [216]
    assert remaining_hours([attempt(0, "51"), attempt(24, "05")], own) == [72, 120, 168]


@pytest.mark.parametrize(
    "fallback", ["no_model", "thin_cohort", "outside_calendar", "model_failed"]
)
def test_the_baseline_serves_in_place_of_a_model_and_explores_only_near_its_own_time(fallback):
    model = None if fallback == "no_model" else FakeModel(lambda permit: fallback)
    deployment = Deployment(model, baseline=USUAL)
    contexts = [DecisionContext(case([attempt(payment_id=f"i{k}")]), "dec_1") for k in range(100)]
    made = decide(contexts, policy(explore=0.5), deployment)
    assert {one.fallback for one in made} == {fallback}
    assert {hours_of(one.retry_at) for one in made if one.timing_method == "fixed"} == {24}
    explored = [hours_of(one.retry_at) for one in made if one.timing_method == "explore"]
    assert 12 <= min(explored) < 20 and 40 < max(explored) <= 48

    finished = DecisionContext(case([attempt(hours) for hours in (0, 24, 72, 120, 168)]), "dec_1")
    assert decide([finished], policy(explore=1), deployment)[0].reason == "schedule_finished"
