"""The working memory for scoring and planning one payment, and the evaluation of one retry."""

from typing import Any, NamedTuple

import numpy as np

from recoup.features.observations import APPROVED, FINAL, GENERIC
from recoup.features.paydays import CALENDARS
from recoup.model.grid import MAX_STEPS
from recoup.model.pay_cycle.emissions import emission_probabilities, emission_terms
from recoup.model.pay_cycle.filtering import FILTER_STATE, FILTER_STATES
from recoup.model.pay_cycle.forward_backward import STATE_SIZE, ByCause, affine, forward_step
from recoup.model.pay_cycle.parameters import CLEAR, MARGINALS_SIZE
from recoup.model.pay_cycle.transitions import Transition, transition_over
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_int, compiled_helper

MAX_SLOTS = 128
# The first of two rows of `Workspace.beliefs` in which the search tries a slot.
SCRATCH_BELIEF = MAX_STEPS + 1
# A candidate retry time. `answer` is the decline to expect, and `open` the probability that the
# payment is still open. If it is the next retry, `probability` is the pay-cycle model's own
# probability of success, and `odds` the corrected odds before the effect of its gap.
# Slot 0 is the last observation. Its `boost` is the part of the correction that all slots share.
SLOT = np.dtype(
    [(name, "i8") for name in ("at", "local_time", "day_off", "answer")]
    + [(name, "f8") for name in ("probability", "odds", "boost", "open")]
)
UNCORRECTED = -1.0
# The factor on the odds of a retry whose gap is below `below`, and not below the row before.
GAP_ODDS = np.dtype([("below", "f8"), ("odds", "f8")])


class Workspace(NamedTuple):
    """Preallocated arrays for one thread, because allocating would dominate the cost of a plan.

    `marginals` has a row for each slot. `beliefs`, `betas`, `cumulative_value` and `steps` (slot
    indices) have one for each step of a plan.
    """

    states: Array
    slots: Array
    marginals: Array
    gap_odds: Array
    weights: Array
    beliefs: Array
    betas: Array
    cumulative_value: Array
    steps: Array


def new_workspace(gap_bins: int) -> Workspace:
    """Allocate a workspace that is large enough for any plan."""
    return Workspace(
        np.zeros(FILTER_STATES, FILTER_STATE),
        np.zeros(MAX_SLOTS, SLOT),
        np.zeros((MAX_SLOTS, MARGINALS_SIZE), np.float32),
        np.zeros(gap_bins, GAP_ODDS),
        np.zeros(len(CALENDARS)),
        np.zeros((SCRATCH_BELIEF + 2, STATE_SIZE), np.float32),
        np.zeros((MAX_STEPS + 1, STATE_SIZE), np.float32),
        np.zeros(MAX_STEPS + 1),
        np.zeros(MAX_STEPS + 2, np.int64),
    )


class CustomerModel(NamedTuple):
    """What evaluating one customer's retries needs. `size` is the number of types in the belief."""

    size: int
    issuer_params: Array
    emissions: Array
    slots: Array
    marginals: Array
    gap_odds: Array


class RetryStep(NamedTuple):
    """A retry's transition and, by cause, the probabilities of approval and of a soft decline."""

    transition: Transition
    approval: ByCause
    soft_decline: ByCause
    risk: float


@compiled_helper
def _boost(customer: CustomerModel, slot: Any, gap: int) -> float:
    """The factor by which the correction changes this retry, relative to the customer's others."""
    if slot["odds"] == UNCORRECTED:
        return 1.0
    index = 0
    while gap >= customer.gap_odds[index]["below"]:
        index += 1
    odds = slot["odds"] * customer.gap_odds[index]["odds"]
    return odds / ((1 + odds) * slot["probability"] * customer.slots[0]["boost"])  # type: ignore[no-any-return]


@compiled_helper
def retry_step(customer: CustomerModel, before: int, slot: int) -> RetryStep:
    """The transition and emissions of a retry at `slot` that follows a decline at slot `before`."""
    last, now = customer.slots[before], customer.slots[slot]
    wait = max(now["at"] - last["at"], 0)
    terms = emission_terms(
        customer.issuer_params, now["local_time"], now["day_off"], wait, last["answer"]
    )
    approval = emission_probabilities(customer.emissions, terms, as_int(APPROVED))
    boost = _boost(customer, now, wait)
    approval = affine(approval, min(boost, 1 / max(approval[CLEAR], 1e-9)), 0.0)
    final = emission_probabilities(customer.emissions, terms, as_int(FINAL))
    soft_decline = (
        1 - approval[0] - final[0],
        1 - approval[1] - final[1],
        1 - approval[2] - final[2],
        1 - approval[3] - final[3],
        1 - approval[4] - final[4],
        1 - approval[5] - final[5],
    )
    return RetryStep(
        transition_over(customer.issuer_params, wait, as_int(GENERIC)),
        approval,
        soft_decline,
        terms.risk,
    )


@compiled_helper
def forward_retry(
    customer: CustomerModel, belief: Array, before: int, slot: int, out: Array
) -> tuple[ByCause, RetryStep]:
    """Returns each cause's mass at `slot`. `out` gets the belief jointly with a soft decline."""
    retry = retry_step(customer, before, slot)
    then = customer.marginals[before]
    now = customer.marginals[slot]
    return forward_step(
        customer.size, belief, then, now, retry.transition, retry.soft_decline, out
    ), retry
