"""A regular grid over continuous states, and the policies that act by interpolating on it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mdp.builders.estimated import EstimatedMDP
from mdp.continuous.dynamics import Dynamics, Floats, checked_states, wrap
from mdp.errors import PolicyError
from mdp.models.labels import Labels
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy
from mdp.policies.policy import Context, Policy


@dataclass(frozen=True, eq=False)
class Lattice:
    """A regular grid with `shape[i]` points along coordinate i, numbered in C order.

    Both bounds are grid points, except for an angle that spans a full turn. That coordinate is
    periodic: its upper bound equals its lower, and its last point is next to its first.
    """

    low: Floats
    high: Floats
    shape: tuple[int, ...]
    angles: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def periodic(self) -> NDArray[np.bool_]:
        is_angle = np.isin(np.arange(len(self.shape)), self.angles)
        return is_angle & np.isclose(self.high - self.low, 2 * np.pi)

    @cached_property
    def cells(self) -> NDArray[np.int64]:
        """The number of intervals along each coordinate."""
        return np.array(self.shape) - ~self.periodic

    @cached_property
    def axes(self) -> tuple[Floats, ...]:
        spans = zip(self.low, self.high, self.shape, self.periodic, strict=True)
        return tuple(
            np.linspace(low, high, n, endpoint=not periodic) for low, high, n, periodic in spans
        )

    @property
    def labels(self) -> Labels:
        """The points' numbers, marked as this lattice's."""
        labels = Labels(range(self.size))
        labels.lattice = tuple(self.low.tolist()), tuple(self.high.tolist()), self.shape
        return labels

    def points(self, indices: NDArray[np.int64]) -> Floats:
        """The (n, d) coordinates of the points with these numbers."""
        multi_index = np.unravel_index(indices, self.shape)
        return np.column_stack(
            [axis[index] for axis, index in zip(self.axes, multi_index, strict=True)]
        )

    def outside(self, states: Floats) -> NDArray[np.bool_]:
        """Which states lie beyond the bounds, where `locate` clips them."""
        return abs(self._fractions(states) - 0.5).max(axis=1) > 0.5 + 1e-6

    def locate(self, states: Floats) -> tuple[NDArray[np.int64], Floats]:
        """Barycentric coordinates: the indices and weights of d + 1 grid points for each state.

        The points are the vertices of the state's simplex in Kuhn's triangulation. They are reached
        from the cell's lowest corner by stepping along the coordinates in order of decreasing
        remainder. Like multilinear interpolation on all 2^d corners, this is exact for linear
        functions.
        """
        cells, shape = self.cells, np.array(self.shape)
        position = self._fractions(states).clip(0, 1) * cells
        corner = np.minimum(position.astype(np.int64), cells - 1)
        remainders = position - corner
        order = np.argsort(-remainders, axis=1, kind="stable")
        descending = np.take_along_axis(remainders, order, axis=1)
        strides = self.size // np.cumprod(shape)
        moves = ((corner + 1) % shape - corner) * strides
        path = np.column_stack([corner @ strides, np.take_along_axis(moves, order, axis=1)])
        return path.cumsum(axis=1), -np.diff(descending, axis=1, prepend=1.0, append=0.0)

    def nearest(self, states: Floats) -> NDArray[np.int64]:
        multi_index = np.rint(self._fractions(states).clip(0, 1) * self.cells).astype(np.int64)
        return np.ravel_multi_index(tuple(multi_index.T), self.shape, mode="wrap")

    def interpolate(self, table: NDArray[np.float64], states: Floats) -> Floats:
        """Interpolate a table, which has a row for each grid point, at these states."""
        corners, weights = self.locate(states)
        weights = weights.reshape(weights.shape + (1,) * (table.ndim - 1))
        # A point with no weight must not count even if its value is infinite.
        return (np.where(weights > 0, table[corners], 0.0) * weights).sum(axis=1)

    def __str__(self) -> str:
        return " x ".join(map(str, self.shape))

    def _fractions(self, states: Floats) -> Floats:
        """Where each coordinate lies between its bounds: 0 at the lower, 1 at the upper."""
        offsets = states - (self.low + self.high) / 2
        offsets[:, self.angles] = wrap(offsets[:, self.angles])
        return offsets / (self.high - self.low) + 0.5


@dataclass(frozen=True, eq=False, repr=False)
class DiscretizedMDP(MDP):
    """An MDP whose features are its states' named coordinates."""

    coordinate_names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class SampledDiscretizedMDP(DiscretizedMDP, EstimatedMDP):
    """The grid model of stochastic dynamics, whose transitions are sampled."""


def coordinates_of(model: MDP) -> dict[str, Floats]:
    """The coordinates of a discretised model's states, by name; {} for other models."""
    if not isinstance(model, DiscretizedMDP) or model.features is None:
        return {}
    fits = len(model.coordinate_names) == model.features.shape[1]  # Unless they were replaced.
    return dict(zip(model.coordinate_names, model.features.T, strict=True)) if fits else {}


