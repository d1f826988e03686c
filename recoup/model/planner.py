"""Chooses the sequence of retry times with the highest expected value.

Forward and backward passes over the pruned belief value a sequence. A local search over a grid of
allowed times (slots) adds retries while that pays, then moves or drops each in turn, and finally
refines the hour of the first.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recoup.domain.times import HOUR, MINUTE, hours
from recoup.features.local_time import hour_of, local
from recoup.model.pay_cycle.filtering import PRUNED, ModelInputs, filter_history, prune_calendars
from recoup.model.pay_cycle.forward_backward import (
    affine,
    backward_step,
    dot,
    fill_states,
    inner_by_cause,
    total,
)
from recoup.model.pay_cycle.parameters import PAY_POSTED, RETRY_RISK_BY_HOUR, RISK_BY_HOUR
from recoup.model.pay_cycle.workspace import (
    MAX_STEPS,
    SCRATCH_BELIEF,
    CustomerModel,
    Workspace,
    forward_retry,
    retry_step,
)
from recoup.model.scorer import load_customer, score
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_int, compiled, compiled_helper
from recoup.policy_gate.gate import Permit

# `cost` is a retry's cost as a share of a recovery's value, `gap` the minimum time between planned
# retries, and `spans` the number of allowed intervals. Retrying continues until no retry or no time
# is left, so a plan with fewer than `retries` must end after `closes`, or after `closes_alone` if
# it has one retry.
PLAN_CONSTRAINTS = np.dtype(
    [("cost", "f8")]
    + [(name, "i8") for name in ("retries", "gap", "closes_alone", "closes", "spans")]
)
MAX_CELLS, _SPARE_CELLS = 62, 8
# The planner weighs at most this many of a customer's possible pay calendars.
MAX_CALENDARS = 24
_SWEEPS = 3
# A gain below this share of a recovery's value is rounding error, and does not count.
_TOLERANCE = 1e-5
_NO_SLOT = -1


def plan_constraints(permits: Sequence[Permit], declines: Array) -> Array:
    """A row of PLAN_CONSTRAINTS for each permit. `declines` are the facts that they follow."""
    delays = (declines["known_at"] - declines["at"]).tolist()
    known_gaps: dict[object, list[int]] = {}
    constraints = []
    for permit, advised, delay in zip(permits, declines["wait"].tolist(), delays, strict=True):
        effective, retries = permit.effective, max(min(permit.retries_left, MAX_STEPS), 1)
        cost = effective.retry_cost_minor / max(
            effective.value_minor(permit.state.amount_due), 1e-9
        )
        kind = effective, permit.state.declines, retries
        if kind not in known_gaps:
            known_gaps[kind] = [permit.gap_after(step) for step in (max(retries - 2, 0), 0, 1)]
        # An issuer that asked for a wait, or a bank that took days to answer, will do so again.
        slow = max(advised, delay + (hours(effective.rail.wait_hours) if effective.rail else 0))
        gap, first_gap, second_gap = (max(gap, slow) for gap in known_gaps[kind])
        closes = permit.latest - first_gap, permit.latest - second_gap
        constraints.append((min(cost, 1e3), retries, gap, *closes, len(permit.intervals)))
    return np.array(constraints, PLAN_CONSTRAINTS)


@compiled_helper
def cell_hours(span: int, retries: int) -> int:
    """The search grid's cell width in hours: a day, unless that gives too many cells or too few."""
    hours = span // HOUR + 1
    if hours > 24 * MAX_CELLS:
        return 24 * (hours // (24 * MAX_CELLS) + 1)
    for width in (24, 12, 6, 3):
        if hours >= width * (retries + _SPARE_CELLS):
            return width
    return hours // MAX_CELLS + 1


@compiled_helper
def pick_slots(
    spans: Array,
    between: tuple[int, int],
    width: int,
    closing: int,
    clock: Array,
    issuer_params: Array,
    slots: Array,
    count: int,
) -> int:
    """Append the best allowed time in each cell of `width` local hours. Returns the new count.

    Times after `closing` form separate cells. Where possible a time is a whole number of hours
    after the last attempt, which spreads a merchant's retries over the hour as its billing is.
    """
    origin = -(-slots[0]["at"] // MINUTE) * MINUTE
    cell, best = -1, 0.0
    for span in range(len(spans)):
        low, high = max(spans[span, 0], between[0]), min(spans[span, 1], between[1])
        at = min(-(-low // MINUTE) * MINUTE, high)
        while low <= at <= high:
            local_time = local(clock, at)
            hour = hour_of(local_time)
            own_cell = 2 * (local_time // (width * HOUR)) + (at > closing)
            # Prefer an hour by which the day's pay is posted, and otherwise an early one.
            quality = (1 + issuer_params[PAY_POSTED + hour]) * (1 - 0.001 * hour)
            quality *= (1 - issuer_params[RISK_BY_HOUR + hour]) * (
                1 - issuer_params[RETRY_RISK_BY_HOUR + hour]
            )
            if own_cell > cell and count < len(slots):
                cell, best, count = own_cell, -1.0, count + 1
            if own_cell == cell and quality > best:
                slots[count - 1]["at"], best = at, quality
            at += HOUR - (at - origin) % HOUR
    return count


@compiled
def plan_retries(
    inputs: ModelInputs,
    trees: Array,
    queries: Array,
    constraints: Array,
    spans: Array,
    work: Workspace,
    times: Array,
    calendar_mass: Array,
) -> None:
    """For each query, write the plan to `times` and the calendars' weights to `calendar_mass`.

    `spans` holds the allowed intervals of all the queries, one query after another.
    """
    shared, state, span = as_int(0), work.states[PRUNED], 0
    work.states[0]["last"] = -1
    for number in range(len(queries)):
        query, constraint = queries[number], constraints[number]
        current, shared = filter_history(inputs, query, work.states, shared)
        prune_calendars(work.states[current], as_int(MAX_CALENDARS), work.weights, state)
        for index in range(work.states[current]["count"]):
            calendar_mass[number, work.states[current]["calendars"][index]] = work.weights[index]
        own_spans, span = spans[span : span + constraint["spans"]], span + constraint["spans"]
        for step in range(_plan(inputs, trees, query, constraint, own_spans, state, work)):
            times[number, step] = work.slots[work.steps[step + 1]]["at"]


@compiled_helper
def _plan(
    inputs: ModelInputs,
    trees: Array,
    query: Any,
    constraint: Any,
    spans: Array,
    state: Any,
    work: Workspace,
) -> int:
    """Search a coarse grid, then refine the first retry's time. Returns the number of retries.

    Their slots are left in `work.steps`, from index 1.
    """
    customer, slots = load_customer(inputs, query, state, work), work.slots
    clock = inputs.offsets[inputs.profiles[inputs.rows[query["failure"]]["profile"]]["clock"]]
    earliest, latest = spans[0, 0], spans[-1, 1]
    width, closes = cell_hours(latest - earliest, constraint["retries"]), constraint["closes"]
    coarse, window = slots[: MAX_CELLS + 5], (earliest, latest - 1)
    count = (
        pick_slots(spans, window, width, closes, clock, customer.issuer_params, coarse, as_int(1))
        + 1
    )
    slots[count - 1]["at"] = latest
    score(inputs, trees, query, state, customer, work, range(1, count))
    size, value = _search(customer, constraint, work, range(1, count))
    if size and width > 1:
        first, reach = work.steps[1], (width // 2 + 2) * HOUR
        near = slots[first]["at"] - reach, slots[first]["at"] + reach
        end = pick_slots(
            spans, near, max(width // 8, 1), closes, clock, customer.issuer_params, slots, count
        )
        score(inputs, trees, query, state, customer, work, range(count, end))
        _remove(work.steps, size, as_int(1))
        _, tuned, slot = _best_addition(customer, constraint, work, size - 1, range(count, end))
        _insert(work, size - 1, slot if tuned > value else first)
    return size


@compiled_helper
def _search(
    customer: CustomerModel, constraint: Any, work: Workspace, slots: range
) -> tuple[int, float]:
    """Local search by adding, moving and dropping one retry. Returns the plan's size and value."""
    size, value, settled, index = as_int(0), -np.inf, 0, 0
    for _ in range((_SWEEPS + 1) * constraint["retries"]):
        # Index 0 tries adding a retry. Any other index tries moving or dropping that step.
        index = 0 if index > size else index
        index += index == 0 and size == constraint["retries"]
        old, others = work.steps[index], size - (index > 0)
        if index:
            _remove(work.steps, size, index)
        without, best, slot = _best_addition(customer, constraint, work, others, slots)
        better = max(without, best) > value + _TOLERANCE
        if better:
            old, value = _NO_SLOT if without >= best else slot, max(without, best)
        size = others
        if old > 0:
            _insert(work, others, old)
            size += 1
        settled = 1 if better else settled + 1
        if not (better and index == 0):
            index += 1
        if settled > size + (size < constraint["retries"]):
            break
    return size, value


@compiled_helper
def _best_addition(
    customer: CustomerModel, constraint: Any, work: Workspace, size: int, slots: range
) -> tuple[float, float, int]:
    """The plan's value as it is, its value with the best of `slots` inserted, and that slot.

    With the forward and backward vectors stored, each candidate costs two forward steps.
    """
    steps, beliefs, cost = work.steps, work.beliefs, constraint["cost"] / work.slots[0]["boost"]
    _forward_backward(customer, work, size, cost)
    after_slot, after_next = beliefs[SCRATCH_BELIEF], beliefs[SCRATCH_BELIEF + 1]
    ends_at = customer.slots[steps[size]]["at"]
    best, chosen, index = -np.inf, _NO_SLOT, 0
    for slot in slots:
        at = customer.slots[slot]["at"]
        while index < size and customer.slots[steps[index + 1]]["at"] <= at:
            index += 1
        if (
            (index > 0 and at - customer.slots[steps[index]]["at"] < constraint["gap"])
            or (index < size and customer.slots[steps[index + 1]]["at"] - at < constraint["gap"])
            or not _is_complete(constraint, size + 1, max(at, ends_at) if size else at)
        ):
            continue
        value = work.cumulative_value[index] + _step_value(
            customer, beliefs[index], steps[index], slot, cost, after_slot
        )
        if index < size:
            value += _step_value(customer, after_slot, slot, steps[index + 1], cost, after_next)
            value += total(inner_by_cause(customer.size, after_next, work.betas[index + 1]))
        if value > best:
            best, chosen = value, slot
    return (
        work.cumulative_value[size]
        if size and _is_complete(constraint, size, ends_at)
        else -np.inf,
        best,
        chosen,
    )


@compiled_helper
def _is_complete(constraint: Any, size: int, ends_at: int) -> bool:
    """Whether a plan uses every retry, or ends so late that no other would be allowed."""
    closes = constraint["closes_alone"] if size == 1 else constraint["closes"]
    return bool(size == constraint["retries"] or ends_at > closes)


@compiled_helper
def _step_value(
    customer: CustomerModel, belief: Array, before: int, slot: int, cost: float, out: Array
) -> float:
    """The expected recovery less cost of one retry. `out` gets the belief after its decline."""
    masses, retry = forward_retry(customer, belief, before, slot, out)
    return (dot(masses, retry.approval) - cost * total(masses)) * customer.slots[slot]["open"]  # type: ignore[no-any-return]


@compiled_helper
def _forward_backward(customer: CustomerModel, work: Workspace, size: int, cost: float) -> None:
    """Store, for each step of the plan, the belief, the value so far and the backward vector."""
    steps, beliefs, betas = work.steps, work.beliefs, work.betas
    for step in range(size):
        value = _step_value(
            customer, beliefs[step], steps[step], steps[step + 1], cost, beliefs[step + 1]
        )
        work.cumulative_value[step + 1] = work.cumulative_value[step] + value
    fill_states(customer.size, betas[size], 0.0)
    for step in range(size - 1, 0, -1):
        retry = retry_step(customer, steps[step], steps[step + 1])
        then, now = customer.marginals[steps[step]], customer.marginals[steps[step + 1]]
        still_open = customer.slots[steps[step + 1]]["open"]
        rewards = affine(retry.approval, still_open, -cost * still_open)
        backward_step(
            customer.size,
            betas[step + 1],
            then,
            now,
            retry.transition,
            retry.soft_decline,
            rewards,
            betas[step],
        )


@compiled_helper
def _remove(steps: Array, size: int, index: int) -> None:
    """Remove the step at `index` from a plan of `size` retries."""
    for step in range(index, size):
        steps[step] = steps[step + 1]


@compiled_helper
def _insert(work: Workspace, size: int, slot: int) -> None:
    """Insert a slot into a plan of `size` retries, keeping time order."""
    index = size
    while index and work.slots[work.steps[index]]["at"] > work.slots[slot]["at"]:
        work.steps[index + 1], index = work.steps[index], index - 1
    work.steps[index + 1] = slot
