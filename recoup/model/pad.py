"""The scratch pad on which one payment is scored and planned, and a retry tried in it."""

from typing import NamedTuple

import numpy as np

from recoup.features.observations import APPROVED, FINAL, GENERIC
from recoup.features.paydays import CALENDARS
from recoup.features.retry import FEATURES, TALLY_SHAPE
from recoup.model.answers import answer_chances, obstacles
from recoup.model.belief import MIND
from recoup.model.chain import BELIEF, Causes, advance, scaled
from recoup.model.habits import MOMENT
from recoup.model.moments import Passage, passage
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_int, compiled_helper

# The trees start from `habit_margin`, the log-odds of success by the habits alone.
OF_HABITS = (
    "habit_margin",
    "chance_short",
    "chance_held",
    "chance_lost",
    "chance_refused",
    "market",
    "funding",
    "day_off",
)
MODEL_FEATURES = FEATURES + OF_HABITS
MARGIN = len(FEATURES)
MOST_SLOTS, MOST_STEPS = 96, 20
# A time to retry at. `here` is its local time, and `answer` the decline to expect. `chance` is of
# success if it is the next retry, `boost` how far the trees moved that, and `open` the chance that
# the payment has not been closed by then. Slot 0 is the last observation.
SLOT = np.dtype(
    [(name, "i8") for name in ("at", "here", "day_off", "answer")]
    + [(name, "f8") for name in ("chance", "boost", "open")]
)


class Pad(NamedTuple):
    """`moments`, `table`, `margins` and `nodes` have a row for each slot.

    The last four have one for each step of a plan; `beliefs` has two more, for trying slots.
    """

    minds: Array
    slots: Array
    moments: Array
    table: Array
    margins: Array
    nodes: Array
    tally: Array
    weights: Array
    beliefs: Array
    worths: Array
    gained: Array
    steps: Array


def new_pad() -> Pad:
    return Pad(
        np.zeros(5, MIND),
        np.zeros(MOST_SLOTS, SLOT),
        np.zeros((MOST_SLOTS, MOMENT), np.float32),
        np.zeros((MOST_SLOTS, len(MODEL_FEATURES)), np.float32),
        np.zeros(MOST_SLOTS),
        np.zeros(MOST_SLOTS, np.uint32),
        np.zeros(TALLY_SHAPE, np.float32),
        np.zeros(len(CALENDARS)),
        np.zeros((MOST_STEPS + 3, BELIEF), np.float32),
        np.zeros((MOST_STEPS + 1, BELIEF), np.float32),
        np.zeros(MOST_STEPS + 1),
        np.zeros(MOST_STEPS + 2, np.int64),
    )


class Payer(NamedTuple):
    """What trying a slot needs. `size` is the number of types in mind."""

    size: int
    dials: Array
    answers: Array
    slots: Array
    moments: Array


class Try(NamedTuple):
    """By cause: the chance of success, and of a decline that allows another retry."""

    way: Passage
    wins: Causes
    goes_on: Causes
    refusal: float


@compiled_helper
def prepare(payer: Payer, before: int, slot: int) -> Try:
    """A retry at `slot` that follows a decline at `before`."""
    last, now = payer.slots[before], payer.slots[slot]
    wait = max(now["at"] - last["at"], 0)
    met = obstacles(payer.dials, now["here"], now["day_off"], wait, last["answer"])
    wins = scaled(answer_chances(payer.answers, met, as_int(APPROVED)), now["boost"], 0.0)
    ends = answer_chances(payer.answers, met, as_int(FINAL))
    goes_on = (
        1 - wins[0] - ends[0],
        1 - wins[1] - ends[1],
        1 - wins[2] - ends[2],
        1 - wins[3] - ends[3],
        1 - wins[4] - ends[4],
        1 - wins[5] - ends[5],
    )
    return Try(passage(payer.dials, wait, as_int(GENERIC)), wins, goes_on, met.refusal)


@compiled_helper
def attempt(payer: Payer, belief: Array, before: int, slot: int, out: Array) -> tuple[Causes, Try]:
    """Returns each cause's mass at the slot. `out` gets the belief if that retry is declined."""
    retry, then, now = prepare(payer, before, slot), payer.moments[before], payer.moments[slot]
    return advance(payer.size, belief, then, now, retry.way, retry.goes_on, out), retry
