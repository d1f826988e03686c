"""Draws that depend only on what they are about, so that every strategy meets the same luck."""

import zlib
from dataclasses import dataclass

import numpy as np

from recoup.numeric.arrays import Array


@dataclass(frozen=True)
class SeededRandom:
    seed: int

    def uniform(self, topic: str, *keys: Array) -> Array:
        """In (0, 1), for each row of the integer `keys`."""
        state = _scramble(np.array([self.seed * 2**32 + zlib.crc32(topic.encode())], np.uint64))
        for key in keys:
            state = _scramble(state + key.astype(np.uint64))
        return ((state >> np.uint64(12)) + 0.5) / 2**52

    def wait(self, topic: str, rate: float, *keys: Array) -> Array:
        """Time until something that happens at `rate`; very long if it never does."""
        return np.minimum(-np.log(self.uniform(topic, *keys)) / max(rate, 1e-12), 1e5)


def _scramble(state: Array) -> Array:
    """The SplitMix64 finaliser."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ (state >> np.uint64(31)))
