"""Shows that no id repeats, in a fraction of the time that Arrow takes to number them."""

from typing import Any

import numpy as np

from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def surely_distinct(texts: Any) -> bool:
    """`texts` is an Arrow array of large strings. Two with one hash count as a repeat."""
    if texts.null_count or not len(texts):
        return False
    _, ends, letters = texts.buffers()
    hashes = np.zeros(len(texts), np.uint64)
    _hash(np.frombuffer(ends, np.int64)[texts.offset :], np.frombuffer(letters, np.uint8), hashes)
    hashes.sort()
    return bool((hashes[1:] != hashes[:-1]).all())


@compiled
def _hash(ends: Array, letters: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        mixed = hashes[row]
        for letter in letters[ends[row] : ends[row + 1]]:
            mixed = mixed * _MULTIPLIER + letter
        hashes[row] = mixed