@dataclass(frozen=True, eq=False, repr=False)
class Discretization:
    """The result of `discretize`. Its model, and so its optimum, approximates the problem's.

    Attributes:
        model: The MDP, with a state for each grid point in C order. `model.features` holds the
            points' coordinates, and `values.reshape(grid.shape)` lays values out along `axes`.
        actions: The continuous problem's action for each of the model's.
        clipped: The fraction of the model's transitions that were clipped to the bounds.
        dynamics: The dynamics that were discretised.
    """

    model: MDP
    actions: NDArray[Any]
    clipped: float
    dynamics: Dynamics
    _lattice: Lattice

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of points along each state coordinate."""
        return self._lattice.shape

    @property
    def axes(self) -> tuple[Floats, ...]:
        """The points' positions along each state coordinate."""
        return self._lattice.axes

    def interpolate(self, table: ArrayLike, observations: ArrayLike) -> Floats:
        """Interpolate a table with a row for each state, such as values, at n observations."""
        table = np.asarray(table, dtype=np.float64)
        if table.shape[:1] != (self.model.n_states,):
            raise ValueError(
                f"the table needs a row for each of the {self.model.n_states:,} grid points, "
                f"not shape {table.shape}"
            )
        return self._lattice.interpolate(
            table, _grid_states(self.dynamics, self._lattice, observations)
        )

    def policy(self, policy: Any) -> Policy:
        """A policy on the env's own observations, from a solution or any policy on `model`.

        A solution acts greedily on its Q values, interpolated between the grid points. Any other
        policy, such as that of a solution with a temperature, takes its action at the nearest one.
        """
        q_values = getattr(policy, "q_values", None)
        if not isinstance(q_values, np.ndarray) or hasattr(policy, "temperature"):
            table = as_policy(policy, self.model)
            self._check_points(policy)
            if table.undefined_states is not None:
                raise PolicyError("this policy is of another model: it lacks some of the points")
            if table.has_memory:
                raise PolicyError("this policy remembers grid points, which an env does not visit")
            return _NearestPointPolicy(self, table)
        if q_values.shape != self.model.available.shape:
            raise PolicyError(
                f"this solution is of another model: it has {q_values.shape} Q values, and the "
                f"grid has {self.model.available.shape} states and actions"
            )
        solved: Any = getattr(policy, "model", None)
        if coordinates_of(solved) and not (
            np.array_equal(solved.features, np.asarray(self.model.features))
            and solved.action_labels == self.model.action_labels
        ):
            raise PolicyError("this solution is of a grid with other points or other actions")
        return _InterpolatedGreedyPolicy(self, q_values)

    def _check_points(self, policy: Any) -> None:
        """Refuse another grid's policy, whose states have the same numbers but other meanings."""
        if not isinstance(policy, Policy):
            policy = getattr(policy, "policy", None)  # That of a planner's result.
        labels = policy.model_labels if isinstance(policy, Policy) else None
        if labels and labels.states.lattice not in (None, self._lattice.labels.lattice):
            raise PolicyError(
                "this policy is of a grid with other points: pass it to that grid's policy()"
            )

    def __repr__(self) -> str:
        return (
            f"Discretization({type(self.dynamics).__name__}, {self._lattice} points, "
            f"{len(self.actions)} actions, discount {self.model.discount}, "
            f"{self.clipped:.1%} of steps clipped)"
        )


class _GridPolicy(Policy):
    """A policy on continuous observations. It omits the grid's MDP, which is large."""

    def __init__(self, grid: Discretization) -> None:
        self._dynamics, self._lattice, self._actions = grid.dynamics, grid._lattice, grid.actions

    def __repr__(self) -> str:
        return f"GridPolicy({type(self._dynamics).__name__}, {self._lattice} points)"


class _InterpolatedGreedyPolicy(_GridPolicy):
    def __init__(self, grid: Discretization, q_values: Floats) -> None:
        super().__init__(grid)
        self._q_values = q_values

    def act(self, observations: Any, context: Context) -> NDArray[Any]:
        states = _grid_states(self._dynamics, self._lattice, observations)
        return self._actions[self._lattice.interpolate(self._q_values, states).argmax(axis=1)]


class _NearestPointPolicy(_GridPolicy):
    def __init__(self, grid: Discretization, policy: Policy) -> None:
        super().__init__(grid)
        self._policy, self.uses_step = policy, policy.uses_step

    def act(self, observations: Any, context: Context) -> NDArray[Any]:
        points = self._lattice.nearest(_grid_states(self._dynamics, self._lattice, observations))
        all_available = np.ones((len(points), len(self._actions)), dtype=bool)
        return self._actions[self._policy.act(points, replace(context, mask=all_available))]


def _grid_states(dynamics: Dynamics, lattice: Lattice, observations: Any) -> Floats:
    states = checked_states(dynamics, observations)
    if states.shape[1] != len(lattice.shape):
        raise PolicyError(
            f"the grid has {len(lattice.shape)} coordinates, and this state has {states.shape[1]}"
        )
    return states
