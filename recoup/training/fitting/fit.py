"""The fit: habits from every attempt, trees from the retries, then a check on the latest ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from recoup.domain.times import FOREVER
from recoup.features.observations import APPROVED, Observations, observe
from recoup.features.paydays import CALENDARS
from recoup.model import Model
from recoup.model.pay_cycle.filtering import ModelInputs
from recoup.model.storage import Parts
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import History
from recoup.policy_gate.policy import Policy
from recoup.training.fitting.boosting import MOST_TREES, boost
from recoup.training.fitting.checks import check
from recoup.training.fitting.notes import (
    check_notes,
    cohort_notes,
    follows_one_schedule,
    payday_notes,
    support_notes,
)
from recoup.training.fitting.pay_cycle.closing_rate import closing_rate
from recoup.training.fitting.pay_cycle.fit import fit_pay_cycle
from recoup.training.fitting.pay_cycle.population import population_of
from recoup.training.fitting.results import FitOptions, Fitted, TrainingSample

# The shares of the retries after which trees are stopped, and the model is checked.
_CUTS = (0.75, 0.9)
# More retries than these change the trees little, and cost time.
_MOST_RETRIES = (80_000, 25_000, 25_000)


class Split(NamedTuple):
    """Rows of retries, by when their payment began. `usable` marks every row before `check`."""

    grow: Array
    stop: Array
    check: Array
    usable: Array


def split_by_time(observed: Observations) -> Split:
    """A payment's attempts all fall on one side of each cut."""
    retries, opened_at = observed.retries(), observed.rows["opened_at"]
    opened = opened_at[retries]
    cuts = np.quantile(opened, _CUTS, method="lower") if len(opened) else np.full(2, FOREVER)
    period = np.searchsorted(cuts, opened)
    grow, stop, latest = (retries[period == number] for number in range(3))
    return Split(grow, stop, latest, opened_at <= cuts[1])


def fit_model(
    history: History,
    policy: Policy,
    options: FitOptions,
    progress: Callable[[str], None] = lambda message: None,
) -> Fitted:
    until = FOREVER if options.until is None else options.until
    observed = observe(history, until, options.customers)
    rows, split = observed.rows, split_by_time(observed)
    attempts, retries = rows[split.usable], rows[np.append(split.grow, split.stop)]
    population = population_of(history.profiles, attempts, retries, policy)
    notes = list(cohort_notes(history.profiles, attempts, retries, population))
    trained_until = int(rows["known_at"].max(initial=0))
    metrics: dict[str, float] = {"attempts": len(rows), "timed_retries": len(observed.retries())}
    if not population.methods:
        return Fitted(Model(), trained_until, notes, metrics=metrics)
    if not (len(split.stop) and len(split.check)):
        notes.append("Every payment stays on rules: too few began at different times to check on.")
        return Fitted(Model(), trained_until, notes, metrics=metrics)

    progress(f"Learning pay rhythms and issuers' habits from {len(attempts):,} attempts")
    words = tuple(calendar.description if calendar.period_days else "" for calendar in CALENDARS)
    parts = Parts.empty()._replace(population=population, calendars=words)
    known = Model(parts).known(history, observed)
    pay_cycle = fit_pay_cycle(known, split.usable, population, options.seed)
    parts = parts._replace(
        pay_cycle=pay_cycle._replace(closing_rate=closing_rate(history, attempts, until))
    )
    known = known._replace(params=parts.pay_cycle)

    progress("Tuning XGBoost" if options.tune_seconds else "Fitting XGBoost")
    grow, stop, latest = map(_thinned, split[:3], _MOST_RETRIES, [rows] * 3)
    earlier, later = (_scored(Model(parts), known, observed, part)[0] for part in (grow, stop))
    # What trees learn on one schedule's waits does not hold at the others that the planner weighs.
    most = 1 if follows_one_schedule(earlier.table) else MOST_TREES
    boosted, trials = boost(earlier, later, options, most)
    parts = parts._replace(trees=boosted.trees, booster=boosted.booster)

    checked = check(*_scored(Model(parts), known, observed, latest), earlier.succeeded.mean())
    notes += [*support_notes(earlier.table), *payday_notes(known, attempts, population)]
    notes += check_notes(checked)
    if checked.misleads:
        parts = parts._replace(population=replace(population, methods=()))
    return Fitted(
        Model(parts),
        trained_until,
        notes,
        boosted.trial.params | {"seed": options.seed},
        metrics | boosted.trial.metrics | checked.metrics,
        checked.calibration,
        boosted.importance,
        trials,
    )


def _thinned(retries: Array, most: int, rows: Array) -> Array:
    """About `most` of the retries. Whole customers go, as each costs a walk of their history."""
    if len(retries) <= most:
        return retries
    customer = np.unique(rows["first"][retries], return_inverse=True)[1]
    return retries[customer * most % len(retries) < most]


def _scored(
    model: Model, known: ModelInputs, observed: Observations, retries: Array
) -> tuple[TrainingSample, Array]:
    rows = observed.rows[retries]
    table, outlook = model.score(known, observed.queries(rows["follows"]), rows["at"][:, None])
    return TrainingSample(table, rows["answer"] == APPROVED), outlook.probabilities[:, 0]
