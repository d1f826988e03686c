"""Prior distributions of the pay-cycle model's parameters.

The priors are broad, so data overrides them. Without data they give a cautious schedule: in the
daytime, spread over the window, and not soon after a decline.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, logit

from recoup.features.paydays import CALENDARS
from recoup.model.pay_cycle.parameters import (
    CALENDAR_LAYOUT,
    CURVE_ROWS,
    DECORRELATION_RATES,
    FUNDINGS,
    FUNDS_AS_GENERIC,
    ISSUER_PARAM_SIZES,
    PHASES,
    REPEAT_BUCKETS,
    RISK_WHEN_SHORT,
    SHAPES,
    WAIT_BUCKETS,
)
from recoup.numeric.arrays import Array
from recoup.training.fitting.pay_cycle.tables import HierarchicalTable, PoolingLevel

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
_FUNDS_DURATION = np.array([0.05, 0.11, 0.22, 0.4, 0.7, 1.3])
# For an undated calendar, a shape is the share of the time with funds.
_FUNDED_SHARE = np.array([0.08, 0.2, 0.35, 0.5, 0.7, 0.88])
_UNDATED = sum(not calendar.period_days for calendar in CALENDARS)
_HOURS = np.arange(24)
# Approved, funds, generic, limit and final, under each cause.
_EMISSIONS = [
    [0.985, 0.002, 0.005, 0.006, 0.002],
    [0.03, 0.945, 0.005, 0.018, 0.002],
    [0.02, 0.03, 0.9, 0.048, 0.002],
    [0, 0.97, 0.02, 0.005, 0.005],
    [0, 0.01, 0.98, 0.005, 0.005],
    [0, 0.001, 0.001, 0.001, 0.997],
    [0, 0.05, 0.9, 0.048, 0.002],
]
# For each kind of decline and each wait bucket, the probability that the decline repeats.
_REPEATS = [
    [0.3, 0.3, 0.25, 0.1, 0.08, 0.005, 0.005],
    [0.6, 0.4, 0.05, 0.08, 0.04, 0.005, 0.005],
    [0.3, 0.3, 0.8, 0.1, 0.15, 0.03, 0.02],
    [0.5] * REPEAT_BUCKETS,
    [0.4, 0.12, 0.02, 0.04, 0.03, 0.005, 0.005],
    [0.3, 0.08, 0.02, 0.04, 0.03, 0.005, 0.005],
]


def calendar_layout() -> Array:
    """Each calendar's CALENDAR_LAYOUT. Undated ones come first, each with its own row and rate."""
    return np.array(
        [
            (0, 0, PHASES / c.period_days) if c.period_days else (CURVE_ROWS + n, n + 1, 0)
            for n, c in enumerate(CALENDARS)
        ],
        CALENDAR_LAYOUT,
    )


def funds_curves_table() -> HierarchicalTable:
    """The prior of the funds curves.

    Only steady customers may always have funds. Otherwise any calendar could explain them.
    """
    phase = (np.arange(CURVE_ROWS) + 0.5) / PHASES
    spent = expit(3 * np.log(phase[:, None] / _FUNDS_DURATION))
    undated = [np.full(SHAPES, 0.9995), *[_FUNDED_SHARE] * (_UNDATED - 1)]
    mean = logit(np.vstack([0.92 - 0.91 * spent, *undated]))
    ceiling = np.full(mean.shape, 0.98)
    ceiling[CURVE_ROWS] = 0.9999
    # A curve may move at its start and at its end, and in a few broad steps between.
    steps = [expit(4 * np.log(phase[:, None] / turn)) + 0 * spent for turn in (0.1, 0.3, 0.7)]
    moves = [np.pad(move, ((0, _UNDATED), (0, 0))) for move in (1 - spent, spent, *steps)]
    moves += [np.eye(len(mean))[:, [row]] + 0 * mean for row in range(CURVE_ROWS, len(mean))]
    shapes = np.vstack([0.4 * np.eye(SHAPES), np.full(SHAPES, 0.8)])
    directions = np.array([(move * shape).ravel() for move in moves for shape in shapes])
    everyone = PoolingLevel(np.zeros(1, int), np.ones(len(directions)))
    return HierarchicalTable(mean, directions, [everyone], ceiling=ceiling.ravel())


