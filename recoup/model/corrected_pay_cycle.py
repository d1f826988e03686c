"""Scores and plans retries by the pay-cycle model, as corrected by the other predictors."""

import math
from typing import Any

from recoup.domain.times import HOUR
from recoup.features.local_time import local
from recoup.features.observations import FUNDS, GENERIC
from recoup.model.feature_set import ROW
from recoup.model.grid import pick_times
from recoup.model.pay_cycle.filtering import ModelInputs
from recoup.model.pay_cycle.forward_backward import STATE_SIZE, dot, total
from recoup.model.pay_cycle.parameters import (
    BLOCKED,
    CLEAR,
    MARGINALS_SIZE,
    PAY_POSTED,
    RETRY_RISK_BY_HOUR,
    RISK_BY_HOUR,
    SHAPES,
    SHORT,
)
from recoup.model.pay_cycle.search import refine_first, search, step_outcomes
from recoup.model.pay_cycle.transitions import day_off, fill_marginals
from recoup.model.pay_cycle.workspace import UNCORRECTED, CustomerModel, Workspace, forward_retry
from recoup.model.predictor import add_margins, effect_curve
from recoup.model.scoring import (
    GAP_PESSIMISM,
    TIME_PESSIMISM,
    TRIED_VARIANCE,
    Candidates,
    PaymentTraits,
    Predictors,
    describe_candidates,
    log_odds,
    score_candidates,
    sigmoid,
    still_open,
    time_variance,
    weigh_hours,
    without_gap,
    zone_offsets,
)
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float32, as_int, compiled, compiled_helper

_MAX_CELLS, _SPARE_CELLS, _MAX_REFINEMENTS = 62, 8, 32
# The pay-cycle model's own priors already cover the hours and gaps that a log did not try.
_PESSIMISM_SHARE = 0.3


@compiled_helper
def load_customer(inputs: ModelInputs, query: Any, state: Any, work: Workspace) -> CustomerModel:
    """Load a filter state into the workspace as slot 0 and belief 0."""
    failure, last = inputs.rows[query["failure"]], inputs.rows[state["last"]]
    for k in range(STATE_SIZE):
        work.beliefs[0, k] = state["belief"][k] * as_float32(1 / state["mass"])
    for k in range(MARGINALS_SIZE):
        work.marginals[0, k] = state["marginals"][k]
    work.slots[0]["at"], work.slots[0]["answer"] = last["at"], last["answer"]
    issuer, params = inputs.profiles[failure["profile"]]["issuer"], inputs.params
    return CustomerModel(
        state["count"] * SHAPES,
        params.issuer_params[issuer],
        params.emissions[issuer],
        work.slots,
        work.marginals,
        work.gap_odds,
    )


@compiled
def score_slots(
    inputs: ModelInputs,
    predictors: Predictors,
    query: Any,
    state: Any,
    customer: CustomerModel,
    work: Workspace,
    candidates: Candidates,
    slots: range,
    traits: PaymentTraits,
    pessimism: float,
) -> None:
    """Fill in `slots` from the first candidate times, and leave their log-odds in `corrected`."""
    count, table, weight = len(slots), candidates.table, traits.pay_cycle_weight
    describe_candidates(inputs, query, candidates, count)
    _describe_pay_cycle(inputs, query, state, customer, work, candidates, slots)
    score_candidates(predictors, candidates, count)
    correction, corrected = predictors.correction, candidates.corrected[:count]
    for column in range(count):
        corrected[column] = table.values[ROW.habit_margin, column]
    add_margins(correction, table, corrected)
    effect_curve(correction, table, ROW.hours_since_decline, candidates.gap_curve)
    for index in range(min(correction.edges.shape[1], len(work.gap_odds))):
        penalty = pessimism * GAP_PESSIMISM * correction.variances[ROW.hours_since_decline, index]
        work.gap_odds[index]["odds"] = math.exp(candidates.gap_curve[index] - penalty)
        work.gap_odds[index]["below"] = (
            correction.edges[ROW.hours_since_decline, index] * 1.0 * HOUR
        )
    for column, slot in enumerate(slots):
        without_pay_cycle = log_odds(traits.recoverable * sigmoid(candidates.margins[column]))
        own_weight = weight
        if pessimism and without_pay_cycle < corrected[column]:
            # At waits that the log never tried, the pay-cycle model's hopes are only its priors.
            wait = table.bins[ROW.days_past_due, column]
            own_weight /= 1 + (correction.variances[ROW.days_past_due, wait] / TRIED_VARIANCE) ** 2
        corrected[column] += (1 - own_weight) * (without_pay_cycle - corrected[column])
        penalty = pessimism * TIME_PESSIMISM * math.sqrt(time_variance(correction, table, column))
        work.slots[slot]["open"] = still_open(inputs, query, traits, candidates.times[column])
        work.slots[slot]["odds"] = math.exp(
            without_gap(candidates, corrected[column], column) - penalty
        )
    if slots.start == 1:
        work.slots[0]["boost"] = _shared_boost(work, candidates, count)


