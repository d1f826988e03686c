"""What a fit is asked for, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import xgboost as xgb

from recoup.model import Model
from recoup.numeric.arrays import Array
from recoup.training.calibration import CalibrationBin


class TrainingSample(NamedTuple):
    """Retries' MODEL_FEATURES, and whether each succeeded."""

    table: Array
    succeeded: Array


# Grows at most so many trees on the first sample, and stops after so many fail to help the second.
Trainer: TypeAlias = Callable[
    [dict[str, Any], TrainingSample, TrainingSample, int, int], xgb.Booster
]


@dataclass(frozen=True)
class FitOptions:
    """Only outcomes known before `until` are used.

    `customers` marks, by their numbers in the history, the only customers to learn from.
    `trainer` stands in for XGBoost in this process.
    """

    until: int | None = None
    seed: int = 0
    tune_seconds: float | None = None
    customers: Array | None = None
    trainer: Trainer | None = None


class TuningTrial(NamedTuple):
    params: dict[str, float]
    metrics: dict[str, float]


@dataclass(frozen=True)
class Fitted:
    """`trained_until` is when the last outcome that was used became known.

    `importance` is each feature's share of the trees' gain. `notes` are for the user.
    """

    model: Model
    trained_until: int
    notes: list[str]
    params: dict[str, float] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    calibration: list[CalibrationBin] = field(default_factory=list)
    importance: dict[str, float] = field(default_factory=dict)
    trials: list[TuningTrial] = field(default_factory=list)
