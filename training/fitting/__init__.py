"""Fits a timing model to a history."""

from training.fitting.fit import fit_model
from training.fitting.results import FitOptions, Fitted, Trial

__all__ = ["FitOptions", "Fitted", "Trial", "fit_model"]
