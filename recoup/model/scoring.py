"""Describes one payment's candidate retries, and scores them without the pay-cycle model.

Here a failed payment is either unrecoverable, or else each retry succeeds independently, with the
log-odds of the `retry` predictor.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from recoup.domain.times import DAY, HOUR
from recoup.features.local_time import local
from recoup.features.observations import ISSUER_DOWN
from recoup.features.retry import TALLY_SHAPE, describe_payment, describe_time
from recoup.model.feature_set import FIXED_FEATURES, ROW, ROW_FEATURES
from recoup.model.pay_cycle.filtering import ModelInputs
from recoup.model.pay_cycle.parameters import FUNDINGS
from recoup.model.pay_cycle.transitions import day_off
from recoup.model.predictor import FeatureTable, Predictor, add_margins, bin_of, effect_curve
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float64, as_int, compiled, compiled_helper
from recoup.policy_gate.history import NONE

MAX_COLUMNS, MAX_GAP_BINS = 288, 16
# Plans are valued at lowered log-odds, so that they leave what the log tried only for a clear gain.
# The penalty is this many standard deviations of the uncertainty about a retry's time...
TIME_PESSIMISM = 0.35
# ...and this many variances of that about its gap. It is steeper because a log of long gaps cannot
# show whether retries that are close together would fail together.
GAP_PESSIMISM = 1.3
# A time whose effect has a higher variance than this has hardly been tried.
TRIED_VARIANCE = 0.04
_FUNDINGS, _FIXED = len(FUNDINGS), len(FIXED_FEATURES)


class Predictors(NamedTuple):
    """The parts of a model besides the pay-cycle parameters. docs/model.md describes them."""

    first_attempt: Predictor
    retry: Predictor
    correction: Predictor
    pay_cycle_weight: Predictor
    attrition: Predictor
    recoverable: float


class PaymentTraits(NamedTuple):
    """What holds for all of a payment's candidate retries. `attrition` is a daily rate."""

    pay_cycle_weight: float
    recoverable: float
    attrition: float


class Candidates(NamedTuple):
    """One thread's scratch space for the candidate retries of a payment, a column each."""

    times: Array
    table: FeatureTable
    margins: Array
    corrected: Array
    row: Array
    tally: Array
    gap_curve: Array
    hour_curve: Array
    hour_quality: Array

    @classmethod
    def allocate(cls, features: int) -> "Candidates":
        def zeros(*shape: int) -> Array:
            return np.zeros(shape, np.float32)

        return cls(
            np.zeros(MAX_COLUMNS, np.int64),
            FeatureTable.allocate([False] * features, MAX_COLUMNS),
            zeros(MAX_COLUMNS),
            zeros(MAX_COLUMNS),
            zeros(len(ROW_FEATURES)),
            zeros(*TALLY_SHAPE),
            zeros(MAX_GAP_BINS),
            zeros(24),
            np.zeros(24),
        )


@compiled_helper
def sigmoid(margin: float) -> float:
    return 1 / (1 + math.exp(-margin))


@compiled_helper
def log_odds(probability: float) -> float:
    probability = min(max(probability, 1e-5), 1 - 1e-5)
    return math.log(probability / (1 - probability))


@compiled_helper
def after_decline(recoverable: float, approval: float) -> float:
    """The probability that a payment is recoverable, once a retry has failed."""
    return recoverable * (1 - approval) / (1 - recoverable * approval + 1e-12)


@compiled_helper
def still_open(inputs: ModelInputs, query: Any, traits: PaymentTraits, at: int) -> float:
    """The probability that by then the payment is not closed, and would get no final decline."""
    waited = at - inputs.rows[query["failure"]]["at"]
    return math.exp(-(inputs.params.closing_rate + traits.attrition) * waited / DAY)


@compiled_helper
def zone_offsets(inputs: ModelInputs, query: Any) -> Array:
    return inputs.offsets[inputs.profiles[inputs.rows[query["failure"]]["profile"]]["clock"]]  # type: ignore[no-any-return]


@compiled_helper
def gap_bin(predictor: Predictor, gap: int) -> int:
    return bin_of(predictor, ROW.hours_since_decline, np.float32(gap / HOUR))  # type: ignore[arg-type]


