from collections import Counter
from dataclasses import dataclass

import pytest

from recoup.domain.times import HOUR, to_micros
from recoup.model.interface import Plan
from recoup.policy_gate.gate import GateInput
from recoup.scheduling.arms import Arm
from recoup.scheduling.context import DecisionContext
from recoup.scheduling.deployment import Deployment, LoadedExperiment
from recoup.scheduling.scheduler import decide
from tests.support.experiments import WEEK, experiment
from tests.support.records import at, attempt, policy

ALL_FIXED = [Arm("control", "fixed", 1.0)]


@dataclass
class WaitingModel:
    """A model that waits as many hours as its version says."""

    version: str

    def plan(self, requests):
        wait = int(self.version) * HOUR
        return [Plan([request.permit.earliest + wait], [0.5], {}) for request in requests]


def decision(attempts, *experiments, text="", explore=0):
    deployment = Deployment(
        WaitingModel("1"), [LoadedExperiment(one, WaitingModel) for one in experiments]
    )
    case = GateInput("inv", to_micros(attempts[-1].attempted_at), attempts)
    return decide([DecisionContext(case, "dec_1")], policy(text, explore), deployment)[0]


def test_customers_are_split_by_the_shares():
    arms = [Arm("c", "fixed", 0.7), Arm("a", "1", 0.2), Arm("b", "2", 0.1), Arm("s", "3", 0)]
    trial = experiment(arms)
    counts = Counter(trial.arm_index(f"cus_{number}") for number in range(20_000))
    shares = [counts[index] / 20_000 for index in range(4)]
    assert shares == pytest.approx([0.7, 0.2, 0.1, 0], abs=0.01)


def test_the_draw_is_the_same_in_every_release():
    trial = experiment()
    assert (
        "".join(str(trial.arm_index(f"cus_{n}")) for n in range(24)) == "111010100011011100110000"
    )


def test_assignments_are_independent_between_experiments():
    one, other = experiment(name="one"), experiment(name="other")
    same = sum(one.arm_index(f"cus_{n}") == other.arm_index(f"cus_{n}") for n in range(4000))
    assert same == pytest.approx(2000, abs=120)


def test_a_customer_keeps_their_arm_on_every_card_and_at_every_step():
    trial = experiment([Arm("control", "fixed", 0.5), Arm("treatment", "2", 0.5)])
    seen = set()
    for customer in (f"cus_{number}" for number in range(12)):
        tries = [attempt(h, customer_id=customer, payment_method_id=f"pm{h}") for h in (0, 30, 60)]
        made = [decision(tries[:count], trial) for count in (1, 2, 3)]
        (own,) = {(one.experiment, one.arm, one.timing_method, one.model_version) for one in made}
        assert own[1] == trial.arms[trial.arm_index(customer)].name
        seen.add(own)
    assert seen == {("trial", "control", "fixed", None), ("trial", "treatment", "model", "2")}


@pytest.mark.parametrize(
    ("first_failure", "inside"), [(-1, True), (0, True), (4 * WEEK - 1, True), (4 * WEEK, False)]
)
def test_an_experiment_serves_payments_that_first_failed_before_it_closes(first_failure, inside):
    made = decision([attempt(first_failure), attempt(first_failure + 30)], experiment(ALL_FIXED))
    assert (made.experiment, made.model_version) == (("trial", None) if inside else (None, "1"))


@pytest.mark.parametrize(
    ("first", "inside"),
    [({}, True), ({"code": "05"}, False), ({"country": "DE"}, False), ({"country": None}, False)],
)
def test_no_later_decline_moves_a_payment_into_or_out_of_a_cohort(first, inside):
    trial = experiment(ALL_FIXED, cohort={"bucket": ["funds"], "country": ["gb", "us"]})
    for later in ("51", "05"):
        assert bool(decision([attempt(0, **first), attempt(30, later)], trial).arm) == inside


@pytest.mark.parametrize("hours", [-30, 60 * WEEK])
def test_a_traffic_pin_takes_every_payment_old_or_new(hours):
    assert decision([attempt(hours)], experiment(ALL_FIXED, weeks=None)).timing_method == "fixed"


def test_a_shadow_is_recorded_and_changes_nothing():
    alone, shadowed = decision([attempt(0)]), decision([attempt(0)], experiment([Arm("s", "5", 0)]))
    assert (shadowed.retry_at, shadowed.model_version, shadowed.arm) == (alone.retry_at, "1", None)
    assert shadowed.shadow == {"s": at(6)}


def test_the_provider_s_arm_gets_no_retry_from_us():
    made = decision([attempt(0)], experiment([Arm("control", "provider", 1.0)]))
    assert (made.action, made.reason, made.arm) == ("stop", "provider_control", "control")


def test_the_provider_is_not_handed_a_payment_that_was_already_open():
    assert decision([attempt(-1)], experiment([Arm("control", "provider", 1.0)])).action == "retry"


def test_the_fixed_control_never_explores():
    assert decision([attempt(0)], experiment(ALL_FIXED), explore=1).timing_method == "fixed"


def test_no_arm_gets_past_the_gate():
    made = decision([attempt(0, "43")], experiment([Arm("all", "2", 1.0), Arm("s", "3", 0)]))
    assert (made.action, made.model_version, made.shadow) == ("stop", None, None)


def test_an_experiment_overrides_only_the_strategy_that_the_policy_had_when_it_started():
    arms, fixed = [Arm("all", "2", 1.0)], 'schedule.timing = "fixed"'
    assert decision([attempt(0)], experiment(arms, text=fixed), text=fixed).model_version == "2"
    assert decision([attempt(0)], experiment(arms), text=fixed).timing_method == "fixed"
