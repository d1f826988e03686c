"""Filters a customer's attempts into a belief, and prunes it to bound the cost of planning."""

from typing import Any, NamedTuple

import numpy as np

from recoup.domain.times import DAY, NEVER
from recoup.features.local_time import local
from recoup.features.observations import APPROVED
from recoup.features.paydays import CALENDARS
from recoup.model.pay_cycle.emissions import emission_probabilities, emission_terms
from recoup.model.pay_cycle.forward_backward import (
    BLOCKED_OFFSET,
    BOTH_OFFSET,
    LOST_OFFSET,
    SHORT_OFFSET,
    STATE_SIZE,
    ByCause,
    affine,
    dot,
    forward_step,
    initial_belief,
    reset_to_types,
)
from recoup.model.pay_cycle.parameters import (
    DECORRELATION,
    LOSSES,
    MARGINALS_SIZE,
    NEW_CARD,
    REVIVAL,
    SHAPES,
    TYPES,
    PayCycleParams,
)
from recoup.model.pay_cycle.transitions import day_off, fill_marginals, transition_over
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float64, as_int, compiled_helper

# A payment profile's LOCALE, and its rows in the parameters.
PROFILE_ROW = np.dtype([("clock", "i8"), ("dollars", "f8"), ("cohort", "i8"), ("issuer", "i8")])
# A card that is new to us is taken to have been good this long before its first attempt.
FIRST_WAIT = 20 * DAY

# The forward vector (`belief`) and the marginals after the observation in row `last`. `mass` is the
# belief's sum, `count` the number of `calendars` in use, and `known_at` the time by which every
# outcome that it includes was known.
FILTER_STATE = np.dtype(
    [
        ("belief", "f4", STATE_SIZE),
        ("marginals", "f4", MARGINALS_SIZE),
        *((name, "i8") for name in ("count", "cohort", "last", "known_at")),
        ("mass", "f8"),
        ("calendars", "i4", len(CALENDARS)),
    ],
    align=True,
)
# Indices into a workspace's filter states. `filter_history` explains the first four.
BRANCH_A, BRANCH_B, PRUNED, FILTER_STATES = 2, 3, 4, 5


class ModelInputs(NamedTuple):
    """The parameters and the observations, as compiled code reads them.

    `rows` are OBSERVATION rows, `profiles` has a PROFILE_ROW for each payment profile, and
    `offsets` has each time zone's UTC offsets.
    """

    params: PayCycleParams
    rows: Array
    profiles: Array
    offsets: Array


@compiled_helper
def card_changed(rows: Array, last: int, number: int) -> bool:
    """Whether the card changed, or may have, after observation `last` and by `number`."""
    while 0 <= last < number and not rows[number]["fresh"]:
        number -= 1
    return last != number


@compiled_helper
def wait_and_last_answer(rows: Array, last: int, number: int) -> tuple[int, int]:
    """The wait from observation `last` to `number`, and the answer that `number` follows.

    That is NEW_CARD after a change of card, and APPROVED after any attempt of another payment.
    """
    row = rows[number]
    if card_changed(rows, last, number):
        return FIRST_WAIT, NEW_CARD
    before = rows[last]
    same_payment = before["payment"] == row["payment"]
    return row["at"] - before["at"], as_int(before["answer"]) if same_payment else APPROVED


@compiled_helper
def may_revive(rows: Array, before: int, last: int) -> bool:
    """Whether a new payment follows a decline of another."""
    return bool(last == APPROVED and rows[before]["answer"] != APPROVED)


