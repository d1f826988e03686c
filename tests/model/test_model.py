import json
import subprocess
import sys

import numpy as np
import pytest

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log, attempts_of, frame_of
from recoup.domain.times import to_micros
from recoup.features.dataset import timing_dataset
from recoup.features.observations import observe, timed_retries
from recoup.features.retry import FEATURES
from recoup.model import Model
from recoup.model.interface import PlanRequest
from recoup.policy_gate.gate import GateInput, evaluate
from recoup.policy_gate.log_history import history_of
from tests.support.fitted import fitted, history, plans, simulation
from tests.support.records import at, attempt, policy


def test_a_request_gets_the_features_and_probability_that_its_retry_had_in_training():
    model, log, indices = fitted().model, simulation().log, timed_retries(history())
    dataset = timing_dataset(log.attempts, history(), policy().usd_rates)
    dataset["chance"] = model.probabilities(history(), indices)
    late = dataset[dataset["chance"].notna()].tail(4000)
    compared = 0
    for _, row in late.sample(40, random_state=2).iterrows():
        own = attempts_of(log.attempts[log.attempts["customer_id"] == row["customer_id"]])
        now, retry_at = row["decided_at"], to_micros(row["attempted_at"])
        sent = [a for a in own if (a.resolved_at or a.attempted_at) <= now]
        tokens = {a.payment_method_id for a in own}
        events = [e for e in log.events if e.payment_method_id in tokens and e.occurred_at <= now]
        case = GateInput(row["payment_id"], to_micros(now), sent, events, proposed_at=retry_at)
        permit = evaluate([case], policy())[0].ruling
        if hasattr(permit, "intervals"):
            (plan,) = model.plan([PlanRequest(permit)])
            numbers = [name for name in FEATURES if not name.endswith("answer")]
            expected = row[numbers].astype(float).fillna(-1).tolist()
            assert [plan.features[name] for name in numbers] == pytest.approx(expected, abs=1e-3)
            assert plan.probabilities[0] == pytest.approx(row["chance"], abs=1e-5)
            compared += 1
    assert compared > 25


def test_a_probability_uses_only_outcomes_known_at_its_decision_whatever_else_is_scored():
    slow = attempt(-48, payment_id="slow", resolved_at=at(30))
    own = [attempt(-700, payment_id="old"), attempt(0), attempt(24), attempt(48), attempt(72)]

    def probabilities(attempts, wanted=slice(None)):
        made = history_of(Log(frame_of(attempts), []), policy())
        return fitted().model.probabilities(made, timed_retries(made)[wanted])

    without, together = probabilities(own), probabilities([slow, *own])
    np.testing.assert_allclose(together[:2], without[:2], rtol=1e-5)
    assert abs(together[2] - without[2]) > 1e-4
    np.testing.assert_allclose(together[2:], probabilities([slow, *own], slice(2, None)), rtol=1e-5)


def test_an_attempt_that_is_no_timed_retry_has_no_probability():
    first = np.flatnonzero(observe(history()).row_of >= 0)[:1]
    assert np.isnan(fitted().model.probabilities(history(), first)).all()


@pytest.fixture
def saved(tmp_path):
    fitted().model.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_saved_model_plans_as_it_did(saved):
    asked = [attempt(0)], [attempt(0, "05"), attempt(30)]
    loaded = Model.load(saved, "7")
    loaded.warm_up()
    assert (loaded.version, plans(loaded, *asked)) == ("7", plans(fitted().model, *asked))


def test_an_empty_model_can_be_saved_and_served(tmp_path):
    Model().save(tmp_path)
    loaded = Model.load(tmp_path, "1")
    loaded.warm_up()
    assert plans(loaded, [attempt(0)]) == ["thin_cohort"]


def test_loading_imports_no_training_library(saved):
    script = (
        f"import sys; from recoup.model import Model; Model.load({str(saved)!r}, '1');"
        "print({'pandas', 'xgboost', 'sklearn', 'holidays'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 99}, "upgrade"), ({"calendars": []}, "one model"), ({"first_day": "x"}, "read")],
)
def test_a_model_that_is_newer_or_mixed_up_is_refused(saved, change, message):
    header = saved / "model.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | change))
    with pytest.raises(InvalidInputError, match=message):
        Model.load(saved, "1")


def test_a_cut_off_model_is_refused(saved):
    arrays = saved / "arrays.npz"
    arrays.write_bytes(arrays.read_bytes()[:5000])
    with pytest.raises(InvalidInputError, match="cannot be read"):
        Model.load(saved, "1")


def test_a_model_that_uses_a_feature_from_a_later_release_is_refused(saved):
    header = saved / "model.json"
    header.write_text(header.read_text().replace('"weekday"', '"moon_phase"'))
    with pytest.raises(InvalidInputError, match="moon_phase"):
        Model.load(saved, "1")
