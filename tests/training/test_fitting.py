import numpy as np
import pytest

from recoup.domain.log import Log, frame_of
from recoup.features.observations import observe
from recoup.features.retry import retry_features
from recoup.model.pay_cycle.parameters import ISSUER_PARAM_SIZES
from recoup.model.pay_cycle.workspace import MODEL_FEATURES
from recoup.policy_gate.log_history import history_of
from recoup.scheduling.deployment import Deployment
from recoup.simulation.backtest import Backtest
from recoup.simulation.merchant import Merchant
from recoup.simulation.simulate import simulate
from recoup.training.fitting import FitOptions, fit_model
from recoup.training.fitting.boosting import DEFAULTS, boost
from recoup.training.fitting.checks import check
from recoup.training.fitting.fit import split_by_time
from recoup.training.fitting.notes import support_notes
from recoup.training.fitting.pay_cycle.fit import Likelihood, sequences_of
from recoup.training.fitting.results import TrainingSample
from tests.support.fitted import fitted, history, simulation
from tests.support.records import attempt, policy


def test_the_model_beats_a_fixed_schedule_with_fewer_retries():
    backtest = Backtest(simulation(), policy())
    model, fixed = backtest.run(Deployment(fitted().model)), backtest.run(Merchant())
    assert model.lift_over(fixed)[0] > 1
    assert model.retries.sum() < 0.8 * fixed.retries.sum()


def test_the_probabilities_are_calibrated_on_the_latest_retries():
    metrics, bins = fitted().metrics, fitted().calibration
    assert metrics["log_loss"] < 0.92 * metrics["log_loss_of_constant"]
    assert metrics["calibration_error"] < 0.04
    assert bins[0].observed < 0.1 < 0.3 < bins[-1].observed
    assert sum(fitted().importance.values()) == pytest.approx(1)


def test_the_rate_at_which_waiting_customers_leave_is_learned():
    truth = simulation().truth.world.cancellations_per_day
    assert fitted().model.parts.pay_cycle.closing_rate == pytest.approx(truth, rel=0.3)


def test_the_split_is_by_time_and_keeps_payments_whole():
    observed = observe(history())
    split, rows = split_by_time(observed), observed.rows
    train, validation, test = (rows[part] for part in split[:3])
    assert train["opened_at"].max() < validation["opened_at"].min()
    assert rows["opened_at"][split.usable].max() < test["opened_at"].min()
    assert not set(rows["payment"][split.usable]) & set(test["payment"])
    assert not set(train["payment"]) & set(validation["payment"])
    assert len(train) + len(validation) + len(test) == len(observed.retries())


def test_nothing_known_after_until_reaches_the_model():
    log, until = simulation().log, int(np.median(history().facts["at"]))
    attempts = log.attempts.copy()
    later = attempts["attempted_at"].to_numpy("M8[us]").view(int) >= until
    attempts.loc[later, "status"] = "succeeded"
    one, other = (
        fit_model(own, policy(), FitOptions(until=until))
        for own in (history(), history_of(Log(attempts, log.events), policy()))
    )
    assert one.trained_until < until
    assert one.model.parts.booster == other.model.parts.booster
    assert all(map(np.array_equal, one.model.parts.pay_cycle, other.model.parts.pay_cycle))


@pytest.mark.parametrize(
    "attempts",
    [
        [attempt(0, status="succeeded")],
        [attempt(0, status="pending")],
        [attempt(0), attempt(24)],
        # Enough retries, but no later period to check on.
        [
            attempt(hours, payment_id=f"p{n}", payment_method_id=f"m{n}", customer_id=f"c{n}")
            for n in range(300)
            for hours in (0, 24)
        ],
    ],
)
def test_a_log_with_too_little_data_leaves_every_payment_to_the_rules(attempts):
    made = fit_model(history_of(Log(frame_of(attempts), []), policy()), policy(), FitOptions())
    assert made.model.parts.population.methods == ()
    assert "Every payment stays on rules" in made.notes[-1]


def test_a_thin_method_stays_on_rules_and_training_says_so():
    population, notes = fitted().model.parts.population, " ".join(fitted().notes)
    assert "card" in population.methods
    assert "bacs_debit" not in population.methods
    assert "bacs_debit stay on rules" in notes


