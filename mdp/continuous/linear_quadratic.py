"""Linear dynamics with quadratic costs, for which the optimal policy is known."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from mdp._utils.checks import check_number, check_positive
from mdp._utils.keywords import explains_keywords
from mdp.continuous.dynamics import Dynamics, Floats, Step
from mdp.errors import ModelError
from mdp.models.arguments import read_numbers, read_time_limit
from mdp.models.matching import axes_of, reindex_like


class LinearQuadratic(Dynamics):
    """The system x' = A x + B u + noise * z with reward -(x'Q x + u'R u), and z standard normal.

    Args:
        state_matrix: A, of shape (d, d).
        action_matrix: B, of shape (d, m).
        state_cost: Q, symmetric and positive semidefinite. A number stands for that times I.
        action_cost: R, symmetric and positive definite. A number stands for that times I.
        action_limit: Each coordinate of u is clipped to this size. Agents and `mpc` need one.
        start_limit: Each coordinate of the first state is uniform up to this size.
    """

    action_space: spaces.Box
    observation_space: spaces.Box

    def __init__(
        self,
        state_matrix: ArrayLike,
        action_matrix: ArrayLike,
        state_cost: ArrayLike = 1.0,
        action_cost: ArrayLike = 1.0,
        *,
        noise: float = 0.0,
        action_limit: float | None = None,
        start_limit: float = 1.0,
        time_limit: int | None = 100,
    ) -> None:
        states, actions = axes_of(state_matrix)[0], axes_of(action_matrix)[1]
        state_cost = reindex_like("state_cost", state_cost, states, states)
        action_cost = reindex_like("action_cost", action_cost, actions, actions)
        state_matrix = reindex_like("state_matrix", state_matrix, None, states)
        action_matrix = reindex_like("action_matrix", action_matrix, states)
        self.state_matrix = _read_matrix("state_matrix", state_matrix)
        self.action_matrix = _read_matrix("action_matrix", action_matrix)
        n_states, n_actions = self.action_matrix.shape
        if self.state_matrix.shape != (n_states, n_states):
            raise ModelError(
                "state_matrix must be (d, d) and action_matrix (d, m), not "
                f"{self.state_matrix.shape} and {self.action_matrix.shape}"
            )
        self.state_cost = _read_cost("state_cost", state_cost, n_states, definite=False)
        self.action_cost = _read_cost("action_cost", action_cost, n_actions, definite=True)
        self.noise = check_number("noise", noise, least=0)
        self.start_limit = check_number("start_limit", start_limit, least=0)
        self.time_limit = read_time_limit(time_limit)
        limit = np.inf if action_limit is None else check_positive("action_limit", action_limit)
        self.action_limit = limit
        self.action_space = spaces.Box(-limit, limit, (n_actions,), np.float64)
        self.observation_space = spaces.Box(-np.inf, np.inf, (n_states,), np.float64)

    def mean_step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        actions = actions.astype(np.float64).clip(-self.action_limit, self.action_limit)
        costs = np.vecdot(states @ self.state_cost, states)
        costs += np.vecdot(actions @ self.action_cost, actions)
        next_states = states @ self.state_matrix.T + actions @ self.action_matrix.T
        return next_states, -costs, np.zeros(len(states), dtype=bool)

    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        next_states, rewards, terminated = self.mean_step(states, actions, rng)
        if self.noise:
            next_states += self.noise * rng.standard_normal(next_states.shape)
        return next_states, rewards, terminated

    def start(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(-self.start_limit, self.start_limit, (count, len(self.state_matrix)))

    def __repr__(self) -> str:
        n_states, n_actions = self.action_matrix.shape
        return (
            f"LinearQuadratic({n_states} state and {n_actions} action coordinates, "
            f"noise {self.noise:g}, time limit {self.time_limit})"
        )


@explains_keywords
def linear_quadratic(
    *,
    noise: float = 0.02,
    action_cost: float = 1.0,
    action_limit: float = 4.0,
    time_limit: int = 50,
) -> LinearQuadratic:
    """A double integrator: bring a mass on a line to rest at 0. LQR is its optimal policy.

    The state is its position and velocity, and a step lasts a tenth of a second. The reward is
    minus the sum of their squares and of `action_cost` times the squared force.
    """
    world = LinearQuadratic(
        [[1.0, 0.1], [0.0, 1.0]],
        [[0.005], [0.1]],
        action_cost=action_cost,
        noise=noise,
        action_limit=action_limit,
        time_limit=time_limit,
    )
    world.state_names = ("position", "velocity")
    return world


def _read_matrix(name: str, given: ArrayLike) -> Floats:
    matrix = read_numbers(name, given).copy()
    if matrix.ndim < 2:
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2 or matrix.size == 0 or not np.isfinite(matrix).all():
        raise ModelError(f"{name} must be a matrix of finite numbers, not {matrix.tolist()}")
    return matrix


def _read_cost(name: str, given: ArrayLike, size: int, *, definite: bool) -> Floats:
    matrix = _read_matrix(name, given)
    if np.ndim(given) == 0:
        matrix = matrix * np.eye(size)
    if matrix.shape != (size, size):
        raise ModelError(f"{name} must be a number or ({size}, {size}), not {np.shape(given)}")
    rounding = 1e-12 * abs(matrix).max()
    if abs(matrix - matrix.T).max() > 1e3 * rounding:
        raise ModelError(f"{name} must be symmetric, not {matrix.tolist()}")
    smallest = np.linalg.eigvalsh(matrix)[0]
    if smallest <= 0 if definite else smallest < -rounding:
        raise ModelError(
            f"{name} must be positive {'' if definite else 'semi'}definite, but it has the "
            f"eigenvalue {smallest:g}. It is a cost: the reward is its negative"
        )
    return (matrix + matrix.T) / 2
