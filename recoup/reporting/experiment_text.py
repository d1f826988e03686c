"""Experiments for a terminal."""

from collections.abc import Iterator

from recoup.domain.output import pluralise
from recoup.evaluation.experiments.results import Contrast, Interval, Result, Shadow
from recoup.scheduling.arms import AuditStamp, Experiment


def experiment_lines(experiment: Experiment) -> Iterator[str]:
    """What was fixed at launch."""
    cohort = "; ".join(f"{name} {', '.join(values)}" for name, values in experiment.cohort.items())
    whose = f"payments with {cohort}" if cohort else "all payments"
    if experiment.is_pin:
        yield f"{experiment.name}: holds {whose} at control, {experiment.arms[0].shown}"
    else:
        yield f"{experiment.name}: {whose} that fail before {experiment.closes_at:%Y-%m-%d}"
        for arm in experiment.arms:
            yield f"  {arm.name}: {arm.shown}" + (f", {100 * arm.share:.3g}%" if arm.share else "")
    if len(experiment.served) > 1:
        yield f"  accepted if: {experiment.criteria.shown}"
    yield _act("started", experiment.started)
    if experiment.stopped:
        yield _act("stopped", experiment.stopped)


def result_lines(result: Result) -> Iterator[str]:
    yield from experiment_lines(result.experiment)
    state = f"  {result.status}: {pluralise(result.payments, 'failed payment')}"
    if result.contrasts:
        state += f", of which {result.counted:,} count ({result.weeks_counted:g} weeks' worth)"
        state += f"; next look on {result.next_look_at:%Y-%m-%d}" if result.next_look_at else ""
    yield state
    for contrast in result.contrasts:
        yield from _contrast(contrast)
    yield from map(_shadow, result.shadows)
    yield from (f"  ! {flag.detail}" for flag in result.flags)


def _act(verb: str, act: AuditStamp) -> str:
    why = f": {act.reason}" if act.reason else ""
    return f"  {verb} {act.at:%Y-%m-%d %H:%M} UTC by {act.actor}{why}"


def _contrast(one: Contrast) -> Iterator[str]:
    yield f"  {one.treatment.arm.name} is {one.verdict}. {one.why}"
    if one.lift:
        yield f"    net recovery {_interval(one.lift.net, '+.1f')} points of failed value"
        yield f"    recovery     {_interval(one.lift.recovery, '+.1f')} points of failed payments"
        yield f"    retries      {_interval(one.lift.retries, '+.2f')} a failed payment"


def _interval(one: Interval, style: str) -> str:
    return f"{one.value:{style}} ({one.low:{style}} to {one.high:{style}})"


def _shadow(one: Shadow) -> str:
    if not one.decisions:
        return f"  {one.arm.name} has no decision on record yet"
    return (
        f"  {one.arm.name}: of {pluralise(one.decisions, 'decision')}, {one.within_an_hour:.0%} are"
        f" within an hour of the time served; the median is {one.median_hours_later:+g} hours"
    )