@compiled_helper
def revive(type_priors: Array, state: Any, revival: float) -> None:
    """Move a share of the lost mass to CLEAR. Lost states have no type, so it follows the prior."""
    belief, revived = state["belief"], 0.0
    for loss in range(LOSSES):
        revived += revival * belief[LOST_OFFSET + loss]
        belief[LOST_OFFSET + loss] *= 1 - revival
    for k in range(state["count"] * SHAPES):
        belief[k] += (
            revived * type_priors[state["cohort"], state["calendars"][k // SHAPES], k % SHAPES]
        )


@compiled_helper
def filter_step(inputs: ModelInputs, number: int, state: Any, out: Any) -> ByCause:
    """Write to `out` the state after observation `number`. Returns the forward step's factors.

    They are the emission probabilities divided by the previous mass, so the new mass is the
    observation's predictive probability. A new card or payment may also overwrite `state`.
    """
    params, row = inputs.params, inputs.rows[number]
    profile = inputs.profiles[row["profile"]]
    wait, last = wait_and_last_answer(inputs.rows, state["last"], number)
    # A new card says nothing of the old one's state, but its owner's paydays are the same.
    if card_changed(inputs.rows, state["last"], number):
        if state["last"] < 0 or state["cohort"] != profile["cohort"]:
            state["cohort"] = profile["cohort"]
            state["count"] = initial_belief(
                params, state["cohort"], state["calendars"], state["belief"]
            )
        reset_to_types(state["count"] * SHAPES, state["belief"], state["marginals"])
        state["mass"] = 1
    count, issuer_params = state["count"], params.issuer_params[profile["issuer"]]
    if may_revive(inputs.rows, state["last"], last):
        revive(params.type_priors, state, as_float64(issuer_params[REVIVAL]))
    for index in range(count):
        out["calendars"][index] = state["calendars"][index]
    local_time = local(inputs.offsets[profile["clock"]], row["at"])
    fill_marginals(
        params,
        state["cohort"],
        issuer_params,
        out["calendars"][:count],
        local_time,
        out["marginals"],
    )
    terms = emission_terms(
        issuer_params, local_time, day_off(params, state["cohort"], local_time), wait, last
    )
    transition = transition_over(issuer_params, wait, last)
    probabilities = emission_probabilities(
        params.emissions[profile["issuer"]], terms, as_int(row["answer"])
    )
    factors = affine(probabilities, 1 / state["mass"], 0.0)
    masses = forward_step(
        count * SHAPES,
        state["belief"],
        state["marginals"],
        out["marginals"],
        transition,
        factors,
        out["belief"],
    )
    out["mass"], out["count"], out["cohort"] = dot(masses, factors), count, state["cohort"]
    out["last"], out["known_at"] = number, max(state["known_at"], row["known_at"])
    return factors


@compiled_helper
def filter_history(inputs: ModelInputs, query: Any, states: Array, shared: int) -> tuple[int, int]:
    """Filter what the query may know. Returns the index in `states` of the result, and `shared`.

    States 0 and 1 alternate to hold an unbroken prefix of the customer's observations. Passing
    `shared` to the next call resumes from it, so queries in order cost one step each. The two
    BRANCH states alternate once an outcome is skipped as not yet known, or the failure is passed.
    """
    rows, failure, known_by = inputs.rows, query["failure"], query["known_by"]
    first, state = rows[failure]["first"], states[shared]
    if not first <= state["last"] <= failure or state["known_at"] > known_by:
        state["last"], state["known_at"] = -1, NEVER
    current, in_prefix = shared, True
    for number in range(max(first, state["last"] + 1), len(rows)):
        row = rows[number]
        # What follows the failure counts only while it is about the same card.
        if number > failure and (row["fresh"] or row["at"] > known_by):
            break
        in_prefix = in_prefix and number <= failure and row["known_at"] <= known_by
        if row["known_at"] <= known_by:
            branch = BRANCH_B if current == BRANCH_A else BRANCH_A
            following = 1 - current if in_prefix else branch
            overwrites = wait_and_last_answer(rows, states[current]["last"], number)[1] <= APPROVED
            filter_step(inputs, number, states[current], states[following])
            states[current]["last"] = -1 if overwrites else states[current]["last"]
            current, shared = following, following if in_prefix else shared
    return current, shared


@compiled_helper
def calendar_weights(state: Any, weights: Array) -> float:
    """Write the mass of each of the state's calendars to `weights`, and return their sum."""
    belief, total_weight = state["belief"], 0.0
    for index in range(state["count"]):
        weight = 0.0
        for k in range(index * SHAPES, (index + 1) * SHAPES):
            weight += (
                belief[k]
                + belief[SHORT_OFFSET + k]
                + belief[BLOCKED_OFFSET + k]
                + belief[BOTH_OFFSET + k]
            )
        weights[index], total_weight = weight, total_weight + weight
    return total_weight


@compiled_helper
def prune_calendars(state: Any, limit: int, weights: Array, out: Any) -> None:
    """Write to `out` an approximation of `state` with at most `limit` calendars.

    Likely calendars are kept exactly. The rest go through systematic resampling, and each one drawn
    takes a whole step's mass. Unlike keeping the top few, this preserves the tail's mass.
    """
    total_weight = calendar_weights(state, weights)
    step = total_weight / limit
    for _ in range(4):
        light, heavy = 0.0, 0
        for index in range(state["count"]):
            light += weights[index] * (weights[index] < step)
            heavy += weights[index] >= step
        step = max(light / max(limit - heavy, 1), total_weight * 0.004)
    count, cumulative = 0, step / 2
    for index in range(state["count"]):
        weight = weights[index]
        cumulative += weight * (weight < step)
        if weight >= step or cumulative >= step:
            cumulative -= step * (weight < step)
            _copy_calendar(state, index, max(step / weight, 1.0), out, count)
            count += 1
    for loss in range(LOSSES):
        out["belief"][LOST_OFFSET + loss] = state["belief"][LOST_OFFSET + loss]
    out["count"], out["cohort"], out["last"] = count, state["cohort"], state["last"]
    out["mass"] = state["mass"]


@compiled_helper
def _copy_calendar(state: Any, index: int, scale: float, out: Any, position: int) -> None:
    """Copy one calendar's types to `position` in `out`, multiplying their masses by `scale`."""
    out["calendars"][position] = state["calendars"][index]
    for shape in range(SHAPES):
        source, target = index * SHAPES + shape, position * SHAPES + shape
        for start in range(0, LOST_OFFSET, TYPES):
            out["belief"][start + target] = state["belief"][start + source] * scale
        out["marginals"][target] = state["marginals"][source]
        out["marginals"][DECORRELATION + target] = state["marginals"][DECORRELATION + source]
