"""What is learned of a merchant's customers and their issuers, and how its tables are laid out.

A customer is of a hidden type: a pay calendar, and a shape of how the money then runs out. At any
moment they have funds or are short, the issuer may be holding the card, or the card is lost for
good. An attempt's answer depends on that cause, its time, and the wait since the last decline.
"""

from typing import NamedTuple

import numpy as np

from recoup.features.observations import NOT_SENT
from recoup.features.paydays import CALENDARS
from recoup.numeric.arrays import Array

SHAPES = 6
# Room for every type, in whole cache lines.
TYPES = -(-len(CALENDARS) * SHAPES // 16) * 16
# A moment holds each type's chance of funds, then its wear: what a type's luck was at one moment
# says less of another as the wear between them grows.
WEAR, MOMENT = TYPES, 2 * TYPES
# A pay period has PHASES rows of `curves`; a late payday runs on into the spare ones.
PHASES, CURVE_ROWS = 48, 60
# Cohorts are markets times these.
FUNDINGS = ("debit", "credit", "prepaid", "unknown", "bank")

# The causes of an answer. A lost card gives declines that look like funds or generic, or final.
CLEAR, SHORT, HELD, LOST = range(4)
LOSSES = 3
REFUSED = LOST + LOSSES
GAP_HOURS = (3, 6, 12, 18, 24, 36, 48, 72)
GAPS = len(GAP_HOURS)
# After a decline: within 3 hours; the same day, within 6 hours or later; another day, within 12,
# 24 or 72 hours or later.
SEQUELS = 7
PACES = 5

# The columns of an issuer's dials, each between 0 and 1. Rates are by the day.
DIAL_SIZES = {
    "refuses": 24,  # by local hour
    "wary": 24,  # more refusals, for retries alone
    "days_off": 2,  # more again on any day off, and on a holiday
    "posted": 24,  # the chance that the day's pay has arrived by that hour
    # The next two are ladders: a retry meets its own rung and all later ones, so that a wait that
    # the log never tried cannot look better than a longer one that it did.
    "hurried": GAPS,  # refusals, for a wait under each of GAP_HOURS
    "repeats": NOT_SENT * SEQUELS,  # the last decline comes again, by its answer and the sequel
    # A lack of funds is called generic: at first, after a decline for funds, after a generic one.
    "hides": 3,
    "masks": 1,  # a refusal is given even when funds are short
    "down": 1,
    "hold_share": 1,
    "hold_fades": 1,
    "lost_new": LOSSES,  # rates of loss: before a card's first attempt
    "lost_paid_up": LOSSES,
    "lost_owing": LOSSES,
    "mends": 1,  # a card that was lost to one payment works for the next
    "payday_wear": 1,
    "wears": PACES,
}
_STARTS = np.cumsum([0, *DIAL_SIZES.values()]).tolist()
REFUSES, WARY, DAYS_OFF, POSTED, HURRIED, REPEATS, HIDES, MASKS, DOWN = _STARTS[:9]
HOLD_SHARE, HOLD_FADES = _STARTS[9:11]
LOST_NEW, LOST_PAID_UP, LOST_OWING, MENDS, PAYDAY_WEAR, WEARS, DIALS = _STARTS[11:]
FASTEST_FADE, MOST_PAYDAY_WEAR = 2.0, 12.0
# The `last` answer is a decline of the same payment, or else APPROVED, or this for a new card.
NEW = -1

# Where a calendar's rows of `curves` start, how many pass in a day, and which of `wears` it has.
RHYTHM = np.dtype([("row", "i4"), ("pace", "i4"), ("rows_a_day", "f8")])


class Habits(NamedTuple):
    first_day: int
    closing_rate: float  # the share of overdue payments that are closed each day
    paydays: Array  # market, day, calendar; one more column is 1 on weekends, and 2 on holidays
    rhythms: Array  # calendar
    curves: Array  # row, shape: the chance of funds
    priors: Array  # cohort, calendar, shape
    dials: Array  # issuer, dial
    answers: Array  # issuer, cause, answer
