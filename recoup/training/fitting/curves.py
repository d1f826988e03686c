"""The priors of the additive terms: how far, and how smoothly, log-odds vary along each axis."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from recoup.model.predictor import CONSTANT
from recoup.numeric.arrays import Array


class Axis(NamedTuple):
    """A curve is `prior_mean + basis @ weights`, with a value for each bin between `edges`.

    The weights have standard normal priors. `group_basis` is for one group's deviation from the
    main curve. The main curve of a `required` axis is fitted even without evidence for it. If
    the axis `varies_with_level`, so are the curves of groups whose success rates differ widely. If
    it is `split_by` a flag, rows with the flag set have a main curve of their own.
    """

    edges: Array
    basis: Array
    group_basis: Array
    prior_mean: Array
    required: bool = False
    chosen_by_planner: bool = False
    varies_with_level: bool = False
    split_by: str = CONSTANT


def _axis(edges: Array, basis: Array, required: bool, chosen_by_planner: bool = False) -> Axis:
    return Axis(edges, basis, basis, np.zeros(len(basis)), required, chosen_by_planner)


def constant_axis() -> Axis:
    return _axis(np.empty(0), np.full((1, 1), 0.5), required=True)


def wait_axis() -> Axis:
    """Days since the first failure: a trend, plus broad and narrow steps."""
    hours = np.concatenate([range(3, 192, 3), range(192, 384, 6), range(384, 1441, 24)])
    days = np.append(0, hours)[:, None] / 24
    narrow = np.array([0.5, 1, 2, 3, 4, 5, 6, 7, 8, 9.5, 11, 13, 15, 18, 22, 27, 34, 45])
    broad = np.array([2.0, 5, 9, 14, 21, 35])
    spacing = np.gradient(narrow)
    columns = [
        0.15 * np.sqrt(spacing / (1 + narrow / 14)) * expit((days - narrow) / (0.5 * spacing)),
        0.4 * expit((days - broad) / (0.4 * np.gradient(broad))),
        2.4 * np.tanh(days / 20),
    ]
    axis = _axis(hours / 24, np.hstack(columns), required=True, chosen_by_planner=True)
    # A group that seldom succeeds at the waits that were tried may simply need other waits.
    return axis._replace(varies_with_level=True)


# For each length of gap in hours: what a retry loses in log-odds by coming sooner than that. The
# columns are its prior mean, its standard deviation, and the standard deviation between groups.
_GAP_STEPS = {
    3: (0.3, 0.4, 0.1),
    6: (0.3, 0.4, 0.1),
    12: (0.3, 0.5, 0.2),
    15: (0.2, 0.5, 0.1),
    18: (0.2, 0.5, 0.1),
    21: (0.35, 0.5, 0.2),
    24: (0.03, 0.15, 0.2),
    36: (0.02, 0.08, 0.25),
    48: (0.04, 0.1, 0.3),
    72: (0.03, 0.1, 0.3),
    96: (0.02, 0.06, 0.25),
    144: (0.01, 0.05, 0.15),
}


def gap_axis(expect_cool_offs: bool) -> Axis:
    """Hours since the last decline. Many issuers refuse a retry that comes soon after one."""
    loss, spread, between_groups = np.transpose(list(_GAP_STEPS.values()))
    sooner = np.triu(np.ones((len(loss) + 1, len(loss))))
    mean = -sooner @ loss * expect_cool_offs
    axis = Axis(
        np.array(list(_GAP_STEPS)), sooner * spread, sooner * between_groups, mean, True, True
    )
    # Merchants retry an outage within hours. That it works says nothing of other declines.
    return axis._replace(split_by="after_outage")


def cyclic_axis(values: range, reach: float) -> Axis:
    """Hours, weekdays or dates. Two that are `reach` apart have a correlation of 1/e."""
    apart = abs(np.subtract.outer(values, values))
    covariance = np.exp(-np.minimum(apart, len(values) - apart) / reach)
    variances, directions = np.linalg.eigh(covariance - covariance.mean())
    basis = 0.5 * (directions * np.sqrt(np.maximum(variances, 0)))[:, variances > 1e-6]
    return _axis(np.array(values[1:]), basis, required=False, chosen_by_planner=True)


def flag_axis(levels: int) -> Axis:
    """A feature with a few unordered values from 0."""
    return _axis(np.arange(1, levels), 0.3 * np.eye(levels), required=False)


def retry_number_axis() -> Axis:
    """The payment's declines so far.

    The prior is narrow. That later retries succeed less often is mostly explained by the easy
    payments having been recovered, which the likelihood models, and by the wait.
    """
    return _axis(np.arange(2, 9), 0.04 * np.tril(np.ones((8, 7)), -1), required=True)


def score_axis(scores: Array) -> Axis:
    """Another model's log-odds, in even bins over their usual range: a slope plus a random walk."""
    low, high = np.quantile(scores, [0.01, 0.99])
    edges = np.linspace(low, high, 31)
    walk = 0.06 * np.tril(np.ones((32, 31)), -1)
    return _axis(edges, np.column_stack([walk, np.linspace(0, 2, 32)]), required=True)
