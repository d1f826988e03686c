"""Experiments that begin at START, and logs of made-up outcomes for them."""

import numpy as np

from recoup.domain.log import Log, frame_of
from recoup.domain.times import to_micros
from recoup.evaluation.experiments.enrolment import enrol
from recoup.evaluation.experiments.lifecycle import ExperimentDesign, new_experiment
from recoup.evaluation.experiments.measure import measure
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.scheduling.arms import Arm, AuditStamp, Criteria
from tests.support.records import DAY, at, attempt, policy

WEEK = 7 * DAY
HALVES = [Arm("control", "fixed", 0.5), Arm("treatment", "rules", 0.5)]


def experiment(arms=HALVES, name="trial", cohort=None, weeks=4, text="", **criteria):
    """Build an experiment, or a traffic pin if `weeks` is None."""
    design = ExperimentDesign(weeks=weeks, criteria=Criteria(**criteria)) if weeks else None
    return new_experiment(
        name, list(arms), cohort or {}, policy(text), AuditStamp("ann", at(0)), design
    )


def failure(number, hours=0, code="51", **fields):
    """An attempt at the payment, and by the customer, with this number."""
    ids = {"payment_id": f"inv{number}", "payment_method_id": f"pm{number}"}
    return attempt(hours, code, **ids | {"customer_id": f"cus{number}"} | fields)


def simulated_attempts(trial, probabilities, payments=600, **fields):
    """Failures spread over the experiment, each retried once with its arm's probability."""
    rng, attempts = np.random.default_rng(0), []
    for number in range(payments):
        hours, index = number * trial.weeks * WEEK / payments, trial.arm_index(f"cus{number}")
        status = "succeeded" if rng.random() < probabilities[index] else "failed"
        attempts += [
            failure(number, hours, **fields),
            failure(number, hours + DAY, status=status, arm=trial.arms[index].name, **fields),
        ]
    return attempts


def log_of(attempts, events=()):
    return Log(frame_of(attempts), list(events))


def result_of(trial, attempts, weeks=10, events=(), text=""):
    outcomes = Outcomes.of(log_of(attempts, events), policy(text), to_micros(at(weeks * WEEK)))
    return measure(enrol(trial, outcomes, None), outcomes)
