"""Fits a timing model to a history."""

from recoup.training.fitting.fit import fit_model
from recoup.training.fitting.results import FitOptions, Fitted, TuningTrial

__all__ = ["FitOptions", "Fitted", "TuningTrial", "fit_model"]
