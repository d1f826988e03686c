"""Tables of chances whose rows share strength: a row with little data stays near its group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recoup.numeric.arrays import Array

# No chance is certain, so no attempt is impossible.
_MARGIN = 1e-4
_MOMENTUM, _MEMORY = 0.7, 0.95


class Level(NamedTuple):
    """Rows in one of `groups` share an effect along each direction. `spread` is its usual size."""

    groups: Array
    spread: Array


class Table:
    """Log-odds are `mean` plus normal effects along `directions`, fitted by Adam.

    With `choices`, each run of that many columns sums to one; otherwise each cell is a chance, of
    at most its `ceiling`. `mean` has one row, or one for each row of the table.
    """

    def __init__(
        self,
        mean: Array,
        directions: Array,
        levels: Sequence[Level],
        choices: int = 0,
        ceiling: Array | float = 1 - _MARGIN,
    ) -> None:
        self.mean = np.zeros((len(levels[0].groups), 1)) + mean.reshape(-1, directions.shape[1])
        self._ceiling = ceiling
        self._directions, self._choices = sparse.csr_array(directions), choices
        self._across = sparse.csr_array(directions.T)
        members = [np.eye(level.groups.max() + 1)[level.groups] for level in levels]
        self._members = sparse.csr_array(np.hstack(members))
        self._groups = sparse.csr_array(self._members.T)
        self._spread = np.vstack(
            [np.tile(level.spread, (level.groups.max() + 1, 1)) for level in levels]
        )
        # Effects are in standard deviations, so their prior is the same everywhere.
        self._effects, self._drift, self._power = np.zeros((3, *self._spread.shape))
        self._steps = 0
        self.chances = self._chances()

    def climb(self, slopes: Array, rate: float, damping: float) -> None:
        """One step up the posterior, given the log-likelihood's slopes in the chances."""
        p, slopes = self.chances, slopes.reshape(self.chances.shape)
        if self._choices:
            pulls = (slopes * p).reshape(-1, self._choices)
            pulls -= p.reshape(pulls.shape) * pulls.sum(axis=1, keepdims=True)
        else:
            pulls = slopes * (p - _MARGIN) * (self._ceiling - p) / (self._ceiling - _MARGIN)
        along = self._directions @ pulls.reshape(p.shape).T
        slope = self._groups @ along.T * self._spread - self._effects
        self._steps += 1
        self._drift += (slope - self._drift) * max(1 - _MOMENTUM, 1 / self._steps)
        self._power += (slope**2 - self._power) * max(1 - _MEMORY, 1 / self._steps)
        self._effects += rate * self._drift / (np.sqrt(self._power) + damping)
        self.chances = self._chances()

    def _chances(self) -> Array:
        along = self._members @ (self._effects * self._spread)
        odds = np.exp(np.minimum(self.mean + (self._across @ along.T).T, 60), order="C")
        if not self._choices:
            return _MARGIN + (self._ceiling - _MARGIN) * odds / (1 + odds)  # type: ignore[no-any-return]
        runs = odds.reshape(-1, self._choices)
        return (runs / runs.sum(axis=1, keepdims=True)).reshape(odds.shape)  # type: ignore[no-any-return]
