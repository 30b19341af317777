"""A continuous world on a grid: its MDP, and the way back from that MDP's policies."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mdp.continuous.dynamics import Dynamics, Floats, checked_states
from mdp.continuous.lattice import Lattice
from mdp.errors import PolicyError
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy
from mdp.policies.policy import Context, Policy


@dataclass(frozen=True, eq=False, repr=False)
class DiscretizedMDP(MDP):
    """A model whose features are the coordinates of its states, with a name for each."""

    coordinate_names: tuple[str, ...] = ()


def coordinates_of(model: MDP) -> dict[str, Floats]:
    """Where a discretised model's states lie along each named coordinate; {} for other models."""
    if not isinstance(model, DiscretizedMDP) or model.features is None:
        return {}
    fits = len(model.coordinate_names) == model.features.shape[1]  # Unless they were replaced.
    return dict(zip(model.coordinate_names, model.features.T, strict=True)) if fits else {}


@dataclass(frozen=True, eq=False, repr=False)
class Discretization:
    """What `discretize` returns. Its model approximates the world: the optimum is the grid's.

    Attributes:
        model: The MDP, with a state for each grid point in C order. `model.features` holds the
            points' coordinates, and `values.reshape(grid.shape)` lays values out along `axes`.
        actions: The world's action for each of the model's.
        clipped: The share of the model's steps that would leave the bounds, and stop at the edge.
        dynamics: The world.
    """

    model: MDP
    actions: NDArray[Any]
    clipped: float
    dynamics: Dynamics
    lattice: Lattice

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of points along each state coordinate."""
        return self.lattice.shape

    @property
    def axes(self) -> tuple[Floats, ...]:
        """The points' positions along each state coordinate."""
        return self.lattice.axes

    def interpolate(self, table: ArrayLike, observations: ArrayLike) -> Floats:
        """Read a table with a row for each state, such as values, at n observations."""
        table = np.asarray(table, dtype=np.float64)
        if table.shape[:1] != (self.model.n_states,):
            raise ValueError(
                f"the table needs a row for each of the {self.model.n_states:,} grid points, "
                f"not shape {table.shape}"
            )
        return self.lattice.interpolate(table, _states(self.dynamics, self.lattice, observations))

    def policy(self, policy: Any) -> Policy:
        """A policy on the env's own observations, from a solution or any policy on `model`.

        A solution acts greedily on its Q values, interpolated between the grid points. Any other
        policy does what it would do at the nearest point.
        """
        q_values = getattr(policy, "q_values", None)
        if not isinstance(q_values, np.ndarray):
            table = as_policy(policy, self.model)
            if getattr(table, "_blind", None) is not None:
                raise PolicyError("this policy is of another model: it lacks some of the points")
            if table.has_memory:
                raise PolicyError("this policy remembers grid points, which an env does not visit")
            return _Nearest(self, table)
        if q_values.shape != self.model.available.shape:
            raise PolicyError(
                f"this solution is of another model: it has {q_values.shape} Q values, and the "
                f"grid has {self.model.available.shape} states and actions"
            )
        return _Interpolating(self, q_values)

    def __repr__(self) -> str:
        return (
            f"Discretization({type(self.dynamics).__name__}, {self.lattice} points, "
            f"{len(self.actions)} actions, discount {self.model.discount}, "
            f"{self.clipped:.1%} of steps clipped)"
        )


class _GridPolicy(Policy):
    """Keeps the grid without its model, which is far larger than a policy needs."""

    def __init__(self, grid: Discretization) -> None:
        self._dynamics, self._lattice, self._actions = grid.dynamics, grid.lattice, grid.actions

    def __repr__(self) -> str:
        return f"GridPolicy({type(self._dynamics).__name__}, {self._lattice} points)"


class _Interpolating(_GridPolicy):
    def __init__(self, grid: Discretization, q_values: Floats) -> None:
        super().__init__(grid)
        self._q_values = q_values

    def act(self, observations: Any, context: Context) -> NDArray[Any]:
        states = _states(self._dynamics, self._lattice, observations)
        return self._actions[self._lattice.interpolate(self._q_values, states).argmax(axis=1)]


class _Nearest(_GridPolicy):
    def __init__(self, grid: Discretization, policy: Policy) -> None:
        super().__init__(grid)
        self._policy, self.uses_step = policy, policy.uses_step

    def act(self, observations: Any, context: Context) -> NDArray[Any]:
        points = self._lattice.nearest(_states(self._dynamics, self._lattice, observations))
        everything = np.ones((len(points), len(self._actions)), dtype=bool)
        return self._actions[self._policy.act(points, replace(context, mask=everything))]


def _states(dynamics: Dynamics, lattice: Lattice, observations: Any) -> Floats:
    states = checked_states(dynamics, observations)
    if states.shape[1] != len(lattice.shape):
        raise PolicyError(
            f"the grid has {len(lattice.shape)} coordinates, and this state has {states.shape[1]}"
        )
    return states
