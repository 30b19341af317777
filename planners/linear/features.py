"""From observations to sparse features: for each action, K `indices` and their `amounts`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp._utils.spaces import NUMERIC, batch_row, batch_size, to_numpy
from mdp.continuous.classic import CartPole
from mdp.continuous.conversion import dynamics_of, has_dynamics
from mdp.envs.problem import Problem
from mdp.errors import PolicyError, warn
from mdp.models.model import MDP
from planners.linear.tile_coding import TileCoding, Tiling, find_each

FeatureFunction: TypeAlias = Callable[[Any, Any], Any]
Sparse: TypeAlias = tuple[Array, Array]

_PATIENCE = 1_000  # Observations of an env, in which some action must differ from another.


class Tiles:
    """Tile codes the coordinates of a space's observations."""

    def __init__(self, coding: TileCoding, space: Space[Any], bounds: Array, n_actions: int):
        if coding.bounds is not None and len(coding.bounds) != len(bounds):
            raise ValueError(f"bounds needs a (low, high) for each of {len(bounds)} coordinates")
        self.bounds = bounds if coding.bounds is None else np.array(coding.bounds)
        # Some envs write the largest float for "no bound".
        if (endless := ~(np.abs(self.bounds) < 1e30).all(axis=1)).any():
            raise ValueError(
                f"coordinate {endless.argmax()} of the observations has no bounds to lay tiles "
                f"between: pass TileCoding(bounds=...), with {len(bounds)} pairs (low, high)"
            )
        self.tiling, self._space = Tiling.of(coding, self.bounds), space
        self.n_features, self.shape = self.tiling.size * n_actions, (n_actions, coding.tilings)
        require_memory(24 * self.n_features, f"Learning {self.n_features:,} weights")

    @classmethod
    def on_env(cls, coding: TileCoding, problem: Problem, n_actions: int) -> "Tiles":
        """Tiles over an env's observations. CartPole's speeds get the bounds that matter."""
        space = problem.observation_space
        bounds = np.vstack([_bounds_of(part) for part, _ in _leaves(space, None)])
        known = not np.isfinite(bounds).all() and has_dynamics(problem)
        if known and isinstance(dynamics := dynamics_of(problem), CartPole):
            bounds = np.array(dynamics.default_grid().bounds)
        return cls(coding, space, bounds, n_actions)

    def __call__(self, observations: Any, available: Array | None = None) -> Sparse:
        points = coordinates(self._space, observations)
        indices = np.empty((len(points), *self.shape), np.uint32)
        find_each(self.tiling, points, indices)
        return indices, np.ones(indices.shape)


class Vectors:
    """Asks a function for the features of each available action."""

    def __init__(self, function: FeatureFunction, actions: Sequence[Any]) -> None:
        self._function, self._actions, self.n_features = function, actions, 0
        self._patience = _PATIENCE

    def __call__(self, observations: Any, available: Array | None = None) -> Sparse:
        count = batch_size(observations)
        asked = np.ones((count, len(self._actions)), bool) if available is None else available
        found = [
            self.vector(batch_row(observations, row), self._actions[column])
            for row, column in np.argwhere(asked).tolist()
        ]
        amounts = np.zeros((*asked.shape, self.n_features))
        amounts[asked] = found
        if self._patience:
            for vectors, offered in zip(amounts, asked, strict=True):
                self._watch(vectors[offered])
        return np.broadcast_to(np.arange(self.n_features, dtype=np.uint32), amounts.shape), amounts

    def _watch(self, vectors: Array) -> None:
        """Take note of one observation's features, until some tell two actions apart."""
        if self._patience and len(vectors) > 1:
            differ = np.ptp(vectors, axis=0).any()
            self._patience = 0 if differ else self._patience - 1
            if not (differ or self._patience):
                _warn_of_blindness(f"each of {_PATIENCE:,} observations")

    def vector(self, observation: Any, action: Any) -> Array:
        """The function's checked answer. The first fixes the number of features."""
        answer = to_numpy(self._function(observation, action))
        try:
            vector = np.array(answer, float).ravel()
        except (TypeError, ValueError):
            vector = np.empty(0)
        self.n_features = self.n_features or len(vector)
        if not (0 < len(vector) == self.n_features and np.isfinite(vector).all()):
            hint = ". List a dict's values in a fixed order" * isinstance(answer, Mapping)
            raise ValueError(
                f"features must give {self.n_features or 'a list of'} finite numbers, but for "
                f"{observation!r} and action {action!r} it gave {answer!r:.200}{hint}"
            )
        return vector