def type_priors_table(markets: int) -> HierarchicalTable:
    """The prior of each cohort's distribution over types, pooled by market and by funding."""
    families = Counter(calendar.family for calendar in CALENDARS)
    shares = [_FAMILY_SHARES[c.family] / families[c.family] for c in CALENDARS]
    types = [(calendar, shape) for calendar in CALENDARS for shape in range(SHAPES)]
    # How much each trait varies: overall, by market, by funding, and by both at once.
    traits: list[tuple[Sequence[Hashable], tuple[float, ...]]] = [
        ([c.family for c, _ in types], (1, 1, 0.7, 0.7)),
        ([(c.family, c.days) for c, _ in types], (0.5, 1.5, 0.3, 1)),
        ([(c.family, c.roll) for c, _ in types], (1.5, 0.7, 0.3, 0.3)),
        ([c for c, _ in types], (0.3, 0.5, 0.1, 0.3)),
        ([(bool(c.period_days), shape) for c, shape in types], (0.7, 0.2, 0.2, 0.1)),
        ([(c.family, shape) for c, shape in types], (0.5, 0.1, 0.1, 0.1)),
    ]
    directions, scales = _stack([(_indicators(keys), scale) for keys, scale in traits])
    cohorts = np.arange(markets * len(FUNDINGS))
    market, funding = np.divmod(cohorts, len(FUNDINGS))
    # Available credit returns on the statement date, not on the market's paydays.
    payday_group = 2 * market + (funding == FUNDINGS.index("credit"))
    groups = (0 * cohorts, payday_group, funding, cohorts)
    mean = np.log(np.repeat(shares, SHAPES))
    return HierarchicalTable(mean, directions, list(map(PoolingLevel, groups, scales)), len(types))


def issuer_params_table(methods: Array, funds: Array, generic: Array) -> HierarchicalTable:
    """The prior of the issuer parameters.

    For each issuer, `methods` has its payment method's index, and `funds` and `generic` count its
    declines of those kinds.
    """
    one = np.ones((1, 1))
    by_hour = np.vstack(
        [_gaussian_basis(_HOURS + 0.5, np.arange(1, 24, 2), 1.2), _HOURS < 6, _HOURS >= 0]
    )
    # Each parameter's prior mean, its directions, and their scales overall and by issuer.
    priors = {
        "risk_by_hour": (np.where(_HOURS < 6, 0.04, 0.008), by_hour, 0.8, [0.3] * 12 + [1.2, 0.4]),
        "retry_risk_by_hour": (
            np.where((_HOURS < 6) | (_HOURS > 21), 0.02, 0.008),
            by_hour,
            [0.8] * 13 + [1.2],
            [0.3] * 12 + [0.5, 0.7],
        ),
        "day_off_risk": ([0.008, 0.004], np.eye(2), 1.5, 0.6),
        "pay_posted": (expit(0.7 * (_HOURS - 5.5)), by_hour, [0.5] * 13 + [2], [0.2] * 13 + [1.8]),
        "short_wait_risk": (
            [0.1, 0.08, 0.15, 0.04, 0.12, 0.01, 0.025, 0.003],
            np.vstack([np.eye(WAIT_BUCKETS), np.ones(WAIT_BUCKETS)]),
            [1] * WAIT_BUCKETS + [0],
            [0.5, 0.5, 1.5, 0.7, 2, 0.7, 2.5, 0.5, 0.7],
        ),
        "repeat_decline": (np.ravel(_REPEATS), np.eye(np.size(_REPEATS)), 1.1, 0.1),
        "funds_as_generic": (
            [0.5] * 3,
            np.array([[1, 1, 1], [0, 1, 0], [0, 0, 1]]),
            [0.4, 2, 2],
            [2, 0.3, 0.3],
        ),
        "risk_when_short": ([0.5], one, 2.5, 0.3),
        "outage": ([0.005], one, 1.5, 0.4),
        "blocked_share": ([0.02], one, 1.2, 0.25),
        "block_decay": ([0.12], one, 0.8, 0.15),
        "loss_rate_new": ([0.0003] * 3, np.eye(3), 1.5, 0.1),
        "loss_rate_paid": ([0.0003] * 3, np.eye(3), 1.2, 0.1),
        "loss_rate_overdue": ([0.0006, 0.0006, 0.004], np.eye(3), 1.2, 0.05),
        "revival": ([0.15], one, 2.5, 0),
        "payday_decorrelation": ([0.3], one, 1.5, 0),
        "daily_decorrelation": (
            [0.01, 0.3, 0.4, 0.15, 0.04],
            np.eye(DECORRELATION_RATES),
            [1.5, 0.5, 0.7, 0.7, 0.7],
            0,
        ),
    }
    means, blocks, overall, own = zip(*(priors[name] for name in ISSUER_PARAM_SIZES), strict=True)
    shared, per_issuer = (
        np.concatenate([np.broadcast_to(s, len(b)) for s, b in zip(scale, blocks, strict=True)])
        for scale in (overall, own)
    )
    mean = np.tile(np.concatenate(means), (len(methods), 1))
    mean[:, FUNDS_AS_GENERIC:RISK_WHEN_SHORT] = _funds_as_generic(funds, generic)[:, None]
    return HierarchicalTable(logit(mean), block_diag(*blocks), _levels(methods, shared, per_issuer))


