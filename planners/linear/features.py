"""The table of features x(s, a) that linear control reads, and how each kind of problem fills it.

The table is sparse: for each state and action, K feature `indices` and their `values`. On a model
it has a row for each state, computed once. An env has no list of states, so its table has two rows,
and each step writes the new observation's features over those of the state before last. The same
loop then runs on both. One more row, of zeros, is the absorbing state that follows termination.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp._utils.kernels import inner_kernel
from mdp._utils.seeding import env_seed
from mdp._utils.spaces import batch_row, batch_size, batched, to_numpy
from mdp.continuous.classic import Equations, step_in_place, write_observation
from mdp.envs.indexed_env import IndexedEnv
from mdp.envs.problem import Problem
from mdp.errors import warn
from mdp.models.model import MDP
from planners.learning.interaction import reset_source, step_source
from planners.linear.tile_coding import (
    TileCoding,
    TileEncoder,
    Tilings,
    find_tiles,
    state_coordinates,
)

FeatureFunction: TypeAlias = Callable[[Any, Any], Any]
SparseFeatures: TypeAlias = tuple[Array, Array]

ENV_ROWS = 2
# Warn if the features of this many observations of an env do not depend on the action.
_OBSERVATIONS_TO_CHECK = 1_000


class FunctionEncoder:
    """Converts a batch of observations to features, by calling the user's function."""

    def __init__(self, function: FeatureFunction, actions: Sequence[Any]) -> None:
        self._function, self._actions, self.n_features = function, actions, 0
        self._checks_left = _OBSERVATIONS_TO_CHECK

    def __call__(self, observations: Any, available: Array | None = None) -> SparseFeatures:
        count = batch_size(observations)
        if available is None:
            available = np.ones((count, len(self._actions)), bool)
        vectors = [
            self.vector(batch_row(observations, row), self._actions[column])
            for row, column in np.argwhere(available).tolist()
        ]
        values = np.zeros((*available.shape, self.n_features))
        values[available] = vectors
        if self._checks_left:
            for by_action, mask in zip(values, available, strict=True):
                self._check_actions_differ(by_action[mask])
        return np.broadcast_to(np.arange(self.n_features, dtype=np.uint32), values.shape), values

    def vector(self, observation: Any, action: Any) -> Array:
        """x(s, a), validated. The first call fixes the number of features."""
        answer = to_numpy(self._function(observation, action))
        try:
            vector = np.array(answer, float).ravel()
        except (TypeError, ValueError):
            vector = np.empty(0)
        self.n_features = self.n_features or len(vector)
        if not (0 < len(vector) == self.n_features and np.isfinite(vector).all()):
            hint = ". List a dict's values in a fixed order" if isinstance(answer, Mapping) else ""
            raise ValueError(
                f"features must give {self.n_features or 'a list of'} finite numbers, but for "
                f"{observation!r} and action {action!r} it gave {answer!r:.200}{hint}"
            )
        return vector

    def _check_actions_differ(self, vectors: Array) -> None:
        """Check one observation's features. The checks end once two actions have differed."""
        if self._checks_left and len(vectors) > 1:
            differ = np.ptp(vectors, axis=0).any()
            self._checks_left = 0 if differ else self._checks_left - 1
            if not (differ or self._checks_left):
                _warn_of_equal_features(f"each of {_OBSERVATIONS_TO_CHECK:,} observations")


FeatureEncoder: TypeAlias = TileEncoder | FunctionEncoder


def _warn_of_equal_features(where: str) -> None:
    warn(
        f"features gave every action the same numbers in {where}, so no weights can prefer one. "
        "Make them depend on the action, for example by giving each its own block of the list"
    )


