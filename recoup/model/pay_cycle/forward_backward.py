"""The forward and backward recursions for one customer.

A state vector has four parts of TYPES entries (clear, short, blocked, and both short and blocked),
then one entry for each kind of loss. A forward vector, or belief, is not normalised.
"""

from recoup.model.pay_cycle.parameters import (
    BLOCKED,
    CLEAR,
    DECORRELATION,
    LOSSES,
    LOST,
    SHAPES,
    SHORT,
    TYPES,
    PayCycleParams,
)
from recoup.model.pay_cycle.transitions import (
    HALF,
    ZERO,
    Transition,
    block_transition,
    funds_correlation,
    funds_transition,
)
from recoup.numeric.arrays import Array
from recoup.numeric.jit import as_float32, as_float64, compiled_helper

# The offsets of a state vector's parts. The part for "has funds and is not blocked" is at 0.
SHORT_OFFSET, BLOCKED_OFFSET, BOTH_OFFSET, LOST_OFFSET = TYPES, 2 * TYPES, 3 * TYPES, 4 * TYPES
STATE_SIZE = LOST_OFFSET + 16
# This floor avoids subnormal numbers, which are very slow on some processors.
_TINY = as_float32(1e-20)
# One number for each cause, in the order CLEAR, SHORT, BLOCKED and the kinds of loss.
ByCause = tuple[float, ...]


@compiled_helper
def initial_belief(params: PayCycleParams, cohort: int, calendars: Array, belief: Array) -> int:
    """Write the cohort's possible calendars and its prior over their types. Returns their count."""
    count = 0
    for calendar in range(params.type_priors.shape[1]):
        if params.type_priors[cohort, calendar, 0] > 0:
            calendars[count] = calendar
            for shape in range(SHAPES):
                belief[count * SHAPES + shape] = params.type_priors[cohort, calendar, shape]
            count += 1
    for k in range(count * SHAPES):
        belief[SHORT_OFFSET + k] = belief[BLOCKED_OFFSET + k] = belief[BOTH_OFFSET + k] = 0
    return count


@compiled_helper
def reset_to_types(size: int, belief: Array, marginals: Array) -> None:
    """Keep only the normalised distribution over types, so that funds are drawn afresh next."""
    total = ZERO
    for k in range(size):
        belief[k] += belief[SHORT_OFFSET + k] + belief[BLOCKED_OFFSET + k] + belief[BOTH_OFFSET + k]
        total += belief[k]
    for k in range(size):
        belief[k] /= total
        belief[SHORT_OFFSET + k] = belief[BLOCKED_OFFSET + k] = belief[BOTH_OFFSET + k] = 0
        marginals[k], marginals[DECORRELATION + k] = HALF, -1e4
    for loss in range(LOSSES):
        belief[LOST_OFFSET + loss] = 0


@compiled_helper
def forward_step(
    size: int,
    belief: Array,
    then: Array,
    now: Array,
    transition: Transition,
    factors: ByCause,
    out: Array,
) -> ByCause:
    """One step of the forward algorithm, from the marginals `then` to `now`, over `size` types.

    Returns each cause's predicted mass. `out` gets the predicted belief, with each state multiplied
    by its cause's entry in `factors`, usually an emission probability.
    """
    stay_unblocked, get_blocked, unblock, stay_blocked = block_transition(transition)
    factor_clear = as_float32(factors[CLEAR])
    factor_short = as_float32(factors[SHORT])
    factor_blocked = as_float32(factors[BLOCKED])
    clear = short = blocked = ZERO
    for k in range(size):
        if_funded, if_short = funds_transition(
            then[k], now[k], funds_correlation(now[DECORRELATION + k] - then[DECORRELATION + k])
        )
        funded = belief[k] * if_funded + belief[SHORT_OFFSET + k] * if_short
        short_mass = belief[k] + belief[SHORT_OFFSET + k] - funded
        blocked_funded = belief[BLOCKED_OFFSET + k] * if_funded + belief[BOTH_OFFSET + k] * if_short
        both = belief[BLOCKED_OFFSET + k] + belief[BOTH_OFFSET + k] - blocked_funded
        to_clear = funded * stay_unblocked + blocked_funded * unblock
        to_short = short_mass * stay_unblocked + both * unblock
        to_blocked = funded * get_blocked + blocked_funded * stay_blocked
        to_both = short_mass * get_blocked + both * stay_blocked
        clear, short, blocked = clear + to_clear, short + to_short, blocked + to_blocked + to_both
        out[k] = to_clear * factor_clear + _TINY
        out[SHORT_OFFSET + k] = to_short * factor_short + _TINY
        out[BLOCKED_OFFSET + k] = to_blocked * factor_blocked + _TINY
        out[BOTH_OFFSET + k] = to_both * factor_blocked + _TINY
    alive = (clear + short + blocked) / (stay_unblocked + get_blocked)
    lost = (
        belief[LOST_OFFSET] + alive * transition.losses[0],
        belief[LOST_OFFSET + 1] + alive * transition.losses[1],
        belief[LOST_OFFSET + 2] + alive * transition.losses[2],
    )
    for loss in range(LOSSES):
        out[LOST_OFFSET + loss] = lost[loss] * factors[LOST + loss]
    return as_float64(clear), as_float64(short), as_float64(blocked), lost[0], lost[1], lost[2]


