"""The log-likelihood of attempt sequences, and its gradient by the forward-backward algorithm."""

import math
from typing import Any, NamedTuple

import numpy as np

from recoup.domain.times import DAY
from recoup.features.local_time import hour_of, local
from recoup.features.observations import FUNDS, ISSUER_DOWN
from recoup.features.paydays import AGES
from recoup.model.pay_cycle.emissions import (
    EmissionTerms,
    as_generic_index,
    as_generic_sign,
    emission_probabilities,
    emission_terms,
    short_emission,
)
from recoup.model.pay_cycle.filtering import (
    FILTER_STATE,
    ModelInputs,
    filter_step,
    may_revive,
    wait_and_last_answer,
)
from recoup.model.pay_cycle.forward_backward import (
    BLOCKED_OFFSET,
    BOTH_OFFSET,
    LOST_OFFSET,
    SHORT_OFFSET,
    STATE_SIZE,
    ByCause,
    affine,
    backward_step,
    fill_states,
    inner_by_cause,
)
from recoup.model.pay_cycle.parameters import (
    BLOCK_DECAY,
    BLOCKED,
    BLOCKED_SHARE,
    CAUSES,
    CLEAR,
    DAILY_DECORRELATION,
    DECORRELATION,
    LOSSES,
    LOST,
    MARGINALS_SIZE,
    MAX_BLOCK_DECAY,
    MAX_PAYDAY_DECORRELATION,
    OUTAGE,
    PAY_POSTED,
    PAYDAY_DECORRELATION,
    REVIVAL,
    RISK_DECLINED,
    RISK_WHEN_SHORT,
    SHAPES,
    SHORT,
    PayCycleParams,
)
from recoup.model.pay_cycle.transitions import (
    HALF,
    ONE,
    ZERO,
    Transition,
    block_transition,
    curve_rows,
    day_off,
    funds_correlation,
    funds_transition,
    loss_rate_index,
    payday_cells,
    transition_over,
)
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float32, as_float64, as_int, compiled, compiled_helper

# A sequence is one customer's consecutive attempts on one card. A longer one is truncated.
MAX_SEQUENCE = 96
SEQUENCE = np.dtype([("start", "i8"), ("end", "i8"), ("weight", "f8")])


class Gradients(NamedTuple):
    """The log-likelihood's gradient in each table of `PayCycleParams`, in the same shapes."""

    funds_curves: Array
    type_priors: Array
    issuer_params: Array
    emissions: Array


class ForwardTrace(NamedTuple):
    """Working memory for one sequence: the forward pass's states and factors at every step.

    `betas` and `grads` (the gradients in the marginals) each have two rows, used alternately.
    """

    states: Array
    factors: Array
    betas: Array
    grads: Array


def new_trace() -> ForwardTrace:
    """Allocate a trace for the longest sequence."""
    return ForwardTrace(
        np.zeros(MAX_SEQUENCE + 1, FILTER_STATE),
        np.zeros((MAX_SEQUENCE + 1, CAUSES)),
        np.zeros((2, STATE_SIZE), np.float32),
        np.zeros((2, MARGINALS_SIZE), np.float32),
    )


