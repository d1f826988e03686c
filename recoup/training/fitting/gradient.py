"""The log-likelihood of customers' attempts under the habits, and its slope in each of them."""

import math
from typing import NamedTuple

import numpy as np

from recoup.features.local_time import local
from recoup.model import habits as h
from recoup.model.answers import obstacles
from recoup.model.belief import MIND, Known, lead_up, may_mend, take_in
from recoup.model.chain import BELIEF, fill, overlap, retreat, scaled
from recoup.model.habits import SHAPES, WEAR
from recoup.model.moments import day_off, passage
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float64, compiled, compiled_helper
from recoup.training.fitting.pulls import (
    pull_answer,
    pull_curves,
    pull_mending,
    pull_moments,
    pull_passage,
)

# A run is one customer's attempts on one card. A longer one is cut short.
LONGEST_RUN = 96
RUN = np.dtype([("start", "i8"), ("end", "i8"), ("weight", "f8")])


class Slopes(NamedTuple):
    """In the shapes of the habits' tables."""

    curves: Array
    priors: Array
    dials: Array
    answers: Array


class Tape(NamedTuple):
    """Working memory for one run. `worths` and `pulls`, the slopes in a moment, take turns."""

    minds: Array
    keeps: Array
    worths: Array
    pulls: Array


def new_tape() -> Tape:
    return Tape(
        np.zeros(LONGEST_RUN + 1, MIND),
        np.zeros((LONGEST_RUN + 1, h.REFUSED)),
        np.zeros((2, BELIEF), np.float32),
        np.zeros((2, h.MOMENT), np.float32),
    )


@compiled
def add_slopes(known: Known, runs: Array, tape: Tape, slopes: Slopes, fits: Array) -> None:
    """Add each run's weighted slopes, and write its log-likelihood to `fits`."""
    minds = tape.minds
    for number in range(len(runs)):
        run = runs[number]
        length, minds[0]["last"], fits[number] = run["end"] - run["start"], -1, 0
        for step in range(1, length + 1):
            keep = take_in(known, run["start"] + step - 1, minds[step - 1], minds[step])
            for cause in range(len(keep)):
                tape.keeps[step, cause] = keep[cause]
            fits[number] += math.log(minds[step]["mass"])
        size = minds[0]["count"] * SHAPES
        fill(size, tape.worths[length % 2], run["weight"] / minds[length]["mass"])
        for k in range(size):
            tape.pulls[length % 2, k] = tape.pulls[length % 2, WEAR + k] = 0
        for step in range(length, 0, -1):
            _step_back(known, tape, step, slopes)
        for k in range(size):
            calendar = minds[0]["calendars"][k // SHAPES]
            slopes.priors[minds[0]["cohort"], calendar, k % SHAPES] += tape.worths[0, k]


@compiled_helper
def _step_back(known: Known, tape: Tape, step: int, slopes: Slopes) -> None:
    before, mind, kept = tape.minds[step - 1], tape.minds[step], tape.keeps[step]
    worth, earlier = tape.worths[step % 2], tape.worths[1 - step % 2]
    pull, earlier_pull = tape.pulls[step % 2], tape.pulls[1 - step % 2]
    row, size = known.rows[mind["last"]], mind["count"] * SHAPES
    setting = known.settings[row["profile"]]
    issuer, here = setting["issuer"], local(known.offsets[setting["clock"]], row["at"])
    dials, dial_slopes = known.habits.dials[issuer], slopes.dials[issuer]
    wait, last = lead_up(known.rows, before["last"], mind["last"])
    way = passage(dials, wait, last)
    keep = kept[0], kept[1], kept[2], kept[3], kept[4], kept[5]
    shares = overlap(size, mind["belief"], worth)
    then, now = before["moment"], mind["moment"]
    retreat(size, worth, then, now, way, keep, scaled(keep, 0.0, 0.0), earlier)
    moves = pull_moments(size, before["belief"], worth, then, now, way, keep, earlier_pull, pull)
    pull_passage(dials, wait, last, way, moves, shares, earlier, dial_slopes)
    if may_mend(known.rows, before["last"], last):
        mends = as_float64(dials[h.MENDS])
        dial_slopes[h.MENDS] += pull_mending(
            known.habits.priors, before, mends, earlier, slopes.priors
        )
    pull_curves(known.habits, mind, dials, here, pull, slopes.curves, dial_slopes)
    met = obstacles(dials, here, day_off(known.habits, mind["cohort"], here), wait, last)
    answers = known.habits.answers[issuer]
    anew, passing = pull_answer(
        answers, met, row["answer"], shares, dial_slopes, slopes.answers[issuer]
    )
    for rungs, slope in (
        (met.repeats, anew),
        (met.hurried, passing),
        (met.hours, passing),
        (met.days_off, passing),
    ):
        for rung in rungs:
            dial_slopes[rung] -= slope / (1 - dials[rung])
