"""The planner for a merchant whose retries are independent, and whose log has one schedule."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from msgspec.structs import replace

from recoup.domain.times import DAY, HOUR, NEVER, to_datetime, to_micros
from recoup.model import Model
from tests.support.fitted import independent_fit, permits, plans
from tests.support.records import attempt

FOUR = "schedule.max_retries = 4"


def failure(hours=0, plan="basic", **fields):
    return attempt(hours, timezone="UTC", attributes={"plan": plan}, **fields)


def plan(first, model=None, text=FOUR, **request):
    return plans(model or independent_fit().model, [first], text=text, **request)[0]


def days_of(made, first):
    return (np.array(made.times) - to_micros(first.attempted_at)) / DAY


def test_fading_brings_the_retries_forward_but_not_within_hours_of_each_other():
    made = plan(failure())
    assert days_of(made, failure())[-1] < 6
    assert np.diff(days_of(made, failure()), prepend=0).min() > 0.7
    assert "habit_margin" not in made.features


@pytest.mark.parametrize("confirmed", [False, True])
def test_fading_is_given_as_a_reason_only_if_held_out_retries_confirmed_it(confirmed):
    parts = independent_fit().model.parts
    terms = [replace(term, confirmed=confirmed) for term in parts.spec.retry.terms]
    made = plan(failure(), Model(parts.with_spec(retry=replace(parts.spec.retry, terms=terms))))
    assert any("the longer they wait" in reason for reason in made.reasons) == confirmed


def test_an_attribute_moves_retries_to_its_own_weekdays_and_is_named():
    weekdays, reasons = {"pro": [], "basic": []}, []
    for day in range(7):
        for name, own in weekdays.items():
            made = plan(failure(24 * day, name), text="schedule.max_retries = 2")
            own += [to_datetime(at).weekday() for at in made.times]
            reasons += made.reasons if name == "pro" else []
    assert min(weekdays["pro"]) > 2 >= min(weekdays["basic"])
    assert any("with this `plan` are approved more often on" in reason for reason in reasons)


@pytest.mark.parametrize(
    "attributes", [None, {"plan": "never seen"}, {"plan": 3, "days_since_login": "n/a", "new": 1}]
)
def test_missing_new_or_mistyped_attributes_still_get_a_sensible_plan(attributes):
    made = plan(attempt(0, timezone="UTC", attributes=attributes))
    assert len(made.times) == 4
    assert 0.1 < made.probabilities[0] < 0.6


def test_the_plan_is_as_good_as_the_best_of_all_daily_schedules():
    parts = independent_fit().model.parts
    # With no uncertainty, the planner maximises the value that `outlook` gives.
    certain = Model(parts.with_spec(retry=replace(parts.spec.retry, variances={})))
    (permit,) = permits([failure(plan="pro")], text="schedule.max_retries = 3")
    made = plan(failure(plan="pro"), certain, "schedule.max_retries = 3")
    days = range(permit.state.last_at + DAY, permit.latest, DAY)
    times = np.array([[*made.times, NEVER][:3], *combinations(days, 3)])
    failures = np.full(len(times), permit.state.decline)
    reached, probabilities = certain.outlook(permit.history, failures, times)
    values = (reached * (probabilities - 25 / 2000)).sum(axis=1)
    assert values[0] >= values.max() - 0.002 > np.median(values)


def test_the_baseline_is_kept_unless_the_plan_is_clearly_better():
    best = plan(failure()).times
    nearly = [at + 60_000_000 for at in best]
    kept = plan(failure(), baseline=nearly)
    assert (kept.times, "is kept" in kept.reasons[0]) == (nearly, True)
    assert plan(failure(), baseline=[at + 6 * DAY for at in best]).times == best


def test_exploration_follows_its_propensities_and_does_not_waste_the_window():
    made = [plan(failure(), draw=draw) for draw in (np.arange(400) + 0.5) / 400]
    blocks = Counter(one.times[0] // (6 * HOUR) for one in made)
    for one in made:
        assert one.propensity == pytest.approx(blocks[one.times[0] // (6 * HOUR)] / 400, abs=0.006)
    assert len(blocks) >= 6
    assert np.quantile([days_of(one, failure())[0] for one in made], 0.95) < 7


def test_a_last_retry_explores_waits_that_the_log_never_tried():
    history = [failure(24 * day) for day in (0, 1, 3, 5)]
    draws = (np.arange(100) + 0.5) / 100
    last = [plans(independent_fit().model, history, text=FOUR, draw=draw)[0] for draw in draws]
    assert np.mean([days_of(one, history[0])[0] > 7.5 for one in last]) > 0.15
