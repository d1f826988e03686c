from datetime import UTC, datetime, timedelta
from itertools import combinations, pairwise

import numpy as np
import pytest

from recoup.domain.times import DAY, HOUR, NEVER, local_date
from recoup.model import Model
from recoup.model.interface import PlanRequest
from recoup.model.predictor import PredictorSpec, constant
from tests.support.fitted import fitted, independent_fit, permits, plans
from tests.support.records import at, attempt

RUNS = 'runs.times = ["03:00", "09:30", "15:00", "21:00"]'
BRITISH = {"country": "GB", "currency": "GBP", "funding": "debit"}


def plan(*attempts, text="", model=None):
    (permit,) = permits(attempts, text=text)
    return permit, (model or fitted().model).plan([PlanRequest(permit)])[0]


def paid_on(day):
    """Declined every month from the 20th, and approved on the day after that day of the month."""
    attempts = []
    for month in (1, 2, 3, 4, 5):
        due = datetime(2026, month, 20, 14, tzinfo=UTC)
        for late in range(0, day - 19, 2) if month < 5 else [0]:
            own = {"payment_id": f"m{month}", "attempted_at": due + timedelta(late)} | BRITISH
            attempts.append(attempt(late, **own))
        if month < 5:
            own |= {"attempted_at": due + timedelta(day - 19), "status": "succeeded"}
            attempts.append(attempt(99, **own))
    return attempts


@pytest.mark.parametrize("days", [1, 7, 14, 21, 30, 60])
@pytest.mark.parametrize("retries", [1, 4, 19])
@pytest.mark.parametrize("limits", ["", RUNS, 'runs.quiet_hours = ["20:00-08:00"]'])
@pytest.mark.parametrize("fit", [fitted, independent_fit])
def test_every_planned_time_is_allowed(fit, days, retries, limits):
    text = f"schedule.window_days = {days}\nschedule.max_retries = {retries}\n{limits}"
    permit, made = plan(attempt(0), text=text, model=fit().model)
    assert 1 <= len(made.times) == len(made.probabilities) <= retries
    assert all(permit.allows(time) for time in made.times)
    for step, (one, other) in enumerate(pairwise(made.times)):
        assert other - one >= permit.gap_after(step)
    assert all(0 <= probability <= 1 for probability in made.probabilities)


@pytest.mark.parametrize("fit", [fitted, independent_fit])
def test_a_permit_of_one_instant_gets_that_instant(fit):
    (permit,) = permits([attempt(0)])
    only = permit._replace(intervals=[(permit.earliest + 7, permit.earliest + 7)])
    assert fit().model.plan([PlanRequest(only)])[0].times == [permit.earliest + 7]


def test_a_plan_that_saves_retries_ends_where_no_time_is_left():
    permit, made = plan(attempt(0, amount_minor=100))
    assert len(made.times) < permit.retries_left
    assert made.times[-1] > permit.latest - permit.gap_after(len(made.times) - 1)


def test_more_is_spent_on_what_is_worth_more():
    cheap = len(plan(attempt(0, amount_minor=200))[1].times)
    assert cheap < len(plan(attempt(0, amount_minor=20_000))[1].times)
    kept = plan(attempt(0, amount_minor=200), text="schedule.subscriber_value = 200")
    free = plan(attempt(0, amount_minor=200), text="schedule.retry_cost = 0")
    assert cheap < min(len(kept[1].times), len(free[1].times))


@pytest.mark.parametrize("payday", [25, 28])
def test_a_retry_waits_for_the_customers_own_payday(payday):
    made = plan(*paid_on(payday), text="schedule.max_retries = 2")[1]
    # 25 May 2026 is a holiday after a weekend, so that pay comes on the 22nd.
    first = local_date(made.times[0], "Europe/London")
    assert first.month == 5
    assert {25: 22, 28: 28}[payday] <= first.day <= payday + 2
    assert made.probabilities[0] > 0.5


def test_an_outage_is_retried_sooner_than_a_lack_of_funds():
    assert plan(attempt(0, "91"))[1].times[0] + DAY < plan(attempt(0, "51"))[1].times[0]


def test_retries_are_spaced_by_a_wait_that_the_issuer_asked_for():
    made = plan(attempt(0, network="mastercard", advice_code="27", amount_minor=50_000))[1]
    assert min(np.diff(made.times)) >= 4 * DAY


@pytest.mark.parametrize("attempts", [[attempt(0)], [attempt(0, "05")], paid_on(28)])
def test_the_plan_is_as_good_as_the_best_of_all_daily_schedules(attempts):
    # What the trees say depends on which times are scored together, so they are left out.
    bare = {"correction": PredictorSpec(), "pay_cycle_weight": constant(1)}
    model = Model(fitted().model.parts.with_spec(**bare))
    permit, made = plan(*attempts, text="schedule.max_retries = 3", model=model)
    days = range(permit.state.last_at + DAY + 5 * HOUR, permit.latest, DAY)
    times = np.array([[*made.times, NEVER, NEVER][:3], *combinations([*days, permit.latest], 3)])
    failures = np.full(len(times), permit.state.decline)
    reached, probabilities = model.outlook(permit.history, failures, times)
    values = (reached * (probabilities - 25 / 2000)).sum(axis=1)
    assert values[0] >= values.max() - 0.003 > np.median(values)


def test_a_plan_does_not_depend_on_the_rest_of_its_batch():
    histories = [paid_on(25), [attempt(0, "05")], paid_on(28), [attempt(0), attempt(30)]]
    together = plans(fitted().model, *histories)
    assert together == [plan(*own)[1] for own in histories]


def test_a_new_issuer_country_or_bare_record_still_gets_a_plan():
    bare = attempt(0, customer_id=None, country=None, network=None)
    for first in (bare, attempt(0, country="NZ", issuer="Unheard of", funding="prepaid")):
        assert plan(first)[1].times


def test_what_the_log_did_not_cover_is_not_planned():
    pix = attempt(0, None, method="mercado_pago", processor=None, decline_code="insufficient_funds")
    assert plan(pix)[1] == "thin_cohort"
    assert plan(attempt(0, attempted_at=at(24 * 365 * 20)))[1] == "outside_calendar"
    assert plan(attempt(0), model=Model())[1] == "thin_cohort"


def test_the_reasons_mention_the_payday():
    reasons = plan(*paid_on(28), text="schedule.max_retries = 2")[1].reasons
    assert "has just been paid" in reasons[0]
    assert "2 of the 2 retries" in reasons[-1]
