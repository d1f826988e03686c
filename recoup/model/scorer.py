"""Scores the times at which one payment could be retried: the habits' chance, then XGBoost's."""

import math
from typing import Any

from recoup.domain.times import DAY, NEVER
from recoup.features.local_time import local
from recoup.features.observations import FUNDS, GENERIC
from recoup.features.retry import describe_payment, describe_time
from recoup.model.pay_cycle.filtering import ModelInputs, filter_history
from recoup.model.pay_cycle.forward_backward import STATE_SIZE, dot, total
from recoup.model.pay_cycle.parameters import (
    BLOCKED,
    CLEAR,
    FUNDINGS,
    MARGINALS_SIZE,
    SHAPES,
    SHORT,
)
from recoup.model.pay_cycle.transitions import day_off, fill_marginals
from recoup.model.pay_cycle.workspace import MARGIN, CustomerModel, Workspace, forward_retry
from recoup.model.trees import add_margins
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float32, as_int, compiled, compiled_helper

# The trees saw only next retries, so their say over later ones is kept within bounds.
_LEAST_BOOST, _MOST_BOOST = 0.5, 1.25
_FUNDINGS = len(FUNDINGS)


@compiled_helper
def load_customer(inputs: ModelInputs, query: Any, state: Any, work: Workspace) -> CustomerModel:
    """Load a filter state into the workspace as slot 0 and belief 0, with payment features."""
    failure, last = inputs.rows[query["failure"]], inputs.rows[state["last"]]
    profile, size = inputs.profiles[failure["profile"]], state["count"] * SHAPES
    for k in range(STATE_SIZE):
        work.beliefs[0, k] = state["belief"][k] * as_float32(1 / state["mass"])
    for k in range(MARGINALS_SIZE):
        work.marginals[0, k] = state["marginals"][k]
    work.slots[0]["at"] = last["at"]
    work.slots[0]["answer"] = last["answer"]
    clock, issuer = inputs.offsets[profile["clock"]], profile["issuer"]
    describe_payment(inputs.rows, query, clock, profile["dollars"], work.tally, work.table[0])
    params = inputs.params
    return CustomerModel(
        size, params.issuer_params[issuer], params.emissions[issuer], work.slots, work.marginals
    )


@compiled_helper
def score(
    inputs: ModelInputs,
    trees: Array,
    query: Any,
    state: Any,
    customer: CustomerModel,
    work: Workspace,
    slots: range,
) -> None:
    """Fill in the slots whose `at` is set, with their moments and features."""
    failure = inputs.rows[query["failure"]]
    clock = inputs.offsets[inputs.profiles[failure["profile"]]["clock"]]
    calendars, cohort = state["calendars"][: state["count"]], state["cohort"]
    expected = FUNDS if failure["answer"] == FUNDS else GENERIC
    for number in slots:
        slot, row = work.slots[number], work.table[number]
        local_time = local(clock, slot["at"])
        slot["local_time"], slot["answer"], slot["boost"] = local_time, expected, 1
        slot["day_off"] = day_off(inputs.params, cohort, local_time)
        slot["open"] = math.exp(inputs.params.closing_rate * (failure["at"] - slot["at"]) / DAY)
        fill_marginals(
            inputs.params,
            cohort,
            customer.issuer_params,
            calendars,
            local_time,
            work.marginals[number],
        )
        masses, retry = forward_retry(customer, work.beliefs[0], as_int(0), number, work.beliefs[1])
        whole = total(masses)
        probability = slot["probability"] = min(
            max(dot(masses, retry.approval) / whole, 1e-5), 1 - 1e-5
        )
        for column in range(MARGIN):
            row[column] = work.table[0, column]
        describe_time(failure, slot["at"], clock, work.tally, row)
        row[MARGIN] = work.margins[number] = math.log(probability / (1 - probability))
        row[MARGIN + 1], row[MARGIN + 2] = masses[SHORT] / whole, masses[BLOCKED] / whole
        row[MARGIN + 3] = 1 - (masses[CLEAR] + masses[SHORT] + masses[BLOCKED]) / whole
        row[MARGIN + 4] = retry.risk
        row[MARGIN + 5], row[MARGIN + 6] = cohort // _FUNDINGS, cohort % _FUNDINGS
        row[MARGIN + 7] = slot["day_off"]
    low, high = slots.start, slots.stop
    add_margins(trees, work.table[low:high], work.nodes, work.margins[low:high])
    _boost(work, slots)


@compiled_helper
def _boost(work: Workspace, slots: range) -> None:
    """What the trees say of all the slots alike is about the payer, and goes to slot 0.

    Spread over the slots, it would pass for luck that another retry could beat.
    """
    before = after = 0.0
    for number in slots:
        slot, probability = work.slots[number], 1 / (1 + math.exp(-work.margins[number]))
        before, after = before + slot["probability"], after + probability
        slot["boost"], slot["probability"] = probability / slot["probability"], probability
    if slots.start == 1:
        work.slots[0]["boost"] = after / before
    for number in slots:
        relative = work.slots[number]["boost"] / work.slots[0]["boost"]
        work.slots[number]["boost"] = min(max(relative, _LEAST_BOOST), _MOST_BOOST)


@compiled
def score_schedules(
    inputs: ModelInputs,
    trees: Array,
    queries: Array,
    times: Array,
    work: Workspace,
    table: Array,
    reached: Array,
    probabilities: Array,
) -> None:
    """For each question's row of `times`: the first's features, and the chances of every step."""
    shared = as_int(0)
    work.states[0]["last"] = -1
    for number in range(len(queries)):
        query, steps = queries[number], 0
        current, shared = filter_history(inputs, query, work.states, shared)
        customer = load_customer(inputs, query, work.states[current], work)
        while steps < times.shape[1] and times[number, steps] != NEVER:
            work.slots[steps + 1]["at"], steps = times[number, steps], steps + 1
        score(inputs, trees, query, work.states[current], customer, work, range(1, steps + 1))
        for column in range(table.shape[1]):
            table[number, column] = work.table[1, column]
        if steps:
            reached[number, 0] = work.slots[1]["open"]
            probabilities[number, 0] = work.slots[1]["probability"]
        for step in range(steps if steps > 1 else 0):
            belief, out = work.beliefs[step % 2], work.beliefs[1 - step % 2]
            masses, retry = forward_retry(customer, belief, step, step + 1, out)
            if step:
                reached[number, step] = max(total(masses), 0.0) * work.slots[step + 1]["open"]
                probability = (
                    work.slots[0]["boost"] * dot(masses, retry.approval) / max(total(masses), 1e-9)
                )
                probabilities[number, step] = min(max(probability, 0.0), 1.0)
