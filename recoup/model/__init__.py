"""The timing model: XGBoost and additive terms, the pay-cycle model, and the planner over both."""

from recoup.model.model import Model, Outlook

__all__ = ["Model", "Outlook"]