def test_training_says_that_a_fixed_schedule_shows_little_about_other_waits():
    def notes(log_history):
        observed = observe(log_history)
        rows = observed.rows[observed.retries()]
        questions = observed.queries(rows["follows"])
        table = retry_features(observed.rows, questions, rows["at"], log_history.profiles, {})
        return " ".join(support_notes(table))

    assert "one fixed schedule" in notes(history_of(simulate(800, seed=1).log, policy()))
    assert "one fixed schedule" not in notes(history())


def sample(seed, effect):
    """The base probability is 0.2, and the first feature has this effect on the true log-odds."""
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(4000, len(MODEL_FEATURES))).astype(np.float32)
    table[:, MODEL_FEATURES.index("habit_margin")] = np.log(0.25)
    return TrainingSample(table, rng.logistic(size=4000) < np.log(0.25) + effect * table[:, 0])


def test_trees_learn_what_the_pay_cycle_model_misses_and_stop_at_noise():
    real, noise = (boost(sample(1, e), sample(2, e), FitOptions())[0] for e in (1, 0))
    assert len(real.trees) > 5
    assert real.importance[MODEL_FEATURES[0]] > 0.8
    assert len(noise.trees) == 1


def test_tuning_starts_from_the_defaults_and_keeps_the_best_trial():
    best, trials = boost(sample(1, 1), sample(2, 1), FitOptions(tune_seconds=2))
    assert trials[0].params == DEFAULTS
    assert best.trial == min(trials, key=lambda trial: trial.metrics["stopping_log_loss"])


def test_miscalibrated_or_uninformative_probabilities_are_caught():
    test = sample(3, 1)
    true = 1 / (1 + 4 * np.exp(-test.table[:, 0]))
    usual = test.succeeded.mean()
    assert check(test, true, usual)[2:] == (False, False)
    assert check(test, true * 0.7, usual).miscalibrated
    assert check(test, np.full(len(true), usual), usual).misleads


@pytest.mark.parametrize("part", [*ISSUER_PARAM_SIZES, "funds_curves", "emissions", "type_priors"])
def test_gradients_match_the_change_in_likelihood(part):
    observed = observe(history())
    known = fitted().model.known(history(), observed)
    sequences, has_decline = sequences_of(observed.rows, np.ones(len(observed.rows), bool))
    likelihood, sequences, pay_cycle = Likelihood(known), sequences[has_decline][:150], known.params
    name = "issuer_params" if part in ISSUER_PARAM_SIZES else part
    values = getattr(pay_cycle, name)
    if name == "issuer_params":
        direction = np.repeat(list(ISSUER_PARAM_SIZES), list(ISSUER_PARAM_SIZES.values())) == part
    else:
        direction = np.arange(values.shape[-1]) == 1
    step = (0.02 * direction * values * (1 - values)).astype(np.float32)
    if name == "type_priors":
        # Priors sum to one, so what one shape gains another loses.
        step = np.minimum(step, 0.02 * np.roll(values, 1, axis=-1))
        step -= np.roll(step, -1, axis=-1)
    up, down = (
        likelihood.evaluate(pay_cycle._replace(**{name: values + sign * step}), sequences)[1].sum()
        for sign in (1, -1)
    )
    gradient = (getattr(likelihood.evaluate(pay_cycle, sequences)[0], name) * step).sum()
    assert gradient == pytest.approx((up - down) / 2, rel=0.03, abs=5e-4)


def test_a_log_with_no_optional_fields_still_trains_and_training_says_what_is_missing():
    log, absent = simulation().log, ("customer_id", "issuer", "country", "timezone", "funding")
    bare = log.attempts.assign(
        **{name: log.attempts[name].cat.set_categories([]) for name in absent}
    )
    made = fit_model(history_of(Log(bare, log.events), policy()), policy(), FitOptions())
    assert made.metrics["log_loss"] < 0.95 * made.metrics["log_loss_of_constant"]
    assert sum("Most attempts have no" in note for note in made.notes) == 3


def test_trees_can_be_held_to_one_however_much_they_would_gain():
    assert len(boost(sample(1, 1), sample(2, 1), FitOptions(), most=1)[0].trees) == 1