def _warn_of_blindness(where: str) -> None:
    warn(
        f"features gave every action the same numbers in {where}, so no weights can prefer one. "
        "Make them depend on the action, for example by giving each its own block of the list"
    )


def on_model(features: TileCoding | FeatureFunction, model: MDP) -> tuple[Tiles | Vectors, Sparse]:
    """The coder, and the features of every pair; they are 0 in one more row, for "ended"."""
    live, shape = np.flatnonzero(~model.terminal), (model.n_states + 1, model.n_actions)
    coder: Tiles | Vectors
    if isinstance(features, TileCoding):
        points = _points_of(model, live)
        bounds = np.column_stack([points.min(axis=0), points.max(axis=0)])
        anywhere = spaces.Box(-np.inf, np.inf, (len(bounds),))
        coder = Tiles(features, anywhere, bounds, model.n_actions)
        indices, amounts = _room(*shape, features.tilings)
        indices[live], amounts[live] = coder(points)
        return coder, (indices, amounts)
    coder, found = Vectors(features, model.action_labels), {}
    shown = model.state_labels if model.observations is None else model.observations
    for state, action in np.argwhere(model.available).tolist():
        vector = coder.vector(shown[state], model.action_labels[action])
        found[state, action] = (used := np.flatnonzero(vector)), vector[used]
        if len(found) == 1:
            require_memory((16 * len(used) + 400) * model.available.sum(), "Listing the features")
    indices, amounts = _room(*shape, max(len(used) for used, _ in found.values()))
    for pair, (used, values) in found.items():
        indices[pair][: len(used)], amounts[pair][: len(used)] = used, values
    firsts = model.available.argmax(axis=1)
    alike = (all(map(np.array_equal, x, found[s, firsts[s]])) for (s, _), x in found.items())
    if len(found) > len(live) and all(alike):
        _warn_of_blindness("every state")
    return coder, (indices, amounts)


def _room(*shape: int) -> Sparse:
    require_memory(24 * np.prod(shape, dtype=float), "A table of every pair's features")
    return np.zeros(shape, np.uint32), np.zeros(shape)


def _points_of(model: MDP, states: Array) -> Array:
    """Where these states lie: by what they show, their features, their cells or their labels."""
    if model.observations is not None:
        return coordinates(model.observations.space, model.observations[states])
    if model.features is not None:
        return np.array(model.features[states], float)
    if model.grid is not None:
        return model.grid.cells[states].astype(float)
    try:
        points = np.array([model.state_labels[state] for state in states.tolist()])
    except ValueError:
        points = np.array([None])
    if points.dtype.kind not in "biuf":
        raise ValueError(
            "tiles need states that are numbers, or tuples of numbers. Give this model's states "
            "coordinates, with model.replace(features=table)"
        )
    return points.reshape(len(states), -1).astype(float)


def coordinates(space: Space[Any], observations: Any) -> Array:
    """A batch of observations as (n, d) numbers."""
    columns = []
    for part, batch in _leaves(space, observations):
        numbers = np.asarray(batch, float)
        if numbers.shape[1:] != part.shape or not numbers.ndim or np.isnan(numbers).any():
            raise PolicyError(f"{observations!r} is not a batch of observations from {space}")
        columns.append(numbers.reshape(len(numbers), -1))
    return np.ascontiguousarray(np.hstack(columns))


def _leaves(space: Space[Any], batch: Any) -> Iterator[tuple[Space[Any], Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space.spaces if isinstance(space, spaces.Dict) else range(len(space)):
            yield from _leaves(space[key], None if batch is None else batch[key])  # type: ignore[index]
    elif isinstance(space, NUMERIC):
        yield space, batch
    else:
        raise ValueError(f"tiles need numbers, not a {type(space).__name__}: pass a function")


def _bounds_of(space: Any) -> Array:
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, high = space.start, space.start + count - 1
    return np.column_stack([np.ravel(low), np.ravel(high)]).astype(float)