@compiled
def add_gradients(
    inputs: ModelInputs,
    sequences: Array,
    trace: ForwardTrace,
    gradients: Gradients,
    log_likelihoods: Array,
) -> None:
    """Add each sequence's weighted gradients, and write its log-likelihood."""
    states = trace.states
    for number in range(len(sequences)):
        sequence = sequences[number]
        length = sequence["end"] - sequence["start"]
        states[0]["last"] = -1
        log_likelihoods[number] = 0
        for step in range(1, length + 1):
            factors = filter_step(
                inputs, sequence["start"] + step - 1, states[step - 1], states[step]
            )
            for cause in range(len(factors)):
                trace.factors[step, cause] = factors[cause]
            log_likelihoods[number] += math.log(states[step]["mass"])
        size = states[0]["count"] * SHAPES
        fill_states(size, trace.betas[length % 2], sequence["weight"] / states[length]["mass"])
        for k in range(size):
            trace.grads[length % 2, k] = trace.grads[length % 2, DECORRELATION + k] = 0
        for step in range(length, 0, -1):
            _step_back(inputs, trace, step, gradients)
        for k in range(size):
            calendar = states[0]["calendars"][k // SHAPES]
            gradients.type_priors[states[0]["cohort"], calendar, k % SHAPES] += trace.betas[0, k]


@compiled_helper
def _step_back(inputs: ModelInputs, trace: ForwardTrace, step: int, gradients: Gradients) -> None:
    """Take the backward vector back over one observation, and add that step's gradients."""
    before, state, stored = trace.states[step - 1], trace.states[step], trace.factors[step]
    beta, earlier_beta = trace.betas[step % 2], trace.betas[1 - step % 2]
    grad, earlier_grad = trace.grads[step % 2], trace.grads[1 - step % 2]
    row, size = inputs.rows[state["last"]], state["count"] * SHAPES
    profile = inputs.profiles[row["profile"]]
    issuer, local_time = profile["issuer"], local(inputs.offsets[profile["clock"]], row["at"])
    issuer_params = inputs.params.issuer_params[issuer]
    issuer_grad = gradients.issuer_params[issuer]
    wait, last = wait_and_last_answer(inputs.rows, before["last"], state["last"])
    transition = transition_over(issuer_params, wait, last)
    factors = stored[0], stored[1], stored[2], stored[3], stored[4], stored[5]
    posterior = inner_by_cause(size, state["belief"], beta)
    then, now = before["marginals"], state["marginals"]
    backward_step(
        size, beta, then, now, transition, factors, affine(factors, 0.0, 0.0), earlier_beta
    )
    block_grads = marginals_gradient(
        size, before["belief"], beta, then, now, transition, factors, earlier_grad, grad
    )
    transition_gradient(
        issuer_params, wait, last, transition, block_grads, posterior, earlier_beta, issuer_grad
    )
    if may_revive(inputs.rows, before["last"], last):
        revival = as_float64(issuer_params[REVIVAL])
        issuer_grad[REVIVAL] += revival_gradient(
            inputs.params.type_priors, before, revival, earlier_beta, gradients.type_priors
        )
    funds_gradient(
        inputs.params, state, issuer_params, local_time, grad, gradients.funds_curves, issuer_grad
    )
    terms = emission_terms(
        issuer_params, local_time, day_off(inputs.params, state["cohort"], local_time), wait, last
    )
    emissions = inputs.params.emissions[issuer]
    by_no_repeat, by_no_risk = emission_gradient(
        emissions, terms, row["answer"], posterior, issuer_grad, gradients.emissions[issuer]
    )
    for indices, gradient in (
        (terms.repeats, by_no_repeat),
        (terms.short_waits, by_no_risk),
        (terms.hours, by_no_risk),
        (terms.days_off, by_no_risk),
    ):
        for index in indices:
            issuer_grad[index] -= gradient / (1 - issuer_params[index])


@compiled_helper
def marginals_gradient(
    size: int,
    belief: Array,
    beta: Array,
    then: Array,
    now: Array,
    transition: Transition,
    factors: ByCause,
    grad_then: Array,
    grad_now: Array,
) -> tuple[float, float, float]:
    """Backpropagate through `forward_step`, writing `grad_then` and adding to `grad_now`.

    Returns the gradients in `block_starts` and `block_stays`, and the mass that was not lost.
    """
    stay_unblocked, get_blocked, unblock, stay_blocked = block_transition(transition)
    factor_clear = as_float32(factors[CLEAR])
    factor_short = as_float32(factors[SHORT])
    factor_blocked = as_float32(factors[BLOCKED])
    block_starts = block_stays = alive = ZERO
    for k in range(size):
        p_then = then[k]
        p_now = now[k]
        decorrelation = max(now[DECORRELATION + k] - then[DECORRELATION + k], ZERO)
        correlation = funds_correlation(decorrelation)
        if_funded, if_short = funds_transition(p_then, p_now, correlation)
        v_clear, v_short = beta[k] * factor_clear, beta[SHORT_OFFSET + k] * factor_short
        v_blocked = beta[BLOCKED_OFFSET + k] * factor_blocked
        v_both = beta[BOTH_OFFSET + k] * factor_blocked
        unblocked = belief[k] + belief[SHORT_OFFSET + k]
        blocked = belief[BLOCKED_OFFSET + k] + belief[BOTH_OFFSET + k]
        funded = belief[k] * if_funded + belief[SHORT_OFFSET + k] * if_short
        blocked_funded = belief[BLOCKED_OFFSET + k] * if_funded + belief[BOTH_OFFSET + k] * if_short
        block_starts += funded * (v_blocked - v_clear) + (unblocked - funded) * (v_both - v_short)
        block_stays += blocked_funded * (v_blocked - v_clear) + (blocked - blocked_funded) * (
            v_both - v_short
        )
        alive += unblocked + blocked
        rise = (v_clear - v_short) * stay_unblocked + (v_blocked - v_both) * get_blocked
        blocked_rise = (v_clear - v_short) * unblock + (v_blocked - v_both) * stay_blocked
        by_funded = (belief[k] * rise + belief[BLOCKED_OFFSET + k] * blocked_rise) / p_then
        by_short = (belief[SHORT_OFFSET + k] * rise + belief[BOTH_OFFSET + k] * blocked_rise) / (
            ONE - p_then
        )
        by_both = by_funded - by_short
        # Equal marginals come from one cell of the curves, so either may take the gradient.
        falls = correlation if p_now < p_then else ZERO
        grad_now[k] += by_short + by_both * (falls + (ONE - correlation) * p_then)
        grad_then[k] = (
            by_short * if_short
            - by_funded * if_funded
            + by_both * (correlation - falls + (ONE - correlation) * p_now)
        )
        decay = correlation * correlation * (ONE + decorrelation * (ONE + decorrelation * HALF))
        by_decorrelation = by_both * (min(p_then, p_now) - p_then * p_now) * decay
        grad_now[DECORRELATION + k] -= by_decorrelation
        grad_then[DECORRELATION + k] = by_decorrelation
    return (
        block_starts * (stay_unblocked + get_blocked),
        block_stays * (stay_unblocked + get_blocked),
        alive,
    )


@compiled_helper
def transition_gradient(
    issuer_params: Array,
    wait: int,
    last: int,
    transition: Transition,
    block_grads: tuple[float, float, float],
    posterior: ByCause,
    earlier_beta: Array,
    out: Array,
) -> None:
    """Backpropagate through `transition_over`, adding to the issuer's gradient `out`."""
    block_starts, block_stays, alive = block_grads
    days = wait / DAY
    correlation = transition.block_stays - transition.block_starts
    out[BLOCKED_SHARE] += (block_starts + block_stays) * (1 - correlation)
    by_correlation = block_stays - (block_starts + block_stays) * issuer_params[BLOCKED_SHARE]
    out[BLOCK_DECAY] -= by_correlation * correlation * MAX_BLOCK_DECAY * days
    survives = 1 - transition.losses[0] - transition.losses[1] - transition.losses[2]
    mean = posterior[CLEAR] + posterior[SHORT] + posterior[BLOCKED]
    for loss in range(LOSSES):
        mean += transition.losses[loss] * alive * earlier_beta[LOST_OFFSET + loss]
    for loss in range(LOSSES):
        by_rate = (alive * earlier_beta[LOST_OFFSET + loss] - mean) * days * survives
        out[loss_rate_index(last) + loss] += by_rate


@compiled_helper
def revival_gradient(
    type_priors: Array, state: Any, revival: float, beta: Array, out: Array
) -> float:
    """Undo `revive` in `state` and `beta`, and return the gradient in `revival`.

    The gradient in `type_priors` is added to `out`.
    """
    belief, cohort, lost, revived_beta, gradient = state["belief"], state["cohort"], 0.0, 0.0, 0.0
    for loss in range(LOSSES):
        belief[LOST_OFFSET + loss] /= 1 - revival
        lost += belief[LOST_OFFSET + loss]
    for k in range(state["count"] * SHAPES):
        calendar, shape = state["calendars"][k // SHAPES], k % SHAPES
        belief[k] -= revival * lost * type_priors[cohort, calendar, shape]
        revived_beta += beta[k] * type_priors[cohort, calendar, shape]
        out[cohort, calendar, shape] += revival * lost * beta[k]
    for loss in range(LOSSES):
        gradient += belief[LOST_OFFSET + loss] * (revived_beta - beta[LOST_OFFSET + loss])
        beta[LOST_OFFSET + loss] += revival * (revived_beta - beta[LOST_OFFSET + loss])
    return gradient


@compiled_helper
def funds_gradient(
    params: PayCycleParams,
    state: Any,
    issuer_params: Array,
    local_time: int,
    grad: Array,
    curves_grad: Array,
    out: Array,
) -> None:
    """Backpropagate `grad` through `fill_marginals`, into `curves_grad` and the issuer's `out`."""
    today, yesterday, part = payday_cells(params, state["cohort"], local_time)
    posted = PAY_POSTED + hour_of(local_time)
    days, unposted = local_time / DAY - params.first_day, 1 - issuer_params[posted]
    for index in range(state["count"]):
        calendar, by_decorrelation = state["calendars"][index], 0.0
        layout, cell = params.calendar_layout[calendar], today[calendar]
        paid, unpaid = curve_rows(layout, cell, yesterday[calendar], part)
        for shape in range(SHAPES):
            by_decorrelation += grad[DECORRELATION + index * SHAPES + shape]
            curves_grad[np.uint32(paid), shape] += grad[index * SHAPES + shape]
        out[DAILY_DECORRELATION + layout["pace"]] += by_decorrelation * days
        paydays = cell // AGES - unposted * (cell % AGES == 0)
        out[PAYDAY_DECORRELATION] += by_decorrelation * MAX_PAYDAY_DECORRELATION * paydays
        if cell % AGES == 0:
            out[posted] += (
                by_decorrelation * MAX_PAYDAY_DECORRELATION * issuer_params[PAYDAY_DECORRELATION]
            )
            for shape in range(SHAPES):
                gradient = grad[index * SHAPES + shape]
                curves_grad[paid, shape] -= gradient * unposted
                curves_grad[unpaid, shape] += gradient * unposted
                out[posted] += gradient * (
                    params.funds_curves[paid, shape] - params.funds_curves[unpaid, shape]
                )


@compiled_helper
def emission_gradient(
    emissions: Array,
    terms: EmissionTerms,
    answer: int,
    posterior: ByCause,
    issuer_grad: Array,
    out: Array,
) -> tuple[float, float]:
    """Backpropagate through `emission_probabilities`, given the smoothed `posterior` of causes.

    Adds to `issuer_grad`, and to `out` for the emissions. Returns the gradients in log P(no repeat)
    and log P(no risk decline).
    """
    probabilities = emission_probabilities(emissions, terms, as_int(answer))
    by_no_repeat = 0.0
    by_no_risk = 0.0
    same, no_repeat = answer == terms.last, 1 - terms.repeat
    for cause in range(CAUSES):
        if probabilities[cause] == 0:
            continue
        gradient = posterior[cause] / probabilities[cause]
        own = probabilities[cause] - same * terms.repeat
        by_no_repeat += gradient * (own - same * no_repeat)
        issuer_grad[OUTAGE] += (
            gradient * own / (terms.outage if answer >= ISSUER_DOWN else terms.outage - 1)
        )
        if answer >= ISSUER_DOWN:
            continue
        gradient *= no_repeat * (1 - terms.outage)
        exposed = terms.risk_when_short if cause == SHORT else 1.0 if cause < LOST else 0.0
        by_emission = gradient * (1 - terms.risk * exposed)
        usual = as_float64(emissions[cause, answer])
        out[cause, answer] += by_emission
        out[RISK_DECLINED, answer] += gradient - by_emission
        if cause == SHORT:
            usual = short_emission(emissions, terms, as_int(answer))
            out[cause, FUNDS] += by_emission * as_generic_sign(answer) * terms.as_generic
            issuer_grad[as_generic_index(terms.last)] += (
                by_emission * as_generic_sign(answer) * emissions[cause, FUNDS]
            )
            issuer_grad[RISK_WHEN_SHORT] += (
                gradient * terms.risk * (emissions[RISK_DECLINED, answer] - usual)
            )
        by_no_risk += gradient * exposed * (usual - emissions[RISK_DECLINED, answer])
    return by_no_repeat, by_no_risk * (1 - terms.risk)