def emissions_table(methods: Array) -> HierarchicalTable:
    """The prior of each issuer's P(answer | cause)."""
    scale = np.ones(np.size(_EMISSIONS))
    with np.errstate(divide="ignore"):
        mean = np.log(_EMISSIONS)
    return HierarchicalTable(
        mean, np.diag(scale), _levels(methods, scale, 0.1 * scale), mean.shape[1]
    )


def _funds_as_generic(funds: Array, generic: Array) -> Array:
    """Each issuer's prior mean of FUNDS_AS_GENERIC, from how seldom it reports a lack of funds.

    From a common start, an issuer that never reports it is fitted as one that blocks many cards.
    """
    usual = (funds.sum() + 1) / (funds.sum() + generic.sum() + 2)
    own = (funds + 3 * usual) / (funds + generic + 3)
    return np.clip(1 - own / max(usual, 0.7), 0.03, 0.97)  # type: ignore[no-any-return]


def _levels(methods: Array, shared: Array, per_issuer: Array) -> list[PoolingLevel]:
    """Pooling over all issuers, within each payment method, and for each issuer alone."""
    return [
        PoolingLevel(0 * methods, 0.8 * shared),
        PoolingLevel(methods, 0.6 * shared),
        PoolingLevel(np.arange(len(methods)), per_issuer),
    ]


def _gaussian_basis(points: Array, centres: Array, width: float) -> Array:
    """One truncated Gaussian basis function for each centre, evaluated at `points`."""
    bumps = np.exp(-0.5 * ((points - centres[:, None]) / width) ** 2)
    return np.where(bumps > 0.01, bumps, 0)


def _indicators(keys: Sequence[Hashable]) -> Array:
    """One indicator row for each distinct key."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return np.eye(len(numbers))[:, [numbers[key] for key in keys]]


def _stack(blocks: Sequence[tuple[Array, tuple[float, ...]]]) -> tuple[Array, Array]:
    """Stack the blocks' directions, with a row of their prior scales for each pooling level."""
    scales = [np.tile(scale, (len(directions), 1)) for directions, scale in blocks]
    return np.vstack([directions for directions, _ in blocks]), np.vstack(scales).T
