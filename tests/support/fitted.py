"""A small simulated merchant and the model fitted to it, shared between tests."""

from functools import cache

from recoup.domain.times import to_micros
from recoup.policy_gate.gate import GateInput, evaluate
from recoup.policy_gate.log_history import history_of
from recoup.simulation.merchant import Merchant
from recoup.simulation.simulate import simulate
from recoup.training.fitting import FitOptions, fit_model
from tests.support.records import policy


@cache
def simulation():
    return simulate(6000, seed=5, merchant=Merchant(explored=0.7))


@cache
def history():
    return history_of(simulation().log, policy())


@cache
def fitted():
    return fit_model(history(), policy(), FitOptions())


def permits(*histories, text=""):
    """A permit for the last attempt of each list, evaluated as soon as its outcome is known."""
    cases = [
        GateInput(own[-1].payment_id, to_micros(own[-1].resolved_at or own[-1].attempted_at), own)
        for own in histories
    ]
    return [result.ruling for result in evaluate(cases, policy(text))]
