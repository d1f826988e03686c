import numpy as np
import pytest
import xgboost as xgb

from recoup.model.predictor import (
    PredictorSpec,
    Term,
    build_predictor,
)
from recoup.training.fitting.boosting import boosted_from
from tests.support.predictors import margins_of

NAMES = ["amount", "issuer", "hour"]


@pytest.mark.parametrize("seed", range(4))
def test_the_compiled_trees_give_xgboosts_own_margins(seed):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([rng.normal(size=3000), *rng.integers(0, [[12], [24]], (2, 3000))])
    label = rng.logistic(size=3000) < rows[:, 0] + 2 * (rows[:, 1] % 3 == 0) * (rows[:, 2] > 9)
    matrix = xgb.DMatrix(rows, label, feature_types=["q", "c", "q"], enable_categorical=True)
    params = {
        "objective": "binary:logistic",
        "base_score": 0.5,
        "max_depth": 3 + seed,
        "nthread": 1,
    }
    booster = xgb.train(params, matrix, 15)
    spec = PredictorSpec(tuple(NAMES), boosted_from({}, booster).trees)
    assert any(tree.categories for tree in spec.trees)

    one_payment = np.column_stack([np.tile(rows[0, :2], (24, 1)), range(24)])
    for own, varies in ((rows, [True] * 3), (one_payment, [False, False, True])):
        expected = booster.inplace_predict(own, predict_type="margin")
        np.testing.assert_allclose(margins_of(spec, NAMES, own, varies), expected, atol=1e-5)
        # A later release may add features, and put them in any order.
        moved = np.column_stack([np.ones(len(own)), own[:, ::-1]])
        found = margins_of(spec, ["new", *NAMES[::-1]], moved, [False, *varies[::-1]])
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_term_is_looked_up_by_the_bins_of_its_two_features():
    term = Term("amount", "hour", [[1, 2, 3], [10, 20, 30]])
    spec = PredictorSpec(terms=[term], edges={"amount": [50], "hour": [6, 18]})
    rows = np.array([[49, 0, 18], [50, 0, 5], [-1e30, 0, 6], [900, 0, 23]])
    assert margins_of(spec, NAMES, rows, [True] * 3).tolist() == [3, 10, 2, 30]


def test_a_feature_that_this_release_lacks_is_refused_by_name():
    with pytest.raises(ValueError, match="moon_phase"):
        build_predictor(PredictorSpec(("moon_phase",)), NAMES)
