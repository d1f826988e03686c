"""Searches for the sequence of retries that has the highest value under the pay-cycle model.

Forward and backward passes over the pruned belief value a sequence. A local search over the
candidate times (slots) adds retries while that pays, then moves or drops each in turn.
"""

from typing import Any

import numpy as np

from recoup.model.pay_cycle.forward_backward import (
    affine,
    backward_step,
    dot,
    fill_states,
    inner_by_cause,
    total,
)
from recoup.model.pay_cycle.workspace import (
    SCRATCH_BELIEF,
    CustomerModel,
    Workspace,
    forward_retry,
    retry_step,
)
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_int, compiled, compiled_helper

_SWEEPS = 3
# A gain below this share of a recovery's value is rounding error, and does not count.
_TOLERANCE = 1e-5
_NO_SLOT = -1


@compiled
def refine_first(
    customer: CustomerModel, constraint: Any, work: Workspace, size: int, value: float, slots: range
) -> float:
    """Move the plan's first retry to the best of `slots` if that pays. Returns its value."""
    first = work.steps[1]
    _remove(work.steps, size, as_int(1))
    _, refined, slot = _best_addition(customer, constraint, work, size - 1, slots)
    _insert(work, size - 1, slot if refined > value else first)
    return max(refined, value)


@compiled
def step_outcomes(
    customer: CustomerModel, work: Workspace, slots: range, reached: Array, approved: Array
) -> None:
    """For a retry at each slot in turn: the probability that it is made, and is approved."""
    belief, before = work.beliefs[0], as_int(0)
    for step, slot in enumerate(slots):
        out = work.beliefs[SCRATCH_BELIEF + step % 2]
        masses, retry = forward_retry(customer, belief, before, slot, out)
        reached[step] = max(total(masses), 0.0) * work.slots[slot]["open"]
        approved[step] = dot(masses, retry.approval) * work.slots[slot]["open"]
        belief, before = out, slot


@compiled
def search(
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


@compiled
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
