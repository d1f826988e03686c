"""Splits payments into segments, only where their retry schedules really differ."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from recoup.numeric.arrays import Array
from recoup.scheduling.baseline import SEGMENT_FIELDS, BaselineSegment, RetrySchedule
from recoup.training.baseline.schedules import fit_schedule, follows
from recoup.training.baseline.sequences import RetrySequences

# A segment's own schedule must explain this many payments that the common one does not, and this
# share of the segment.
_MIN_GAIN, _MIN_GAIN_SHARE = 15, 0.15
# Medians are noisy, so varied retries need more payments, and days that differ by half.
_MIN_VARIED, _MIN_LOG_RATIO = 100, 0.4
_MAX_FIELDS = 3


class _Branch(NamedTuple):
    """Values of one field that share a schedule, which explains `gain` more of their payments."""

    values: list[str]
    schedule: RetrySchedule
    gain: int


def fit_segments(group: RetrySequences, used: tuple[int, ...] = ()) -> list[BaselineSegment]:
    """The segments in order of precedence. The last matches every payment, if there are any."""
    common = fit_schedule(group)
    if common is None:
        return []
    fields = [f for f in range(len(SEGMENT_FIELDS)) if f not in used and len(used) < _MAX_FIELDS]
    splits = {field: _branches(group, field, common) for field in fields}
    field = max(splits, key=lambda field: sum(b.gain for b in splits[field]), default=0)
    if not splits.get(field):
        return [BaselineSegment({}, common)]
    column = group.segments[:, field]
    parts = [branch.values for branch in splits[field]]
    parts.append(sorted(set(column.tolist()).difference(*parts)))
    fitted = [
        (values, found)
        for values in parts
        if (found := fit_segments(group.take(np.isin(column, values)), (*used, field)))
    ]
    # The last part also gets the values that the log lacks, so it should be one that is retried.
    fitted.sort(
        key=lambda part: (bool(part[1][-1].schedule.days), int(np.isin(column, part[0]).sum()))
    )
    return [
        BaselineSegment({SEGMENT_FIELDS[field]: tuple(values)} | one.match, one.schedule)
        for values, found in fitted[:-1]
        for one in found
    ] + fitted[-1][1]


def by_segment(
    test: Callable[[RetrySchedule, RetrySequences], Array],
    segments: Sequence[BaselineSegment],
    group: RetrySequences,
) -> Array:
    """Apply `test` to each payment with its own segment's schedule."""
    result = np.zeros(group.size, bool)
    for segment in reversed(segments):
        rows = np.ones(group.size, bool)
        for field, values in segment.match.items():
            rows &= np.isin(group.segments[:, SEGMENT_FIELDS.index(field)], values)
        result[rows] = test(segment.schedule, group.take(rows))
    return result


def _branches(group: RetrySequences, field: int, common: RetrySchedule) -> list[_Branch]:
    column, branches = group.segments[:, field], list[_Branch]()
    values, counts = np.unique(column, return_counts=True)
    for index in np.argsort(-counts, kind="stable"):
        if not _MIN_GAIN <= counts[index] < group.size:
            continue
        part = group.take(column == values[index])
        own = fit_schedule(part)
        if own is None or not (gain := _gain(own, common, part)):
            continue
        for number, branch in enumerate(branches):
            if _explains(branch.schedule, own, part):
                merged = sorted([*branch.values, str(values[index])])
                branches[number] = _Branch(merged, branch.schedule, branch.gain + gain)
                break
        else:
            branches.append(_Branch([str(values[index])], own, gain))
    return branches


def _explains(other: RetrySchedule, own: RetrySchedule, part: RetrySequences) -> bool:
    if own.varied:
        return other.varied and not _far_apart(own, other)
    return bool(follows(other, part).sum() >= 0.9 * follows(own, part).sum())


def _gain(own: RetrySchedule, common: RetrySchedule, part: RetrySequences) -> int:
    """How many more payments `own` explains than `common`, or 0 if chance could explain that."""
    by_own, by_common = follows(own, part), follows(common, part)
    wins, losses = int((by_own & ~by_common).sum()), int((by_common & ~by_own).sum())
    if not own.varied:
        clear = wins >= max(_MIN_GAIN, _MIN_GAIN_SHARE * part.size, 4 * losses)
        return wins - losses if clear else 0
    retried = part.retries > 0
    if common.varied:
        differs = retried.sum() >= _MIN_VARIED and _far_apart(own, common)
    else:
        differs = retried.sum() >= _MIN_VARIED / 2 and by_common[retried].mean() < 0.1
    return max(wins - losses, _MIN_GAIN) if differs else 0


def _far_apart(a: RetrySchedule, b: RetrySchedule) -> bool:
    ratios = [abs(np.log(x / y)) for x, y in zip(a.days, b.days, strict=False)]
    return not ratios or bool(np.mean(ratios) > _MIN_LOG_RATIO)
