"""Fixed timing: the control arm."""

from recoup.domain.times import days, hours
from recoup.policy_gate.gate import Permit
from recoup.policy_gate.policy_schema import Schedule
from recoup.policy_gate.vocabulary import Bucket


def fixed_days(schedule: Schedule) -> tuple[float, ...]:
    """Days after the first failure; by default, the budget spread evenly over the window."""
    count = schedule.max_retries
    return schedule.fixed_days or tuple(
        schedule.window_days * (k + 1) / count for k in range(count)
    )


def fixed_time(permit: Permit) -> int | None:
    """None once the merchant's schedule has run out."""
    s, schedule = permit.state, permit.effective.schedule
    if permit.bucket and (waits := schedule.error_waits_hours.get(permit.bucket)):
        errors = (
            s.communication_errors if permit.bucket is Bucket.COMMUNICATION_ERROR else s.declines
        )
        return permit.nearest(s.last_at + hours(waits[min(errors, len(waits)) - 1]))
    # Counting attempts, not the budget, keeps the schedule from starting again after an update.
    to_come = fixed_days(schedule)[max(s.retries, s.attempts - 1) :]
    return permit.nearest(s.first_failed_at + days(to_come[0])) if to_come else None