@compiled
def load_payment(
    inputs: ModelInputs, predictors: Predictors, query: Any, encoded: Array, into: Candidates
) -> PaymentTraits:
    """Write the features that do not depend on a retry's time."""
    rows, table = inputs.rows, into.table
    profile = inputs.profiles[rows[query["failure"]]["profile"]]
    offsets = zone_offsets(inputs, query)
    describe_payment(rows, query, offsets, profile["dollars"], into.tally, into.row)
    into.row[ROW.market], into.row[ROW.funding] = divmod(profile["cohort"], _FUNDINGS)
    into.row[ROW.after_outage] = rows[query["failure"]]["answer"] >= ISSUER_DOWN
    for number in range(len(encoded)):
        table.values[_FIXED + number, 0] = encoded[number]
    # The payment's failed retries, latest first, are evidence that it is unrecoverable.
    failed, row = as_int(0), rows[query["failure"]]
    into.times[0] = row["at"]
    while row["follows"] != NONE and failed < MAX_COLUMNS - 1:
        row, failed = rows[row["follows"]], failed + 1
        into.times[failed] = row["at"]
    describe_candidates(inputs, query, into, max(failed, 1))
    for column in range(failed):
        gap = into.times[column] - into.times[column + 1]
        table.values[ROW.hours_since_decline, column] = gap / HOUR
    table.varies[ROW.hours_since_decline] = True
    recoverable = predictors.recoverable
    if failed:
        score_candidates(predictors, into, failed)
        for column in range(failed):
            recoverable = after_decline(recoverable, sigmoid(into.margins[column]))
    weight, log_rate = into.margins[:1], into.margins[1:2]
    weight[0] = log_rate[0] = 0
    add_margins(predictors.pay_cycle_weight, table, weight)
    add_margins(predictors.attrition, table, log_rate)
    return PaymentTraits(as_float64(weight[0]), recoverable, math.exp(as_float64(log_rate[0])))


@compiled
def describe_candidates(inputs: ModelInputs, query: Any, into: Candidates, count: int) -> None:
    """Write the features of the first `count` times, and mark those that differ among them."""
    failure, offsets = inputs.rows[query["failure"]], zone_offsets(inputs, query)
    cohort, row = inputs.profiles[failure["profile"]]["cohort"], into.row
    values, varies = into.table.values, into.table.varies
    varies[:] = False
    for column in range(count):
        describe_time(failure, into.times[column], offsets, into.tally, row)
        row[ROW.day_off] = day_off(inputs.params, cohort, local(offsets, into.times[column]))
        for feature in range(len(row)):
            values[feature, column] = row[feature]
            varies[feature] |= row[feature] != values[feature, 0]


@compiled
def score_candidates(predictors: Predictors, into: Candidates, count: int) -> None:
    """Write to `margins` each candidate's log-odds as the next retry of a recoverable payment."""
    scores = into.table.values[ROW.first_attempt_score, :count]
    scores[:] = 0
    add_margins(predictors.first_attempt, into.table, scores)
    into.table.varies[ROW.first_attempt_score] = True
    into.margins[:count] = 0
    add_margins(predictors.retry, into.table, into.margins[:count])
    effect_curve(predictors.retry, into.table, ROW.hours_since_decline, into.gap_curve)


@compiled_helper
def without_gap(into: Candidates, margin: float, column: int) -> float:
    """A margin less the effect of its gap, so that a later retry's own gap can be added."""
    return margin - into.gap_curve[into.table.bins[ROW.hours_since_decline, column]]  # type: ignore[no-any-return]


@compiled_helper
def time_variance(predictor: Predictor, table: FeatureTable, column: int) -> float:
    """The uncertainty about all of a scored candidate's time but its gap."""
    variance = 0.0
    for feature in predictor.uncertain:
        if feature != ROW.hours_since_decline:
            variance += predictor.variances[feature, table.bins[feature, column]]
    # A wait that the log tried may still be new for this payment's group.
    of_groups = 0.0
    for number in range(len(predictor.terms)):
        term = predictor.terms[number]
        if term["variances"] >= 0:
            cell = table.bins[term["group"], 0] * term["width"] + table.bins[term["axis"], column]
            of_groups = max(of_groups, predictor.values[term["variances"] + cell])
    return variance + of_groups


@compiled
def weigh_hours(predictor: Predictor, into: Candidates) -> None:
    """Multiply `hour_quality` by the odds that the predictor's terms give each local hour."""
    add_margins(predictor, into.table, into.margins[:1])
    effect_curve(predictor, into.table, ROW.local_hour, into.hour_curve)
    for hour in range(24):
        variance = predictor.variances[ROW.local_hour, bin_of(predictor, ROW.local_hour, hour)]
        into.hour_quality[hour] *= math.exp(into.hour_curve[hour] - TIME_PESSIMISM * variance**0.5)
