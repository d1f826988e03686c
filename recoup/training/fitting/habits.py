"""Fits the habits to every attempt, first ones too, by climbing their posterior."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recoup.domain.times import to_datetime
from recoup.features.observations import APPROVED, FUNDS, GENERIC
from recoup.features.paydays import CALENDARS, payday_table, working_days
from recoup.model import habits as h
from recoup.model.belief import Known
from recoup.model.population import Population
from recoup.numeric.arrays import Array
from recoup.numeric.parallel import map_chunks
from recoup.training.fitting import assumptions
from recoup.training.fitting.gradient import LONGEST_RUN, RUN, Slopes, add_slopes, new_tape
from recoup.training.fitting.tables import Table

# Steps of the climb, the attempts in each, and its pace. At a faster pace it leaps to poor optima.
_STEPS, _BATCH, _RATE = 160, 3000, 0.1
# Keeps an effect with little data from wandering with the noise of the batches.
_DAMPING = 0.05
# Calendars reach this many years before and after the log's end.
_YEARS_BEFORE, _YEARS_AFTER = 6, 8
# Runs with no decline are many and alike, so one in this many stands for them.
_THINNING = 3
# At these shares of the steps, each cohort drops the calendars that hold this little of its mass.
_PRUNE_AT, _NEGLIGIBLE = (0.25, 0.4, 0.6, 0.8), 0.01


class Tables(NamedTuple):
    curves: Table
    priors: Table
    dials: Table
    answers: Table


class Gauge:
    """Measures habits against runs of the known observations."""

    def __init__(self, known: Known) -> None:
        self._known, self._tapes = known, (new_tape(), new_tape())

    def measure(self, habits: h.Habits, runs: Array) -> tuple[Slopes, Array]:
        known, fits = self._known._replace(habits=habits), np.empty(len(runs))

        def slopes_of(part: slice) -> Slopes:
            slopes = Slopes(*(np.zeros(getattr(habits, name).shape) for name in Slopes._fields))
            add_slopes(known, runs[part], self._tapes[bool(part.start)], slopes, fits[part])
            return slopes

        return Slopes._make(map(sum, zip(*map_chunks(slopes_of, len(runs)), strict=True))), fits

    def adopt_paydays(self, habits: h.Habits, other: Array, runs: Array) -> None:
        """Each market takes its `other` table of paydays if that explains the runs better."""
        gain = self.measure(habits._replace(paydays=other), runs)[1] - self.measure(habits, runs)[1]
        cohorts = self._known.settings["cohort"][self._known.rows["profile"][runs["start"]]]
        better = np.bincount(cohorts // len(h.FUNDINGS), gain, len(other)) > 0
        habits.paydays[better] = other[better]


def fit_habits(known: Known, usable: Array, population: Population, seed: int) -> h.Habits:
    """`usable` marks the observations to learn from. The habits in `known` are ignored."""
    rng, gauge = np.random.default_rng(seed), Gauge(known)
    runs, troubled = runs_of(known.rows, usable)
    tables = _assumed(known, usable, population)
    year = to_datetime(known.rows["at"][usable].max()).year
    years = range(year - _YEARS_BEFORE, year + _YEARS_AFTER)
    moved, unmoved = _paydays(population, years)
    first_day = int(np.datetime64(str(years.start), "D").astype(int))
    habits = known.habits._replace(
        first_day=first_day, paydays=moved, rhythms=assumptions.rhythms()
    )
    for step, (batch, scale) in zip(range(_STEPS), _batches(runs, troubled, rng), strict=False):
        habits = _with_chances(habits, tables)
        if step == _STEPS // 2:
            gauge.adopt_paydays(habits, unmoved, rng.permutation(runs[troubled])[:4000])
        if step in [int(share * _STEPS) for share in _PRUNE_AT]:
            _prune(tables.priors)
        rate = _RATE * min(1, 1.5 * (1 - step / _STEPS))
        for table, slopes in zip(tables, gauge.measure(habits, batch)[0], strict=True):
            table.climb(slopes * scale, rate, 1 + _DAMPING * scale)
    return _with_chances(habits, tables)


def _assumed(known: Known, usable: Array, population: Population) -> Tables:
    names = [key.partition("/")[0] for key in population.issuers]
    methods = np.unique(names, return_inverse=True)[1]
    issuers, answers = known.settings["issuer"][known.rows["profile"]], known.rows["answer"]
    funds, generic = (
        np.bincount(issuers[usable & (answers == answer)], minlength=len(names))
        for answer in (FUNDS, GENERIC)
    )
    return Tables(
        assumptions.curves_table(),
        assumptions.priors_table(len(population.markets) + 1),
        assumptions.dials_table(methods, funds, generic),
        assumptions.answers_table(methods),
    )


def runs_of(rows: Array, usable: Array) -> tuple[Array, Array]:
    """Each run ends before its first row that is not usable. Also marks those with a decline."""
    breaks = np.append(np.flatnonzero(rows["fresh"] | ~usable), len(rows))
    starts = np.flatnonzero(rows["fresh"] & usable)
    runs = np.ones(len(starts), RUN)
    runs["start"] = starts
    runs["end"] = np.minimum(breaks[np.searchsorted(breaks, starts, "right")], starts + LONGEST_RUN)
    declines = np.append(0, np.cumsum(rows["answer"] != APPROVED))
    return runs, declines[runs["end"]] > declines[starts]


def _batches(
    runs: Array, troubled: Array, rng: np.random.Generator
) -> Iterator[tuple[Array, float]]:
    """Endless passes over the runs. Each batch comes with the number of batches in its pass."""
    calm = rng.permutation(runs[~troubled])
    calm["weight"] = _THINNING
    while True:
        for turn in range(_THINNING):
            chosen = rng.permutation(np.concatenate([runs[troubled], calm[turn::_THINNING]]))
            count = max(round((chosen["end"] - chosen["start"]).sum() / _BATCH), 1)
            yield from ((batch, count) for batch in np.array_split(chosen, count))


def _paydays(population: Population, years: range) -> tuple[Array, Array]:
    """Each market's table of paydays if holidays move them, and if they do not."""
    days = np.arange(str(years.start), str(years.stop), dtype="M8[D]")
    markets = []
    for country in (None, *population.markets):
        usual = working_days(country, years)
        plain = np.busdaycalendar(usual.weekmask)
        off = np.where(np.isin(days, usual.holidays), 2, ~np.is_busday(days, busdaycal=plain))
        tables = [payday_table(years, working) for working in (usual, plain)]
        markets.append([np.column_stack([table, off.astype(np.uint16)]) for table in tables])
    moved, unmoved = map(np.stack, zip(*markets, strict=True))
    return moved, unmoved


def _with_chances(habits: h.Habits, tables: Tables) -> h.Habits:
    curves, priors, dials, answers = (table.chances.astype(np.float32) for table in tables)
    return habits._replace(
        curves=curves.reshape(-1, h.SHAPES),
        priors=priors.reshape(len(priors), -1, h.SHAPES),
        dials=dials,
        answers=answers.reshape(len(answers), h.REFUSED + 1, -1),
    )


def _prune(priors: Table) -> None:
    shares = priors.chances.reshape(-1, len(CALENDARS), h.SHAPES).sum(axis=2)
    dated = np.array([calendar.period_days > 0 for calendar in CALENDARS])
    rising = np.sort(shares * dated, axis=1)
    dropped = rising.cumsum(axis=1) < _NEGLIGIBLE * (1 - shares[:, :1])
    least = (rising * dropped).max(axis=1, keepdims=True)
    priors.mean[np.repeat(dated & (shares <= least), h.SHAPES, axis=1)] = -np.inf
