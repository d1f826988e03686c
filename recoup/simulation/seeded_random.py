"""Counter-based random numbers: a draw depends on its keys, and not on the draws before it.

Two retry strategies that charge a customer at the same time therefore get the same outcome. This
is the method of common random numbers.
"""

import zlib
from dataclasses import dataclass

import numpy as np

from recoup.numeric.arrays import Array


@dataclass(frozen=True)
class SeededRandom:
    """Independent streams of random numbers. Renaming a stream changes every simulated log."""

    seed: int

    def uniform(self, stream: str, *keys: Array) -> Array:
        """Draw a number in (0, 1) for each row of the integer `keys`."""
        state = _splitmix64(np.array([self.seed * 2**32 + zlib.crc32(stream.encode())], np.uint64))
        for key in keys:
            state = _splitmix64(state + key.astype(np.uint64))
        return ((state >> np.uint64(12)) + 0.5) / 2**52

    def choice(self, stream: str, shares: list[float], *keys: Array) -> Array:
        """Draw an index into `shares`, which add up to 1, for each row of `keys`."""
        return np.digitize(self.uniform(stream, *keys), np.cumsum(shares)[:-1])

    def exponential(self, stream: str, rate: float, *keys: Array) -> Array:
        """Draw a waiting time for each row of `keys`. The cap keeps it finite at a rate of 0."""
        return np.minimum(-np.log(self.uniform(stream, *keys)) / max(rate, 1e-12), 1e5)


def _splitmix64(state: Array) -> Array:
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ (state >> np.uint64(31)))
