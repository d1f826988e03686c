"""The timing model: customers' pay habits, XGBoost's corrections, and the planner over both."""

from recoup.model.model import Model, Outlook

__all__ = ["Model", "Outlook"]
