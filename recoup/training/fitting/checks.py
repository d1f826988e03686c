"""How a model's chances held up on the latest retries, which no part of it was fitted on."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.metrics import brier_score_loss, roc_auc_score

from recoup.model.pay_cycle.workspace import MARGIN
from recoup.numeric.arrays import Array
from recoup.training.calibration import CalibrationBin, calibration
from recoup.training.fitting.boosting import log_losses
from recoup.training.fitting.results import TrainingSample

# A model must take this share off the log loss of a constant chance, or it has found nothing.
_LEAST_SKILL = 0.01
_TOLERATED_ERROR = 0.03


class Checked(NamedTuple):
    """`misleads` means no better than giving every retry the same chance."""

    metrics: dict[str, float]
    calibration: list[CalibrationBin]
    miscalibrated: bool
    misleads: bool


def check(latest: TrainingSample, probabilities: Array, usual_chance: float) -> Checked:
    succeeded = latest.succeeded
    losses = log_losses(logit(probabilities), succeeded)
    constant = log_losses(logit(np.clip(usual_chance, 1e-3, 1 - 1e-3)), succeeded)
    bins = calibration(probabilities, succeeded)
    predicted, observed, counts = np.transpose(bins)
    error = float(np.average(abs(predicted - observed), weights=counts))
    noise = np.average(np.sqrt(predicted * (1 - predicted) / counts), weights=counts)
    metrics = {
        "log_loss": float(losses.mean()),
        "log_loss_without_trees": float(log_losses(latest.table[:, MARGIN], succeeded).mean()),
        "log_loss_of_constant": float(constant.mean()),
        "brier_score": float(brier_score_loss(succeeded, probabilities, pos_label=True)),
        "calibration_error": error,
    }
    if 0 < succeeded.sum() < len(succeeded):
        metrics["roc_auc"] = float(roc_auc_score(succeeded, probabilities))
    worse = losses.mean() > (1 - _LEAST_SKILL) * constant.mean()
    return Checked(metrics, bins, bool(error > _TOLERATED_ERROR + noise), bool(worse))
