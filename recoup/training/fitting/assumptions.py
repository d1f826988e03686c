"""What is assumed of customers and issuers before a log is read, and how firmly.

These are broad guesses. A log overrules them wherever it has evidence, and where it has none they
give a cautious schedule: by day, spread over the window, and not soon after a decline.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, logit

from recoup.features.paydays import CALENDARS
from recoup.model import habits as h
from recoup.numeric.arrays import Array
from recoup.training.fitting.tables import Level, Table

_FAMILY_SHARES = {
    "steady": 0.6,
    "irregular": 0.09,
    "monthly": 0.17,
    "working_day": 0.01,
    "weekday": 0.005,
    "twice_monthly": 0.04,
    "weekly": 0.03,
    "fortnightly": 0.05,
    "four_weekly": 0.005,
}
# The share of a pay period that each shape's money usually lasts.
_LASTS = np.array([0.05, 0.11, 0.22, 0.4, 0.7, 1.3])
# With no calendar, a shape is the share of the time that there is money.
_LEVELS = np.array([0.08, 0.2, 0.35, 0.5, 0.7, 0.88])
_UNDATED = sum(not calendar.period_days for calendar in CALENDARS)
_HOURS = np.arange(24)
# Approved, funds, generic, limit and final, under each cause.
_ANSWERS = [
    [0.985, 0.002, 0.005, 0.006, 0.002],
    [0.03, 0.945, 0.005, 0.018, 0.002],
    [0.02, 0.03, 0.9, 0.048, 0.002],
    [0, 0.97, 0.02, 0.005, 0.005],
    [0, 0.01, 0.98, 0.005, 0.005],
    [0, 0.001, 0.001, 0.001, 0.997],
    [0, 0.05, 0.9, 0.048, 0.002],
]
# The rungs of the chance that each kind of decline comes again, whatever its cause.
_REPEATS = [
    [0.3, 0.3, 0.25, 0.1, 0.08, 0.005, 0.005],
    [0.6, 0.4, 0.05, 0.08, 0.04, 0.005, 0.005],
    [0.3, 0.3, 0.8, 0.1, 0.15, 0.03, 0.02],
    [0.5] * h.SEQUELS,
    [0.4, 0.12, 0.02, 0.04, 0.03, 0.005, 0.005],
    [0.3, 0.08, 0.02, 0.04, 0.03, 0.005, 0.005],
]


def rhythms() -> Array:
    """The calendars with no dates come first, and each has a row of `curves` and a pace."""
    return np.array(
        [
            (0, 0, h.PHASES / c.period_days) if c.period_days else (h.CURVE_ROWS + n, n + 1, 0)
            for n, c in enumerate(CALENDARS)
        ],
        h.RHYTHM,
    )


def curves_table() -> Table:
    """Only steady customers always have funds, or they would hide in every calendar."""
    phase = (np.arange(h.CURVE_ROWS) + 0.5) / h.PHASES
    spent = expit(3 * np.log(phase[:, None] / _LASTS))
    undated = [np.full(h.SHAPES, 0.9995), *[_LEVELS] * (_UNDATED - 1)]
    mean = logit(np.vstack([0.92 - 0.91 * spent, *undated]))
    ceiling = np.full(mean.shape, 0.98)
    ceiling[h.CURVE_ROWS] = 0.9999
    # A curve may move at its start and at its end, and in a few broad steps between.
    steps = [expit(4 * np.log(phase[:, None] / turn)) + 0 * spent for turn in (0.1, 0.3, 0.7)]
    moves = [np.pad(move, ((0, _UNDATED), (0, 0))) for move in (1 - spent, spent, *steps)]
    moves += [np.eye(len(mean))[:, [row]] + 0 * mean for row in range(h.CURVE_ROWS, len(mean))]
    shapes = np.vstack([0.4 * np.eye(h.SHAPES), np.full(h.SHAPES, 0.8)])
    directions = np.array([(move * shape).ravel() for move in moves for shape in shapes])
    everyone = Level(np.zeros(1, int), np.ones(len(directions)))
    return Table(mean, directions, [everyone], ceiling=ceiling.ravel())


def priors_table(markets: int) -> Table:
    families = Counter(calendar.family for calendar in CALENDARS)
    shares = [_FAMILY_SHARES[c.family] / families[c.family] for c in CALENDARS]
    types = [(calendar, shape) for calendar in CALENDARS for shape in range(h.SHAPES)]
    # How much each trait varies: overall, by market, by funding, and by both at once.
    traits: list[tuple[Sequence[Hashable], tuple[float, ...]]] = [
        ([c.family for c, _ in types], (1, 1, 0.7, 0.7)),
        ([(c.family, c.days) for c, _ in types], (0.5, 1.5, 0.3, 1)),
        ([(c.family, c.roll) for c, _ in types], (1.5, 0.7, 0.3, 0.3)),
        ([c for c, _ in types], (0.3, 0.5, 0.1, 0.3)),
        ([(bool(c.period_days), shape) for c, shape in types], (0.7, 0.2, 0.2, 0.1)),
        ([(c.family, shape) for c, shape in types], (0.5, 0.1, 0.1, 0.1)),
    ]
    directions, spreads = _stack([(_indicators(keys), spread) for keys, spread in traits])
    cohorts = np.arange(markets * len(h.FUNDINGS))
    market, funding = np.divmod(cohorts, len(h.FUNDINGS))
    # A credit card's room comes back on its statement date, not on its market's paydays.
    paid_alike = 2 * market + (funding == h.FUNDINGS.index("credit"))
    groups = (0 * cohorts, paid_alike, funding, cohorts)
    mean = np.log(np.repeat(shares, h.SHAPES))
    return Table(mean, directions, list(map(Level, groups, spreads)), len(types))


def dials_table(methods: Array, funds: Array, generic: Array) -> Table:
    """`methods` numbers the payment method of each issuer, and the others count its answers."""
    one = np.ones((1, 1))
    by_hour = np.vstack([_bumps(_HOURS + 0.5, np.arange(1, 24, 2), 1.2), _HOURS < 6, _HOURS >= 0])
    # Each dial's usual value, its directions, and how much it varies overall and by issuer.
    dials = {
        "refuses": (np.where(_HOURS < 6, 0.04, 0.008), by_hour, 0.8, [0.3] * 12 + [1.2, 0.4]),
        "wary": (
            np.where((_HOURS < 6) | (_HOURS > 21), 0.02, 0.008),
            by_hour,
            [0.8] * 13 + [1.2],
            [0.3] * 12 + [0.5, 0.7],
        ),
        "days_off": ([0.008, 0.004], np.eye(2), 1.5, 0.6),
        "posted": (expit(0.7 * (_HOURS - 5.5)), by_hour, [0.5] * 13 + [2], [0.2] * 13 + [1.8]),
        "hurried": (
            [0.1, 0.08, 0.15, 0.04, 0.12, 0.01, 0.025, 0.003],
            np.vstack([np.eye(h.GAPS), np.ones(h.GAPS)]),
            [1] * h.GAPS + [0],
            [0.5, 0.5, 1.5, 0.7, 2, 0.7, 2.5, 0.5, 0.7],
        ),
        "repeats": (np.ravel(_REPEATS), np.eye(np.size(_REPEATS)), 1.1, 0.1),
        "hides": (
            [0.5] * 3,
            np.array([[1, 1, 1], [0, 1, 0], [0, 0, 1]]),
            [0.4, 2, 2],
            [2, 0.3, 0.3],
        ),
        "masks": ([0.5], one, 2.5, 0.3),
        "down": ([0.005], one, 1.5, 0.4),
        "hold_share": ([0.02], one, 1.2, 0.25),
        "hold_fades": ([0.12], one, 0.8, 0.15),
        "lost_new": ([0.0003] * 3, np.eye(3), 1.5, 0.1),
        "lost_paid_up": ([0.0003] * 3, np.eye(3), 1.2, 0.1),
        "lost_owing": ([0.0006, 0.0006, 0.004], np.eye(3), 1.2, 0.05),
        "mends": ([0.15], one, 2.5, 0),
        "payday_wear": ([0.3], one, 1.5, 0),
        "wears": ([0.01, 0.3, 0.4, 0.15, 0.04], np.eye(h.PACES), [1.5, 0.5, 0.7, 0.7, 0.7], 0),
    }
    means, blocks, overall, own = zip(*(dials[name] for name in h.DIAL_SIZES), strict=True)
    shared, apart = (
        np.concatenate([np.broadcast_to(s, len(b)) for s, b in zip(spread, blocks, strict=True)])
        for spread in (overall, own)
    )
    mean = np.tile(np.concatenate(means), (len(methods), 1))
    mean[:, h.HIDES : h.MASKS] = _hides(funds, generic)[:, None]
    return Table(logit(mean), block_diag(*blocks), _levels(methods, shared, apart))


def answers_table(methods: Array) -> Table:
    spread = np.ones(np.size(_ANSWERS))
    with np.errstate(divide="ignore"):
        mean = np.log(_ANSWERS)
    return Table(mean, np.diag(spread), _levels(methods, spread, 0.1 * spread), mean.shape[1])


def _hides(funds: Array, generic: Array) -> Array:
    """Some issuers never say that funds are the reason.

    Left to the climb, they would be taken for issuers that hold many cards, so each starts from how
    seldom it says so.
    """
    usual = (funds.sum() + 1) / (funds.sum() + generic.sum() + 2)
    own = (funds + 3 * usual) / (funds + generic + 3)
    return np.clip(1 - own / max(usual, 0.7), 0.03, 0.97)  # type: ignore[no-any-return]


def _levels(methods: Array, shared: Array, apart: Array) -> list[Level]:
    return [
        Level(0 * methods, 0.8 * shared),
        Level(methods, 0.6 * shared),
        Level(np.arange(len(methods)), apart),
    ]


def _bumps(places: Array, centres: Array, width: float) -> Array:
    bumps = np.exp(-0.5 * ((places - centres[:, None]) / width) ** 2)
    return np.where(bumps > 0.01, bumps, 0)


def _indicators(keys: Sequence[Hashable]) -> Array:
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return np.eye(len(numbers))[:, [numbers[key] for key in keys]]


def _stack(blocks: Sequence[tuple[Array, tuple[float, ...]]]) -> tuple[Array, Array]:
    """All the directions, and a row of their spreads for each level."""
    spreads = [np.tile(spread, (len(directions), 1)) for directions, spread in blocks]
    return np.vstack([directions for directions, _ in blocks]), np.vstack(spreads).T
