"""XGBoost, boosting from the habits' log-odds to correct what their structure misses."""

import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb

from recoup.model.pay_cycle.workspace import MARGIN, MODEL_FEATURES
from recoup.model.trees import trees_of
from recoup.numeric.arrays import Array
from recoup.training.fitting.results import FitOptions, TrainingSample, TuningTrial

# Every tree is walked for every slot of every decision, so their number and depth are capped.
MOST_TREES, _PATIENCE = 60, 8
DEFAULTS = {"max_depth": 4, "eta": 0.15, "min_child_weight": 30.0, "lambda": 50.0, "gamma": 3.0}
# More threads gain little at this size, and on a busy machine they are far slower.
_FIXED = {"objective": "binary:logistic", "base_score": 0.5, "max_bin": 64, "nthread": 1}
# The planner chases whatever the trees say, noise too. More than the first are kept only if their
# gain on later retries is at least this many standard errors.
_LEAST_EVIDENCE = 2.0


class Boosted(NamedTuple):
    trees: Array
    booster: bytes
    importance: dict[str, float]
    trial: TuningTrial


def boost(
    earlier: TrainingSample, later: TrainingSample, options: FitOptions, most: int = MOST_TREES
) -> tuple[Boosted, list[TuningTrial]]:
    """Trees grow on `earlier` until they stop helping on `later`. Also returns tuning's trials."""
    ends, tried = time.monotonic() + (options.tune_seconds or 0), []
    for params in _candidates(options.seed):
        began = time.monotonic()
        tried.append(_trial(params, earlier, later, options, most))
        if 2 * time.monotonic() - began >= ends or len(tried) == 100:
            break
    best = min(tried, key=lambda boosted: boosted.trial.metrics["stopping_log_loss"])
    return best, [boosted.trial for boosted in tried] if options.tune_seconds else []


def log_losses(margins: Array, succeeded: Array) -> Array:
    return np.logaddexp(0, np.where(succeeded, -1.0, 1.0) * margins)  # type: ignore[no-any-return]


def evidence(gains: Array) -> float:
    """How many standard errors the mean is above zero."""
    return float(gains.mean() * np.sqrt(len(gains)) / max(gains.std(), 1e-12))


def _candidates(seed: int) -> Iterator[dict[str, float]]:
    """The defaults, then a random search around them."""
    yield DEFAULTS
    rng = np.random.default_rng(seed)
    while True:
        varied = {
            name: round(value * 3 ** rng.uniform(-1, 1), 3) for name, value in DEFAULTS.items()
        }
        yield varied | {"max_depth": int(rng.integers(2, 7))}


def _matrix(sample: TrainingSample) -> xgb.DMatrix:
    return xgb.DMatrix(
        sample.table,
        sample.succeeded,
        base_margin=sample.table[:, MARGIN],
        feature_names=list(MODEL_FEATURES),
        nthread=1,
    )


def _grow(
    params: dict[str, Any], earlier: TrainingSample, later: TrainingSample, most: int, patience: int
) -> xgb.Booster:
    evals = [(_matrix(later), "later")]
    return xgb.train(
        params,
        _matrix(earlier),
        most,
        evals=evals,
        early_stopping_rounds=patience,
        verbose_eval=False,
    )


def _trial(
    params: dict[str, float],
    earlier: TrainingSample,
    later: TrainingSample,
    options: FitOptions,
    most: int,
) -> Boosted:
    grow, stopping = options.trainer or _grow, _matrix(later)
    booster = grow(params | _FIXED | {"seed": options.seed}, earlier, later, most, _PATIENCE)
    gains = log_losses(later.table[:, MARGIN], later.succeeded)
    gains -= _losses(booster[: booster.best_iteration + 1], stopping, later)
    booster = booster[: booster.best_iteration + 1 if evidence(gains) >= _LEAST_EVIDENCE else 1]
    raw = bytes(booster.save_raw("json"))
    trees = trees_of(json.loads(raw), int(params["max_depth"]))
    used = {name: np.sum(gain) for name, gain in booster.get_score("", "total_gain").items()}
    importance = {name: float(gain / sum(used.values())) for name, gain in used.items()}
    loss = float(_losses(booster, stopping, later).mean())
    return Boosted(
        trees,
        raw,
        importance,
        TuningTrial(params, {"stopping_log_loss": loss, "trees": len(trees)}),
    )


def _losses(booster: xgb.Booster, matrix: xgb.DMatrix, sample: TrainingSample) -> Array:
    return log_losses(booster.predict(matrix, output_margin=True), sample.succeeded)
