"""A quick form of the benchmark: a tenth of the payments, and a lift larger in proportion."""

import numpy as np
import pytest

from benchmarks.arms import Pool

PAYMENTS, LIFT = 2000, 3 * 10**0.5


@pytest.fixture(scope="module")
def trials():
    pool = Pool.simulate("default", 3 * PAYMENTS)
    return [pool.trial(PAYMENTS, LIFT, seed) for seed in range(40)]


def test_the_interval_has_at_least_90_percent_coverage(trials):
    assert np.mean([trial.covers for trial in trials]) >= 0.9


def test_the_experiment_has_80_percent_power(trials):
    assert trials[0].truth == pytest.approx(LIFT, abs=0.1)
    assert np.mean([trial.detected for trial in trials]) >= 0.8
