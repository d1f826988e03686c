"""Hierarchical tables of probabilities, in which a row with little data stays near its group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recoup.numeric.arrays import Array

# Sigmoid cells stay this far from 0 and 1, so that no observation is impossible.
_EPSILON = 1e-4
_BETA1, _BETA2 = 0.7, 0.95


class PoolingLevel(NamedTuple):
    """Rows with the same entry in `groups` share an effect along each direction.

    `scale` is the prior standard deviation of that effect.
    """

    groups: Array
    scale: Array


class HierarchicalTable:
    """Probabilities whose logits are `mean` plus normal random effects along `directions`.

    With `choices`, each block of that many columns is a softmax. Otherwise each cell is a sigmoid
    that is capped at `ceiling`. `mean` has one row, or one for each row of the table.
    """

    def __init__(
        self,
        mean: Array,
        directions: Array,
        levels: Sequence[PoolingLevel],
        choices: int = 0,
        ceiling: Array | float = 1 - _EPSILON,
    ) -> None:
        self.mean = np.zeros((len(levels[0].groups), 1)) + mean.reshape(-1, directions.shape[1])
        self._ceiling = ceiling
        self._directions, self._choices = sparse.csr_array(directions), choices
        self._directions_t = sparse.csr_array(directions.T)
        members = [np.eye(level.groups.max() + 1)[level.groups] for level in levels]
        self._members = sparse.csr_array(np.hstack(members))
        self._groups = sparse.csr_array(self._members.T)
        self._scale = np.vstack(
            [np.tile(level.scale, (level.groups.max() + 1, 1)) for level in levels]
        )
        # Effects are in standard deviations, so their prior is the same everywhere.
        self._effects, self._first_moment, self._second_moment = np.zeros((3, *self._scale.shape))
        self._steps = 0
        self.probabilities = self._probabilities()

    def adam_step(self, gradients: Array, rate: float, damping: float) -> None:
        """One Adam step up the log posterior, given the log-likelihood's gradient in the cells."""
        p, gradients = self.probabilities, gradients.reshape(self.probabilities.shape)
        if self._choices:
            by_logit = (gradients * p).reshape(-1, self._choices)
            by_logit -= p.reshape(by_logit.shape) * by_logit.sum(axis=1, keepdims=True)
        else:
            by_logit = gradients * (p - _EPSILON) * (self._ceiling - p) / (self._ceiling - _EPSILON)
        along = self._directions @ by_logit.reshape(p.shape).T
        gradient = self._groups @ along.T * self._scale - self._effects
        self._steps += 1
        self._first_moment += (gradient - self._first_moment) * max(1 - _BETA1, 1 / self._steps)
        self._second_moment += (gradient**2 - self._second_moment) * max(
            1 - _BETA2, 1 / self._steps
        )
        self._effects += rate * self._first_moment / (np.sqrt(self._second_moment) + damping)
        self.probabilities = self._probabilities()

    def _probabilities(self) -> Array:
        """The table at the current effects."""
        along = self._members @ (self._effects * self._scale)
        odds = np.exp(np.minimum(self.mean + (self._directions_t @ along.T).T, 60), order="C")
        if not self._choices:
            return _EPSILON + (self._ceiling - _EPSILON) * odds / (1 + odds)  # type: ignore[no-any-return]
        blocks = odds.reshape(-1, self._choices)
        return (blocks / blocks.sum(axis=1, keepdims=True)).reshape(odds.shape)  # type: ignore[no-any-return]
