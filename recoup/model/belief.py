"""What a customer's attempts so far make us believe about them."""

from typing import Any, NamedTuple

import numpy as np

from recoup.domain.times import DAY, NEVER
from recoup.features.local_time import local
from recoup.features.observations import APPROVED
from recoup.features.paydays import CALENDARS
from recoup.model.answers import answer_chances, obstacles
from recoup.model.chain import BELIEF, GONE, Causes, advance, begin, dot, forget, scaled
from recoup.model.habits import LOSSES, MENDS, MOMENT, NEW, SHAPES, Habits
from recoup.model.moments import day_off, fill_moment, passage
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float64, as_int, compiled_helper

# What the model makes of a profile: its LOCALE, and its rows in the habits.
SETTING = np.dtype([("clock", "i8"), ("dollars", "f8"), ("cohort", "i8"), ("issuer", "i8")])
# A card that is new to us is taken to have been good this long before its first attempt.
FIRST_WAIT = 20 * DAY

# A belief with the moment of its last observation, row `last`. `mass` is the belief's sum, and
# `known_at` the latest of its observations'.
MIND = np.dtype(
    [
        ("belief", "f4", BELIEF),
        ("moment", "f4", MOMENT),
        *((name, "i8") for name in ("count", "cohort", "last", "known_at")),
        ("mass", "f8"),
        ("calendars", "i4", len(CALENDARS)),
    ],
    align=True,
)


class Known(NamedTuple):
    """Observations, and all that is needed to read them. `settings` are by profile."""

    habits: Habits
    rows: Array
    settings: Array
    offsets: Array


@compiled_helper
def starts_afresh(rows: Array, last: int, number: int) -> bool:
    """Whether the card changed, or may have, after observation `last` and by `number`."""
    while 0 <= last < number and not rows[number]["fresh"]:
        number -= 1
    return last != number


@compiled_helper
def lead_up(rows: Array, last: int, number: int) -> tuple[int, int]:
    """The wait from observation `last` to `number`, and the `last` answer as habits take it."""
    row = rows[number]
    if starts_afresh(rows, last, number):
        return FIRST_WAIT, NEW
    before = rows[last]
    owing = before["payment"] == row["payment"]
    return row["at"] - before["at"], as_int(before["answer"]) if owing else APPROVED


@compiled_helper
def may_mend(rows: Array, before: int, last: int) -> bool:
    """Whether a new payment follows a decline of another."""
    return bool(last == APPROVED and rows[before]["answer"] != APPROVED)


@compiled_helper
def mend(priors: Array, mind: Any, mends: float) -> None:
    """Bring a share of the lost back. Their type was forgotten, so they get the cohort's prior."""
    belief, back = mind["belief"], 0.0
    for loss in range(LOSSES):
        back += mends * belief[GONE + loss]
        belief[GONE + loss] *= 1 - mends
    for k in range(mind["count"] * SHAPES):
        belief[k] += back * priors[mind["cohort"], mind["calendars"][k // SHAPES], k % SHAPES]


@compiled_helper
def take_in(known: Known, number: int, mind: Any, out: Any) -> Causes:
    """Write to `out` the mind after one more observation. Returns the factors that it applied.

    A new card or payment may overwrite `mind` too.
    """
    habits, row = known.habits, known.rows[number]
    setting = known.settings[row["profile"]]
    wait, last = lead_up(known.rows, mind["last"], number)
    # A new card says nothing of the old one's state, but its owner's paydays are the same.
    if starts_afresh(known.rows, mind["last"], number):
        if mind["last"] < 0 or mind["cohort"] != setting["cohort"]:
            mind["cohort"] = setting["cohort"]
            mind["count"] = begin(habits, mind["cohort"], mind["calendars"], mind["belief"])
        forget(mind["count"] * SHAPES, mind["belief"], mind["moment"])
        mind["mass"] = 1
    count, dials = mind["count"], habits.dials[setting["issuer"]]
    if may_mend(known.rows, mind["last"], last):
        mend(habits.priors, mind, as_float64(dials[MENDS]))
    for member in range(count):
        out["calendars"][member] = mind["calendars"][member]
    here = local(known.offsets[setting["clock"]], row["at"])
    fill_moment(habits, mind["cohort"], dials, out["calendars"][:count], here, out["moment"])
    met = obstacles(dials, here, day_off(habits, mind["cohort"], here), wait, last)
    way = passage(dials, wait, last)
    chances = answer_chances(habits.answers[setting["issuer"]], met, as_int(row["answer"]))
    keep = scaled(chances, 1 / mind["mass"], 0.0)
    masses = advance(
        count * SHAPES, mind["belief"], mind["moment"], out["moment"], way, keep, out["belief"]
    )
    out["mass"], out["count"], out["cohort"] = dot(masses, keep), count, mind["cohort"]
    out["last"], out["known_at"] = number, max(mind["known_at"], row["known_at"])
    return keep


@compiled_helper
def recall(known: Known, question: Any, minds: Array, shared: int) -> tuple[int, int]:
    """Returns which of four `minds` answers the question, and which to share with the next.

    The first two take turns to hold a customer's unbroken run of observations, so that questions
    in order cost one step each. The others add what follows an outcome that was not yet known.
    """
    rows, failure, known_by = known.rows, question["failure"], question["known_by"]
    first, mind = rows[failure]["first"], minds[shared]
    if not first <= mind["last"] <= failure or mind["known_at"] > known_by:
        mind["last"], mind["known_at"] = -1, NEVER
    current, unbroken = shared, True
    for number in range(max(first, mind["last"] + 1), len(rows)):
        row = rows[number]
        # What follows the failure counts only while it is about the same card.
        if number > failure and (row["fresh"] or row["at"] > known_by):
            break
        unbroken = unbroken and number <= failure and row["known_at"] <= known_by
        if row["known_at"] <= known_by:
            following = 1 - current if unbroken else 3 if current == 2 else 2
            spoils = lead_up(rows, minds[current]["last"], number)[1] <= APPROVED
            take_in(known, number, minds[current], minds[following])
            minds[current]["last"] = -1 if spoils else minds[current]["last"]
            current, shared = following, following if unbroken else shared
    return current, shared
