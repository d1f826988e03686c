"""The overlap (positivity) check: does the log hold retries like a strategy's own?"""

import numpy as np

from recoup.evaluation.comparison.features import RetryFeatures
from recoup.numeric.arrays import Array

# A planned retry needs this many logged retries in each of the strata that it falls in.
MIN_SIMILAR_RETRIES = 10
# The bin edges avoid whole days, where fixed schedules put their retries.
_GAP_DAYS = (0.3, 0.8, 1.4, 2.4, 4.4, 7.5, 12.5, 20.5)
_ELAPSED_DAYS = (0.8, 2.4, 4.4, 7.5, 10.5, 14.5, 21.5, 30.5, 45.5)


def in_overlap(retries: RetryFeatures, logged: RetryFeatures, timed: Array) -> Array:
    """Mark the planned `retries` that resemble enough of the `timed` ones among `logged`."""
    result = np.ones(len(retries.payment), bool)
    for planned_stratum, logged_stratum in zip(_strata(retries), _strata(logged), strict=True):
        counts = np.bincount(logged_stratum[timed], minlength=planned_stratum.max(initial=0) + 1)
        result &= counts[planned_stratum] >= MIN_SIMILAR_RETRIES
    return result


def _strata(retries: RetryFeatures) -> list[Array]:
    """Stratify retries in five ways. A pair of bins is numbered as 16 * first + second."""
    gap = np.digitize(retries.gap_days, _GAP_DAYS)
    elapsed = np.digitize(retries.elapsed_days, _ELAPSED_DAYS)
    return [
        16 * gap + elapsed,
        # Under one fixed schedule a retry's number determines its delay, so the effects of the two
        # cannot be separated.
        16 * np.minimum(retries.number, 4) + elapsed,
        16 * retries.method + gap // 3,
        (retries.hour // 3).astype(int),
        retries.weekday,
    ]
