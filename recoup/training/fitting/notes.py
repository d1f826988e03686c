"""Says in plain words what a log can and cannot teach."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from recoup.features.paydays import CALENDARS
from recoup.features.retry import FEATURES
from recoup.model.pay_cycle.filtering import ModelInputs
from recoup.model.pay_cycle.parameters import FUNDINGS
from recoup.model.pay_cycle.population import Population
from recoup.numeric.arrays import Array
from recoup.policy_gate.segments import PaymentProfile
from recoup.training.fitting.checks import Checked
from recoup.training.fitting.pay_cycle.population import MIN_RETRIES, count_by

_WAIT, _HOUR, _DECLINES = map(FEATURES.index, ("hours_since_decline", "local_hour", "declines"))
_PARTS_OF_DAY = ("00:00-06:00", "06:00-12:00", "12:00-18:00", "18:00-24:00")
_OPTIONAL = {
    "issuer": "issuers' hours and cool-offs are learned for all together",
    "country": "paydays and holidays cannot be told apart by market",
    "funding": "credit and debit cards are taken to be alike",
}


def cohort_notes(
    profiles: Sequence[PaymentProfile], attempts: Array, retries: Array, population: Population
) -> Iterator[str]:
    by_method = count_by(lambda profile: profile.method, profiles, retries)
    for method in sorted(count_by(lambda profile: profile.method, profiles, attempts)):
        if method not in population.methods:
            yield (
                f"Payments by {method} stay on rules: the log has {by_method[method]:,} timed "
                f"retries of them to learn from, and {MIN_RETRIES} are needed."
            )
    if not population.methods:
        yield "Every payment stays on rules."
        return
    countries = count_by(lambda profile: profile.country, profiles, attempts)
    if pooled := sorted(set(countries) - set(population.markets)):
        yield f"These countries have few attempts, and share one market: {', '.join(pooled)}."
    for field, loss in _OPTIONAL.items():
        stated = np.array([getattr(profile, field) is not None for profile in profiles])
        if stated[attempts["profile"]].mean() < 0.5:
            yield f"Most attempts have no `{field}`, so {loss}."


def follows_one_schedule(table: Array) -> bool:
    """Whether most of these retries came after a wait that is usual for their number."""
    declines = table[:, _DECLINES]
    counts = np.unique(declines * 10_000 + np.round(table[:, _WAIT] / 3), return_counts=True)[1]
    return bool(np.sort(counts)[-2 * int(declines.max()) :].sum() > 0.8 * len(table))


def support_notes(table: Array) -> Iterator[str]:
    """From the features of the retries that were learned from."""
    waits = table[:, _WAIT]
    if follows_one_schedule(table):
        yield (
            "Most retries follow one fixed schedule. The log teaches paydays and customers' "
            "rhythms, but little of other waits, so XGBoost is held to one tree. Keep exploration "
            "on, and train again later."
        )
    if (shortest := np.quantile(waits, 0.01)) >= 20:
        yield (
            f"Hardly any retry came within {shortest:.0f} hours of a decline, so shorter waits "
            "are assumed to be refused more often."
        )
    shares = np.bincount(table[:, _HOUR].astype(int) // 6, minlength=4) / len(table)
    if unseen := [part for part, share in zip(_PARTS_OF_DAY, shares, strict=True) if share < 0.02]:
        yield (
            f"Hardly any retry was made at {', '.join(unseen)} local time, so those hours rest "
            "on the assumption that daytime is better than night."
        )


def payday_notes(known: ModelInputs, attempts: Array, population: Population) -> Iterator[str]:
    """The paydays that stand out in the largest markets, among customers who run short."""
    priors = known.params.type_priors.sum(axis=2)
    sizes = np.bincount(known.profiles["cohort"][attempts["profile"]], minlength=len(priors))
    by_market = (priors * sizes[:, None]).reshape(-1, len(FUNDINGS), len(CALENDARS)).sum(axis=1)
    for country, market in list(population.markets.items())[:5]:
        shares = by_market[market] / by_market[market, 1:].sum()
        by_words: dict[str, float] = defaultdict(float)
        for calendar, share in zip(CALENDARS, shares, strict=True):
            by_words[calendar.description] += share * bool(calendar.period_days)
        common = sorted((item for item in by_words.items() if item[1] >= 0.08), key=lambda i: -i[1])
        if common:
            paydays = "; ".join(f"{words} ({share:.0%})" for words, share in common[:4])
            yield f"In {country}, customers who run short seem to be paid on: {paydays}."


def check_notes(checked: Checked) -> Iterator[str]:
    if checked.miscalibrated:
        points = 100 * checked.metrics["calibration_error"]
        yield f"On the latest retries the model's chances were off by {points:.0f} points."
    if checked.misleads:
        yield (
            "Every payment stays on rules: the model predicts the latest retries no better than "
            "one constant chance does, so timing seems to make no difference."
        )
