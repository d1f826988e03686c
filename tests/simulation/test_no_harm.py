"""Trained on one fixed schedule's log, the model must not lose to that schedule."""

import pytest

from benchmarks.random_merchants import monthly_gains, train_model
from recoup.simulation.effects import bad_hours, fading, fatigue, leaving
from recoup.simulation.merchant import Merchant
from recoup.simulation.random_world import RandomWorld
from recoup.simulation.simulate import simulate

TOLERATED_POINTS = 1


def first_month(world):
    """The model's gain in points of failed value, exploration included, and its standard error."""
    simulation = simulate(15_000, months=8, world=world, merchant=Merchant(days=(1, 3, 5, 7)))
    return monthly_gains(simulation, train_model, 1)[1]


@pytest.mark.parametrize(
    "world",
    [
        pytest.param(RandomWorld(), id="no effect"),
        pytest.param(RandomWorld(effects=(fading(4),), retry_chance=0.45), id="fading"),
        pytest.param(RandomWorld(effects=(leaving(0.06), fatigue(0.2))), id="leaving and fatigue"),
    ],
)
def test_the_model_does_not_lose_to_the_logged_schedule(world):
    gain, error = first_month(world)
    assert gain > -TOLERATED_POINTS - 2 * error


def test_the_model_gains_from_a_strong_effect():
    gain, error = first_month(RandomWorld(effects=(bad_hours(0.8, 18, 14),)))
    assert gain > TOLERATED_POINTS + 2 * error
