"""Labels for a model's features. Stored models fix their names, some of which are terse."""

from collections.abc import Mapping

from recoup.domain.attributes import PREFIX

# A chart has room for 26 characters. Other features read well enough as they are named.
_LABELS = {
    "habit_margin": "pay-cycle log-odds",
    "chance_short": "P(short of funds)",
    "chance_held": "P(blocked by issuer)",
    "chance_lost": "P(method no longer works)",
    "chance_refused": "P(declined as risky)",
    "first_attempt_score": "first-attempt log-odds",
    "amount_usd": "amount in USD",
    "declines": "declines so far",
    "first_answer": "first decline",
    "last_answer": "last decline",
    "market": "country",
    "method": "payment method",
    "network": "card network",
    "day_off": "weekend or holiday",
    "approvals_near_day_of_month": "approvals by day of month",
    "declines_near_day_of_month": "declines by day of month",
    "approvals_near_day_of_fortnight": "approvals by fortnight day",
    "declines_near_day_of_fortnight": "declines by fortnight day",
}


def labelled_importance(importance: Mapping[str, float]) -> list[tuple[str, float]]:
    """Each feature's label and share, the most important first."""
    ranked = sorted(importance.items(), key=lambda item: -item[1])
    return [(_label(name), share) for name, share in ranked]


def _label(feature: str) -> str:
    if feature.startswith(PREFIX):
        return f"{feature.removeprefix(PREFIX)} (attribute)"
    return _LABELS.get(feature, feature.replace("_", " "))
