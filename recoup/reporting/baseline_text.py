"""Says in words which schedule the baseline is, and which one `fixed` follows under a policy."""

from collections.abc import Iterator, Sequence

from recoup.domain.output import pluralise
from recoup.policy_gate.policy import Policy
from recoup.scheduling.baseline import Baseline, RetrySchedule, fixed_days

_FIELD_NAMES = {"bucket": "first decline", "billing_period_days": "billing period in days"}


def schedule_text(schedule: RetrySchedule) -> str:
    if not schedule.days:
        return "no retries"
    text = _days_text(schedule.days)
    if schedule.varied:
        return f"{text} (medians: the log shows no fixed schedule)"
    if run := schedule.run:
        text += f", in a daily run at {run.at:%H:%M} {'local time' if run.local else 'UTC'}"
        if minutes := round(60 * run.day_starts_hours):
            hour, minute = divmod(minutes % (24 * 60), 60)
            side, day = ("before", "previous") if minutes > 0 else ("after", "next")
            text += f" (a failure {side} {hour:02}:{minute:02} counts as the {day} day's)"
    return text


def baseline_lines(baseline: Baseline) -> Iterator[str]:
    """The usual schedule, and then an indented line for each segment."""
    yield schedule_text(baseline.schedule)
    for segment in baseline.segments:
        match = " and ".join(
            f"{_FIELD_NAMES.get(field, field)} {', '.join(values)}"
            for field, values in segment.match.items()
        )
        yield f"  for {match}: {schedule_text(segment.schedule)}"


def fixed_lines(baseline: Baseline | None, policy: Policy) -> list[str]:
    """Say which schedule `fixed` follows, and where it comes from."""
    schedule = policy.base.schedule
    if schedule.fixed_days:
        lines = [f"`fixed` is the policy's fixed_days: {_days_text(schedule.fixed_days)}."]
        if baseline and baseline.schedule.days != schedule.fixed_days:
            lines.append(f"  The log shows {schedule_text(baseline.schedule)}.")
    elif baseline:
        usual, *segments = baseline_lines(baseline)
        lines = [f"`fixed` is your baseline: {usual}.", *segments, f"  {_source(baseline)}"]
        lines += _cut_short(baseline, policy)
    else:
        lines = [
            f"`fixed` is evenly spread: {_days_text(fixed_days(schedule))}.",
            "  No baseline is known. If this is not your schedule, set the policy's fixed_days.",
        ]
    lines += [
        f"  In the policy's segment {segment.name} it is {_days_text(days)}."
        for segment in policy.segments
        if (days := segment.overrides.get("schedule", {}).get("fixed_days"))
    ]
    return lines


def _days_text(days: Sequence[float]) -> str:
    listed = ", ".join(f"{round(day, 2):g}" for day in days)
    return f"retries {listed} days after the first failure" if days else "no retries"


def _source(baseline: Baseline) -> str:
    how = "Kept from an earlier version, and inferred" if baseline.inherited else "Inferred"
    kept = "" if baseline.schedule.varied else f"; {baseline.adherence:.0%} of retries kept to it"
    return (
        f"{how} from {pluralise(baseline.payments, 'payment')} that failed from"
        f" {baseline.since:%Y-%m-%d} to {baseline.until:%Y-%m-%d}{kept}."
    )


def _cut_short(baseline: Baseline, policy: Policy) -> Iterator[str]:
    budget = policy.base.schedule
    schedules = [baseline.schedule, *(segment.schedule for segment in baseline.segments)]
    retries = max(len(schedule.days) for schedule in schedules)
    last = max(day for schedule in schedules for day in schedule.days)
    if retries > budget.max_retries or last > budget.window_days:
        yield (
            f"  The policy cuts it short, with max_retries = {budget.max_retries} and window_days ="
            f" {budget.window_days:g}. The whole of it needs {retries} and {last:g}."
        )
