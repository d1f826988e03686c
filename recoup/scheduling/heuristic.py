"""Rules timing: spread the retries over the window, near common paydays, in waking hours."""

from datetime import date, time, timedelta

from recoup.domain.times import DAY, HOUR, MINUTE, hours, local_date, local_instant
from recoup.policy_gate.gate import Permit
from recoup.policy_gate.intervals import next_from
from recoup.policy_gate.policy_schema import RuleWindow
from recoup.policy_gate.vocabulary import Bucket

# Issuers often give a generic decline for a lack of funds.
_WAITS_FOR_PAY = (Bucket.FUNDS, Bucket.GENERIC)
_FRIDAY = 4


def rules_time(permit: Permit) -> int:
    windows, s = permit.effective.schedule.windows, permit.state
    window = windows.get(permit.bucket or Bucket.GENERIC) or windows[Bucket.GENERIC]
    left = permit.retries_left
    # The last retry waits for the window's end only if the cause is one that time cures.
    share = (1 / (left if window.stretch < 2 else left + 1)) ** window.stretch
    least_wait = hours(window.first_wait_hours) * (s.declines == 1)
    wait = max(round((permit.latest - s.last_at) * share), least_wait)
    aim = min(max(s.last_at + wait, permit.earliest), permit.latest)
    at = _in_local_hours(permit, aim // MINUTE * MINUTE, window)
    if left > 1 and permit.bucket in _WAITS_FOR_PAY:
        return _in_local_hours(permit, _near_payday(permit, at, s.last_at + least_wait), window)
    return at


def _near_payday(permit: Permit, at: int, not_before: int) -> int:
    """Move by whole days, and by up to half the wait, to a day on which many people are paid."""
    reach = round((at - permit.state.last_at) / DAY / 2)
    day = local_date(at, permit.effective.zone)
    shifts = [
        shift
        for shift in range(-reach, reach + 1)
        if not shift or (at + shift * DAY >= not_before and permit.allows(at + shift * DAY))
    ]
    return at + DAY * max(
        shifts, key=lambda shift: _paydays(day + timedelta(shift)) - abs(shift) / (2 * reach + 2)
    )


def _paydays(day: date) -> float:
    """A point for a Friday and one for the month's turn or middle. Little arrives on a weekend."""
    friday = day.weekday() == _FRIDAY
    ends_month = (day + timedelta(3 if friday else 1)).month != day.month
    return friday + (ends_month or day.day in (1, 15)) - 0.3 * (day.weekday() > _FRIDAY)


def _in_local_hours(permit: Permit, aim: int, window: RuleWindow) -> int:
    """The allowed time nearest to `aim` in the bucket's hours, if one is within a day."""
    zone, (opens, closes) = permit.effective.zone, window.local_hours
    day, candidates = local_date(aim, zone), []
    for shift in (-1, 0, 1):
        start = local_instant(day + timedelta(shift), time(opens), zone)
        end = start + (closes - opens) * HOUR
        wanted = min(max(aim, start), end)
        candidates += [
            at
            for at in (next_from(permit.intervals, wanted), next_from(permit.intervals, start))
            if at is not None and at <= end
        ]
    return min(candidates, key=lambda at: abs(at - aim), default=permit.nearest(aim))
