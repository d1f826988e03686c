"""Whether the log holds retries like those that a timing would make."""

import numpy as np

from recoup.evaluation.comparison.features import Steps
from recoup.numeric.arrays import Array

# A retry is supported when the log has this many like it in each of the ways below.
LEAST_ALIKE = 10
# The edges avoid whole days, on which fixed schedules sit.
_GAP_DAYS = (0.3, 0.8, 1.4, 2.4, 4.4, 7.5, 12.5, 20.5)
_ELAPSED_DAYS = (0.8, 2.4, 4.4, 7.5, 10.5, 14.5, 21.5, 30.5, 45.5)


def supported(steps: Steps, logged: Steps, timed: Array) -> Array:
    """For each of `steps`, whether enough of the `timed` ones of `logged` resemble it."""
    result = np.ones(len(steps.payment), bool)
    for asked, seen in zip(_likenesses(steps), _likenesses(logged), strict=True):
        counts = np.bincount(seen[timed], minlength=asked.max(initial=0) + 1)
        result &= counts[asked] >= LEAST_ALIKE
    return result


def _likenesses(steps: Steps) -> list[Array]:
    gap = np.digitize(steps.gap_days, _GAP_DAYS)
    elapsed = np.digitize(steps.elapsed_days, _ELAPSED_DAYS)
    return [
        16 * gap + elapsed,
        # In a log from one schedule a retry's number gives away its delay, so neither is learned.
        16 * np.minimum(steps.number, 4) + elapsed,
        16 * steps.method + gap // 3,
        (steps.hour // 3).astype(int),
        steps.weekday,
    ]