@compiled_helper
def backward_step(
    size: int,
    beta: Array,
    then: Array,
    now: Array,
    transition: Transition,
    factors: ByCause,
    rewards: ByCause,
    out: Array,
) -> None:
    """One step of the backward algorithm: `out` = transition matrix @ (factors * beta + rewards).

    With zero `rewards` this is the usual recursion. With others it gives each state's expected
    future reward, which the planner uses.
    """
    stay_unblocked, get_blocked, unblock, stay_blocked = block_transition(transition)
    factor_clear = as_float32(factors[CLEAR])
    factor_short = as_float32(factors[SHORT])
    factor_blocked = as_float32(factors[BLOCKED])
    reward_clear = as_float32(rewards[CLEAR])
    reward_short = as_float32(rewards[SHORT])
    reward_blocked = as_float32(rewards[BLOCKED])
    if_lost = ZERO
    for loss in range(LOSSES):
        out[LOST_OFFSET + loss] = (
            beta[LOST_OFFSET + loss] * factors[LOST + loss] + rewards[LOST + loss]
        )
        if_lost += as_float32(transition.losses[loss] * out[LOST_OFFSET + loss])
    for k in range(size):
        if_funded, if_short = funds_transition(
            then[k], now[k], funds_correlation(now[DECORRELATION + k] - then[DECORRELATION + k])
        )
        v_clear = beta[k] * factor_clear + reward_clear
        v_short = beta[SHORT_OFFSET + k] * factor_short + reward_short
        v_blocked = beta[BLOCKED_OFFSET + k] * factor_blocked + reward_blocked
        v_both = beta[BOTH_OFFSET + k] * factor_blocked + reward_blocked
        from_short = v_short * stay_unblocked + v_both * get_blocked
        from_both = v_short * unblock + v_both * stay_blocked
        rise = v_clear * stay_unblocked + v_blocked * get_blocked - from_short
        blocked_rise = v_clear * unblock + v_blocked * stay_blocked - from_both
        out[k] = from_short + if_funded * rise + if_lost
        out[SHORT_OFFSET + k] = from_short + if_short * rise + if_lost
        out[BLOCKED_OFFSET + k] = from_both + if_funded * blocked_rise + if_lost
        out[BOTH_OFFSET + k] = from_both + if_short * blocked_rise + if_lost


@compiled_helper
def inner_by_cause(size: int, belief: Array, beta: Array) -> ByCause:
    """The inner product of a forward and a backward vector, split by cause."""
    clear = short = blocked = ZERO
    for k in range(size):
        clear += belief[k] * beta[k]
        short += belief[SHORT_OFFSET + k] * beta[SHORT_OFFSET + k]
        blocked += belief[BLOCKED_OFFSET + k] * beta[BLOCKED_OFFSET + k]
        blocked += belief[BOTH_OFFSET + k] * beta[BOTH_OFFSET + k]
    return (
        as_float64(clear),
        as_float64(short),
        as_float64(blocked),
        as_float64(belief[LOST_OFFSET] * beta[LOST_OFFSET]),
        as_float64(belief[LOST_OFFSET + 1] * beta[LOST_OFFSET + 1]),
        as_float64(belief[LOST_OFFSET + 2] * beta[LOST_OFFSET + 2]),
    )


@compiled_helper
def fill_states(size: int, beta: Array, value: float) -> None:
    """Set every state of a backward vector to `value`."""
    for k in range(size):
        beta[k] = beta[SHORT_OFFSET + k] = beta[BLOCKED_OFFSET + k] = beta[BOTH_OFFSET + k] = value
    for loss in range(LOSSES):
        beta[LOST_OFFSET + loss] = value


@compiled_helper
def total(causes: ByCause) -> float:
    """The sum over causes."""
    return causes[0] + causes[1] + causes[2] + causes[3] + causes[4] + causes[5]


@compiled_helper
def dot(x: ByCause, y: ByCause) -> float:
    """The inner product over causes."""
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3] + x[4] * y[4] + x[5] * y[5]


@compiled_helper
def affine(x: ByCause, times: float, plus: float) -> ByCause:
    """`x * times + plus` for each cause."""
    return (
        x[0] * times + plus,
        x[1] * times + plus,
        x[2] * times + plus,
        x[3] * times + plus,
        x[4] * times + plus,
        x[5] * times + plus,
    )
