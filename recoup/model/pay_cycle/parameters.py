"""The pay-cycle model's parameters, and the layout of their arrays.

A customer has a fixed hidden type: a pay calendar, and the shape of the curve along which funds run
out after payday. The rest of the hidden state changes over time: the customer has funds or is
short, the issuer may be blocking the card, or the card is lost (it no longer works at all).
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from recoup.features.observations import NOT_SENT
from recoup.features.paydays import CALENDARS
from recoup.numeric.arrays import Array

SHAPES = 6
# The number of types, rounded up to whole cache lines.
TYPES = -(-len(CALENDARS) * SHAPES // 16) * 16
# The marginals at one time hold each type's P(funds), then from this offset its cumulative
# decorrelation. The larger its increase between two times, the less correlated their funds are.
DECORRELATION, MARGINALS_SIZE = TYPES, 2 * TYPES
# A pay period covers PHASES rows of `funds_curves`. The remaining rows are for a late payday.
PHASES, CURVE_ROWS = 48, 60
# A cohort is a market and one of these.
FUNDINGS = ("debit", "credit", "prepaid", "unknown", "bank")

# A cause is a group of hidden states that share emission probabilities. There are LOSSES causes
# from LOST on: a lost card's declines look like a lack of funds, or generic, or final.
CLEAR, SHORT, BLOCKED, LOST = range(4)
LOSSES, FINAL_LOSS = 3, 2
CAUSES = LOST + LOSSES
# After the causes, `emissions` has one more row: the answer when the issuer declines for risk.
RISK_DECLINED = CAUSES
WAIT_HOURS = (3, 6, 12, 18, 24, 36, 48, 72)
WAIT_BUCKETS = len(WAIT_HOURS)
# The wait after a decline: under 3 hours; the same day, under 6 hours or more; another day, under
# 12, 24 or 72 hours or more.
REPEAT_BUCKETS = 7
# One rate for all dated calendars, and one for each undated calendar.
DECORRELATION_RATES = 5

# The columns of `issuer_params`, in their stored order. Each is between 0 and 1. Rates are daily.
ISSUER_PARAM_SIZES = {
    "risk_by_hour": 24,  # P(risk decline), by local hour.
    "retry_risk_by_hour": 24,  # Further risk, for retries only.
    "day_off_risk": 2,  # Further risk for retries on any day off, and again on a holiday.
    "pay_posted": 24,  # P(the day's pay has been posted), by local hour.
    # The next two are cumulative: a retry is exposed to its own wait bucket and all longer ones.
    # A wait that the log never tried therefore cannot look better than a longer one that it did.
    "short_wait_risk": WAIT_BUCKETS,  # Further risk, for a wait under each of WAIT_HOURS.
    "repeat_decline": NOT_SENT * REPEAT_BUCKETS,  # P(the last decline repeats), by answer and wait.
    # P(a lack of funds is reported as generic): at first, after FUNDS, and after GENERIC.
    "funds_as_generic": 3,
    "risk_when_short": 1,  # P(a risk decline takes precedence over a lack of funds).
    "outage": 1,
    "blocked_share": 1,  # The stationary probability of a block.
    "block_decay": 1,  # The block process's relaxation rate, as a share of MAX_BLOCK_DECAY.
    "loss_rate_new": LOSSES,  # Before a card's first attempt.
    "loss_rate_paid": LOSSES,  # Between payments.
    "loss_rate_overdue": LOSSES,  # Between attempts of one payment.
    "revival": 1,  # P(a card that was lost for one payment works for the next).
    "payday_decorrelation": 1,  # Added by each payday, as a share of MAX_PAYDAY_DECORRELATION.
    "daily_decorrelation": DECORRELATION_RATES,
}
# The first column of each parameter, and last the number of columns.
(
    RISK_BY_HOUR,
    RETRY_RISK_BY_HOUR,
    DAY_OFF_RISK,
    PAY_POSTED,
    SHORT_WAIT_RISK,
    REPEAT_DECLINE,
    FUNDS_AS_GENERIC,
    RISK_WHEN_SHORT,
    OUTAGE,
    BLOCKED_SHARE,
    BLOCK_DECAY,
    LOSS_RATE_NEW,
    LOSS_RATE_PAID,
    LOSS_RATE_OVERDUE,
    REVIVAL,
    PAYDAY_DECORRELATION,
    DAILY_DECORRELATION,
    ISSUER_PARAM_COUNT,
) = accumulate(ISSUER_PARAM_SIZES.values(), initial=0)
MAX_BLOCK_DECAY, MAX_PAYDAY_DECORRELATION = 2.0, 12.0
# Stands in for the `last` answer at a card's first attempt.
NEW_CARD = -1

# A calendar's first row in `funds_curves`, the index of its daily decorrelation rate (`pace`), and
# the rows that it advances in a day. Stored models use these field names.
CALENDAR_LAYOUT = np.dtype([("row", "i4"), ("pace", "i4"), ("rows_a_day", "f8")])


class PayCycleParams(NamedTuple):
    """The fitted parameters. The comment on each array gives its axes."""

    first_day: int  # The first day of `paydays`, in days since 1970.
    closing_rate: float  # The daily hazard that an overdue payment is closed.
    paydays: Array  # Market, day, calendar. One more column is 1 on weekends and 2 on holidays.
    calendar_layout: Array  # Calendar.
    funds_curves: Array  # Row, shape: P(funds).
    type_priors: Array  # Cohort, calendar, shape: P(type).
    issuer_params: Array  # Issuer, parameter.
    emissions: Array  # Issuer, cause, answer: P(answer | cause).
