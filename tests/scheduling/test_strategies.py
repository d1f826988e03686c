from collections import Counter
from zoneinfo import ZoneInfo

import pytest

from recoup.domain.times import to_micros
from recoup.model.interface import Plan
from recoup.policy_gate.gate import GateInput
from recoup.scheduling import strategies
from recoup.scheduling.context import DecisionContext
from recoup.scheduling.deployment import Deployment
from recoup.scheduling.scheduler import decide
from tests.support.records import DAY, at, attempt, hours_of, policy, updated

FIXED = 'schedule.timing = "fixed"\n'


def decision(attempts, text="", model=None, explore=0, events=(), now=None):
    now = at(now) if now else attempts[-1].attempted_at
    case = GateInput(attempts[-1].payment_id, to_micros(now), attempts, events)
    return decide([DecisionContext(case, "dec_1")], policy(text, explore), Deployment(model))[0]


def always_failing(text="", explore=0, **fields):
    attempts, decisions = [attempt(0, **fields)], []
    while (last := decision(attempts, text, explore=explore)).retry_at:
        decisions.append(last)
        attempts.append(attempt(hours_of(last.retry_at), **fields))
    return decisions, last


def retry_hours(text="", **fields):
    return [hours_of(one.retry_at) for one in always_failing(text, **fields)[0]]


def test_the_fixed_schedule_is_even_by_default_and_leaves_time_to_confirm_the_last():
    assert retry_hours(FIXED + "schedule.max_retries = 4") == [84, 168, 252, 14 * DAY - 0.25]


def test_the_merchant_s_own_schedule_stops_after_its_last_day():
    decisions, last = always_failing(FIXED + "schedule.fixed_days = [1, 3, 5]")
    assert [hours_of(one.retry_at) for one in decisions] == [24, 72, 120]
    assert (last.action, last.reason) == ("stop", "schedule_finished")


def test_a_fixed_time_that_is_not_allowed_moves_to_the_next_that_is():
    advised = attempt(0, network="mastercard", advice_code="27")
    assert decision([advised], FIXED + "schedule.fixed_days = [1]").retry_at == at(4 * DAY)


@pytest.mark.parametrize(
    ("error", "hours"),
    [
        ("gateway_error", [48, 96, 144, 192]),
        ("issuer_unavailable", [72, 144, 216, 288]),
        ("communication_error", [4, 8, 32, 56]),
    ],
)
def test_errors_follow_their_own_fixed_waits(error, hours):
    assert retry_hours(FIXED, code=None, processor=None, decline_code=error)[:4] == hours


@pytest.mark.parametrize("days", [7, 14, 21, 30, 60])
@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_rules_use_the_window_in_the_customer_s_waking_hours(days, zone):
    decisions, _ = always_failing(
        f"schedule.window_days = {days}\nschedule.max_retries = 4", timezone=zone
    )
    assert len(decisions) == 4
    assert all(12 <= one.retry_at.astimezone(ZoneInfo(zone)).hour <= 20 for one in decisions)
    assert hours_of(decisions[-1].retry_at) > (days - 1) * DAY


def test_rules_try_again_sooner_after_an_outage_than_after_a_lack_of_funds():
    assert retry_hours(code="91")[0] < 8 < 24 < retry_hours(code="51")[0]


class FakeModel:
    version = "7"

    def __init__(self, answer):
        self.answer, self.asked = answer, 0

    def plan(self, requests):
        self.asked += len(requests)
        return [self.answer(request.permit) for request in requests]


def test_a_model_s_plan_is_shown_in_the_decision():
    model = FakeModel(
        lambda permit: Plan([permit.earliest, permit.latest], [0.4, 0.2], {"hour": 3})
    )
    made = decision([attempt(0)], model=model)
    assert (made.timing_method, made.model_version, made.success_probability) == ("model", "7", 0.4)
    assert [step.at for step in made.plan] == [made.retry_at, at(14 * DAY - 0.25)]


@pytest.mark.parametrize(
    ("model", "fallback"),
    [
        (None, "no_model"),
        (FakeModel(lambda permit: "thin_cohort"), "thin_cohort"),
        (FakeModel(lambda permit: 1 / 0), "model_failed"),
        (FakeModel(lambda permit: Plan([permit.earliest - 1], [0.9], {})), "model_failed"),
    ],
)
def test_a_missing_thin_or_broken_model_falls_back_to_rules_and_says_so(model, fallback):
    made, by_rules = (
        decision([attempt(0)], model=model),
        decision([attempt(0)], 'schedule.timing = "rules"'),
    )
    assert (made.timing_method, made.fallback, made.model_version) == ("rules", fallback, None)
    assert made.retry_at == by_rules.retry_at


def test_a_strategy_that_picks_a_forbidden_time_makes_no_decision(monkeypatch):
    monkeypatch.setattr(strategies, "rules_time", lambda permit: permit.earliest - 1)
    with pytest.raises(AssertionError, match="forbidden retry time"):
        decision([attempt(0)], 'schedule.timing = "rules"')


def test_a_refused_payment_never_reaches_the_model():
    model = FakeModel(lambda permit: "thin_cohort")
    made = decision([attempt(0, "43")], model=model)
    assert (made.action, made.success_probability, made.plan, model.asked) == (
        "stop",
        None,
        None,
        0,
    )


def test_an_update_is_tried_at_once_even_when_exploring():
    made = decision([attempt(0, "54")], events=[updated(9)], now=10, explore=1)
    assert (made.timing_method, made.retry_at) == ("immediate", at(10))


def test_exploration_takes_its_share_and_at_most_one_step_a_payment():
    runs = [always_failing(explore=0.2, payment_id=f"inv{k}")[0] for k in range(150)]
    assert 15 < sum(run[0].timing_method == "explore" for run in runs) < 45
    assert max(sum(one.timing_method == "explore" for one in run) for run in runs) == 1


def test_the_stored_propensity_is_how_often_that_part_of_day_is_drawn():
    exploring = policy("schedule.window_days = 2", explore=1)
    contexts = [
        DecisionContext(
            GateInput(f"i{k}", to_micros(at(0)), [attempt(payment_id=f"i{k}", country=None)]),
            "dec_1",
        )
        for k in range(1800)
    ]
    made = decide(contexts, exploring, Deployment())
    parts = Counter((one.retry_at.date(), one.retry_at.hour // 6) for one in made)
    assert {one.propensity for one in made} == {1 / len(parts)}
    assert all(abs(count / len(made) - 1 / len(parts)) < 0.03 for count in parts.values())
    assert decide(contexts[:5], exploring, Deployment()) == made[:5]
