"""The timing model: a pay-cycle model, XGBoost's corrections to it, and a planner over both."""

from recoup.model.model import Model, Outlook

__all__ = ["Model", "Outlook"]