@compiled_helper
def _describe_pay_cycle(
    inputs: ModelInputs,
    query: Any,
    state: Any,
    customer: CustomerModel,
    work: Workspace,
    candidates: Candidates,
    slots: range,
) -> None:
    """Write each slot's marginals, and the features that the pay-cycle model gives it."""
    params, cohort, values = inputs.params, state["cohort"], candidates.table.values
    calendars, offsets = state["calendars"][: state["count"]], zone_offsets(inputs, query)
    expected = FUNDS if inputs.rows[query["failure"]]["answer"] == FUNDS else GENERIC
    for column, number in enumerate(slots):
        slot, at = work.slots[number], candidates.times[column]
        local_time = local(offsets, at)
        slot["at"], slot["local_time"], slot["answer"] = at, local_time, expected
        slot["day_off"], slot["odds"] = day_off(params, cohort, local_time), UNCORRECTED
        marginals = work.marginals[number]
        fill_marginals(params, cohort, customer.issuer_params, calendars, local_time, marginals)
        masses, retry = forward_retry(customer, work.beliefs[0], as_int(0), number, work.beliefs[1])
        whole = total(masses)
        margin = log_odds(dot(masses, retry.approval) / whole)
        slot["probability"] = sigmoid(margin)
        values[ROW.habit_margin, column] = margin
        values[ROW.chance_short, column] = masses[SHORT] / whole
        values[ROW.chance_held, column] = masses[BLOCKED] / whole
        usable = masses[CLEAR] + masses[SHORT] + masses[BLOCKED]
        values[ROW.chance_lost, column] = 1 - usable / whole
        values[ROW.chance_refused, column] = retry.risk
    candidates.table.varies[ROW.habit_margin : ROW.chance_refused + 1] = True


@compiled_helper
def _shared_boost(work: Workspace, candidates: Candidates, count: int) -> float:
    """The part of the correction that is about the customer, and not about any one time.

    Left in the slots, it would pass for luck that another retry could beat. It is the average
    correction, or more if a good slot would otherwise be more than certain when funds are there.
    """
    before = after = best = 0.0
    for column in range(count):
        probability = sigmoid(candidates.corrected[column])
        before, after = before + work.slots[column + 1]["probability"], after + probability
        best = max(best, probability)
    shared = after / before
    for column in range(count):
        probability = sigmoid(candidates.corrected[column])
        if probability > 0.7 * best:
            accepted = 0.95 * (1 - candidates.table.values[ROW.chance_refused, column])
            shared = max(shared, accepted * probability / work.slots[column + 1]["probability"])
    return shared


@compiled
def plan_with_pay_cycle(
    inputs: ModelInputs,
    predictors: Predictors,
    query: Any,
    state: Any,
    constraint: Any,
    spans: Array,
    baseline: Array,
    traits: PaymentTraits,
    work: Workspace,
    candidates: Candidates,
    times: Array,
) -> float:
    """Write the best plan to `times`. Returns its gain on the baseline, as a share of a recovery.

    It searches a coarse grid, and then a finer one around the first retry.
    """
    customer, quality = load_customer(inputs, query, state, work), candidates.hour_quality
    for hour in range(24):
        own = customer.issuer_params[hour:]
        # Prefer an hour by which the day's pay is posted, and otherwise an early one.
        quality[hour] = (1 + own[PAY_POSTED]) * (1 - 0.001 * hour)
        quality[hour] *= (1 - own[RISK_BY_HOUR]) * (1 - own[RETRY_RISK_BY_HOUR])
    weigh_hours(predictors.correction, candidates)
    earliest, latest = spans[0, 0], spans[-1, 1]
    width = _cell_hours(latest - earliest, constraint["retries"])
    grid = constraint["closes"], work.slots[0]["at"], zone_offsets(inputs, query), quality
    scored = inputs, predictors, query, state, customer, work, candidates

    count = pick_times(
        spans, (earliest, latest - 1), width, *grid, candidates.times[: _MAX_CELLS + 4]
    )
    candidates.times[count] = latest
    slots = range(1, count + 2)
    score_slots(*scored, slots, traits, _PESSIMISM_SHARE)
    size, value = search(customer, constraint, work, slots)
    if size and width > 1:
        first, reach = work.slots[work.steps[1]]["at"], (width // 2 + 2) * HOUR
        near, finer = (first - reach, first + reach), max(width // 8, 1)
        count = pick_times(spans, near, finer, *grid, candidates.times[:_MAX_REFINEMENTS])
        slots = range(slots.stop, slots.stop + count)
        score_slots(*scored, slots, traits, _PESSIMISM_SHARE)
        value = refine_first(customer, constraint, work, size, value, slots)
    for step in range(size):
        times[step] = work.slots[work.steps[step + 1]]["at"]

    value *= work.slots[0]["boost"]
    if len(baseline):
        for step in range(len(baseline)):
            candidates.times[step] = baseline[step]
        slots = range(slots.stop, slots.stop + len(baseline))
        score_slots(*scored, slots, traits, _PESSIMISM_SHARE)
        reached, approved = candidates.margins, candidates.corrected
        step_outcomes(customer, work, slots, reached, approved)
        for step in range(len(baseline)):
            value -= work.slots[0]["boost"] * approved[step] - constraint["cost"] * reached[step]
    return float(value)


@compiled_helper
def _cell_hours(span: int, retries: int) -> int:
    """The coarse grid's cell width in hours: a day, unless that gives too many cells or too few."""
    hours = span // HOUR + 1
    if hours > 24 * _MAX_CELLS:
        return 24 * (hours // (24 * _MAX_CELLS) + 1)
    for width in (24, 12, 6, 3):
        if hours >= width * (retries + _SPARE_CELLS):
            return width
    return hours // _MAX_CELLS + 1
