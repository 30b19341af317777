"""Q values that are weights times features."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from mdp._utils.spaces import Numbering
from mdp.models.matching import ModelLabels
from mdp.policies.policy import Context, Policy, one_hot
from planners.linear.features import Tiles, Vectors
from planners.tabular.parts.table import QTable

LONGEST, ERRORS = range(2)


class Linear(NamedTuple):
    """Weights, and the features x of each (state, action): K `indices`, and their `amounts`.

    Attributes:
        tally: The LONGEST |x|^2 so far, and the sum of the sizes of the TD ERRORS.
        relative: Whether step sizes are shares of 1 / that |x|^2, past which an update overshoots.
    """

    weights: Array
    indices: Array
    amounts: Array
    tally: Array
    relative: bool = False


@inner_kernel
def value(linear: Linear, state: int, action: int) -> float:
    """Q(s, a) = w . x(s, a)."""
    total = 0.0
    for k in range(linear.indices.shape[2]):
        total += linear.weights[linear.indices[state, action, k]] * linear.amounts[state, action, k]
    return total


@inner_kernel
def read_values(linear: Linear, table: QTable, state: int) -> None:
    """Write a state's Q values into the table, from which actions are chosen."""
    for action in range(table.q.shape[1]):
        table.q[state, action] = value(linear, state, action)


@inner_kernel
def descend(linear: Linear, state: int, action: int, error: float, step_size: float) -> None:
    """w += step size * error * x(s, a)."""
    amounts, tally = linear.amounts[state, action], linear.tally
    if linear.relative:
        length = 0.0
        for amount in amounts:
            length += amount**2
        tally[LONGEST] = max(tally[LONGEST], length)
        step_size /= tally[LONGEST] if tally[LONGEST] else 1.0
    for k in range(len(amounts)):
        linear.weights[linear.indices[state, action, k]] += step_size * error * amounts[k]
    tally[ERRORS] += abs(error)


class LinearPolicy(Policy):
    """The best available action under frozen weights, in an env's observations and actions."""

    def __init__(
        self,
        weights: Array,
        coder: Tiles | Vectors,
        space: Space[Any],
        actions: Numbering,
        names: ModelLabels | None,
    ) -> None:
        self._weights, self._coder, self._actions = weights, coder, actions
        self._space, self._names = space, names
        self.action_start = actions.action(0) if self.has_probabilities else 0

    @property
    def has_probabilities(self) -> bool:
        return isinstance(self._actions.space, spaces.Discrete)

    @property
    def model_labels(self) -> ModelLabels | None:
        return self._names

    @property
    def input_space(self) -> Space[Any]:
        return self._space

    def q_values(self, observations: Any, mask: Array | None = None) -> Array:
        """The Q values of a batch of observations; -inf where `mask` forbids."""
        allowed = None if mask is None else self._actions.joint(mask)
        indices, amounts = self._coder(observations, allowed)
        q_values = (self._weights[indices] * amounts).sum(axis=-1)
        return q_values if allowed is None else np.where(allowed, q_values, -np.inf)

    def probabilities(self, observations: Any, context: Context) -> Array:
        return one_hot(self.q_values(observations, context.mask).argmax(axis=1), self._actions.size)

    def act(self, observations: Any, context: Context) -> Array:
        return self._actions.action(self.q_values(observations, context.mask).argmax(axis=1))

    def __repr__(self) -> str:
        return f"LinearPolicy({len(self._weights):,} weights)"
