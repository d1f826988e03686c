"""The `fixed` strategy: the merchant's own schedule, which is the baseline in experiments."""

from recoup.domain.times import days, hours
from recoup.policy_gate.gate import Permit
from recoup.policy_gate.policy_schema import Schedule
from recoup.policy_gate.vocabulary import Bucket


def fixed_days(schedule: Schedule) -> tuple[float, ...]:
    """The retry days, counted from the first failure. By default they are evenly spread."""
    count = schedule.max_retries
    return schedule.fixed_days or tuple(
        schedule.window_days * (k + 1) / count for k in range(count)
    )


def fixed_time(permit: Permit) -> int | None:
    """The time of the next retry, or None if the schedule has no more."""
    state, schedule = permit.state, permit.effective.schedule
    if permit.bucket and (waits := schedule.error_waits_hours.get(permit.bucket)):
        errors = (
            state.communication_errors
            if permit.bucket is Bucket.COMMUNICATION_ERROR
            else state.declines
        )
        return permit.nearest(state.last_at + hours(waits[min(errors, len(waits)) - 1]))
    # An update resets `retries` but not `attempts`, and must not restart the schedule.
    remaining = fixed_days(schedule)[max(state.retries, state.attempts - 1) :]
    return permit.nearest(state.first_failed_at + days(remaining[0])) if remaining else None