def encode_model(
    features: TileCoding | FeatureFunction, model: MDP
) -> tuple[FeatureEncoder, SparseFeatures]:
    """The encoder, and the table of features of every state and action of a model."""
    nonterminal, shape = np.flatnonzero(~model.terminal), (model.n_states + 1, model.n_actions)
    if isinstance(features, TileCoding):
        points = state_coordinates(model, nonterminal)
        bounds = np.column_stack([points.min(axis=0), points.max(axis=0)])
        space = spaces.Box(-np.inf, np.inf, (len(bounds),))
        tiles = TileEncoder(features, space, bounds, model.n_actions)
        indices, values = _empty_table(*shape, features.tilings)
        indices[nonterminal], values[nonterminal] = tiles(points)
        return tiles, (indices, values)
    encoder, nonzeros, differ = FunctionEncoder(features, model.action_labels), {}, False
    observations = model.state_labels if model.observations is None else model.observations
    for state in nonterminal.tolist():
        actions = np.flatnonzero(model.available[state]).tolist()
        vectors = [encoder.vector(observations[state], model.action_labels[a]) for a in actions]
        differ = differ or np.ptp(vectors, axis=0).any()
        for action, vector in zip(actions, vectors, strict=True):
            used = np.flatnonzero(vector)
            nonzeros[state, action] = used, vector[used]
        if state == nonterminal[0]:
            require_memory((16 * len(used) + 400) * model.available.sum(), "Listing the features")
    if len(nonzeros) > len(nonterminal) and not differ:
        _warn_of_equal_features("every state")
    indices, values = _empty_table(*shape, max(len(used) for used, _ in nonzeros.values()))
    for pair, (used, entries) in nonzeros.items():
        indices[pair][: len(used)], values[pair][: len(used)] = used, entries
    return encoder, (indices, values)


def _empty_table(*shape: int) -> SparseFeatures:
    size = 24 * np.prod(shape, dtype=float)
    require_memory(size, "A table of every state-action pair's features")
    return np.zeros(shape, np.uint32), np.zeros(shape)


class _FeatureRows(NamedTuple):
    """Takes the place of `IndexedEnv.states`, for observations that cannot be listed."""

    space: Space[Any]
    size: int = ENV_ROWS


class EncodedEnv(IndexedEnv):
    """Any env. Its "state" is the row of `features` to which the observation was written."""

    def __init__(self, problem: Problem, encoder: FeatureEncoder, rng: Generator) -> None:
        super().__init__(problem, _FeatureRows(problem.observation_space))
        self._encoder, self._row = encoder, 0
        # The number of features is known only by calling the function, on a real observation.
        self.stepper.reset(env_seed(rng))
        self._seeded = self._already_reset = True
        _, (indices, _) = self._encode()
        shape = ENV_ROWS + 1, *indices.shape[1:]
        self.features = np.zeros(shape, np.uint32), np.zeros(shape)
        self.stepper.pause()

    def _encode(self) -> tuple[Array, SparseFeatures]:
        """The current observation's available actions, and its features."""
        mask, batch = self.stepper.mask, batched(self.states.space, [self.stepper.observation])
        available = np.ones(self.n_actions, bool) if mask is None else self.actions.joint(mask)
        return available, self._encoder(batch, available[None])

    def _current_state(self) -> int:
        self._row = row = 1 - self._row
        available, (self.features[0][row], self.features[1][row]) = self._encode()
        if self.available is not None:
            self.available[row] = available
        return row


class EncodedDynamics(NamedTuple):
    """The same as EncodedEnv for known dynamics and tile coding, which a compiled loop can step."""

    equations: Equations
    state: Array
    observation: Array
    tilings: Tilings
    indices: Array
    n_actions: int
    n_states: int = ENV_ROWS


@reset_source.register(EncodedDynamics)
def _reset_dynamics(source: Any, rng: Generator) -> int:
    box = source.equations.start_box
    for axis in range(len(source.state)):
        source.state[axis] = box[0, axis] + (box[1, axis] - box[0, axis]) * rng.random()
    return _encode_into(source, 0)


@step_source.register(EncodedDynamics)
def _step_dynamics(source: Any, state: int, action: int, rng: Generator) -> tuple[float, int, bool]:
    reward, terminated = step_in_place(source.equations, source.state, action)
    return reward, ENV_ROWS if terminated else _encode_into(source, 1 - state), False


@inner_kernel
def _encode_into(source: EncodedDynamics, row: int) -> int:
    write_observation(source.equations, source.state, source.observation)
    find_tiles(source.tilings, source.observation, source.indices[row])
    return row
