"""The iterative linear-quadratic regulator (iLQR; Li and Todorov 2004), with action bounds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from mdp._utils.checks import check_count, check_fraction, require_memory
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed
from mdp.continuous.conversion import dynamics_of
from mdp.continuous.dynamics import (
    Dynamics,
    Floats,
    checked_states,
    coordinate_names,
    is_bounded,
    is_random,
    shaped_step,
    wrap,
)
from mdp.continuous.shooting import Shooting
from mdp.envs.problem import ProblemLike
from mdp.errors import ModelError
from mdp.io.frames import LabelFormatter
from mdp.io.results import Tabulated
from mdp.policies.policy import Context, Policy
from planners.control.lqr import step_within

if TYPE_CHECKING:
    import pandas as pd


_STEP_SIZES = np.array([1.0, 0.5, 0.2, 0.05])  # The line search tries these in one batch.
_MIN_DAMPING, _FIRST_DAMPING, _MAX_DAMPING = 1e-10, 1e-2, 1e6  # Levenberg-Marquardt damping.
_TOLERANCE = 1e-3  # Converged once an iteration changes the return by less than this fraction.
_BATCH_SIZE = 2**17  # States passed to the dynamics at once.
_DIFFERENCE_STEP = 5e-3  # Large enough for second differences of a single-precision network.


@explains_keywords
def ilqr(
    problem: ProblemLike,
    *,
    horizon: int = 40,
    iterations: int = 20,
    discount: float = 1.0,
    seed: Seed = 0,
) -> IterativeRegulator:
    """A policy that optimises `horizon` actions from each state, and takes the first.

    Each iteration linearises the dynamics and approximates the reward by a quadratic around the
    current plan. It solves that problem within the action bounds, and runs a line search on the
    true return. If nothing improves, it increases the damping. The initial plan comes from the
    cross-entropy method if actions are bounded, and is otherwise zero. The result is a local
    optimum, which on a linear-quadratic problem is LQR's. `.plan(observation)` gives a whole plan.

    Args:
        problem: A `Dynamics`, or a classic-control env or id, with continuous actions.
        iterations: The maximum for one plan. It stops sooner once its return has converged.
    """
    return IterativeRegulator(dynamics_of(problem), horizon, iterations, discount, seed)


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory(Policy, Tabulated):
    """A plan, and the policy that tracks it: u = actions[t] + gains[t] @ (x - states[t]).

    Attributes:
        states: (H + 1, d), as the dynamics predict them. They are constant after termination.
        actions: (H, m).
        gains: (H, m, d) The feedback gains.
        value: The plan's return.
        converged: Whether the return converged within the limit on iterations.
    """

    states: Floats
    actions: Floats
    gains: Floats
    value: float
    converged: bool
    dynamics: Dynamics

    uses_step = True

    def act(self, observations: Any, context: Context) -> Floats:
        step, space = step_within(len(self.actions), context), _box_action_space(self.dynamics)
        states = checked_states(self.dynamics, observations)
        errors = _state_difference(self.dynamics, states, self.states[step])
        actions = self.actions[step] + errors @ self.gains[step].T
        return actions.clip(space.low, space.high).astype(space.dtype)

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        """Each step's state and action. The last state has no action."""
        import pandas as pd

        names = coordinate_names(self.dynamics, self.states.shape[1])
        states = pd.DataFrame(self.states, columns=names)
        actions = pd.DataFrame(self.actions).add_prefix("action_")
        return pd.concat([states, actions], axis=1).rename_axis("step").reset_index()

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"Trajectory({len(self.actions)} steps, return {self.value:.6g}, {state})"


class _TrajectoryBatch(NamedTuple):
    """One trajectory a row. `running` is 1 at the steps before the episode ends."""

    states: Floats
    actions: Floats
    running: Floats
    values: Floats

    def take(self, rows: Any) -> _TrajectoryBatch:
        return _TrajectoryBatch(*(part[rows] for part in self))


class IterativeRegulator(Policy):
    """The policy that `ilqr` returns."""

    def __init__(
        self, dynamics: Dynamics, horizon: int, iterations: int, discount: float, seed: Seed
    ) -> None:
        self.dynamics, self.space = dynamics, _box_action_space(dynamics)
        self.horizon = check_count("horizon", horizon)
        self.iterations = check_count("iterations", iterations)
        self.discount = check_fraction("discount", discount)
        self._initializer = None
        if is_bounded(self.space):
            self._initializer = Shooting(
                dynamics,
                horizon=self.horizon,
                samples=64,
                iterations=3,
                hold=1 + self.horizon // 8,
                # Late rewards of an open-loop sample are mostly noise, so discount them more.
                discount=self.discount * (1 - 1 / self.horizon),
                seed=seed,
            )

    def act(self, observations: Any, context: Context) -> Floats:
        states = checked_states(self.dynamics, observations)
        block = max(1, _BATCH_SIZE // self._evaluations_per_plan(states))
        blocks = (states[first : first + block] for first in range(0, len(states), block))
        actions = [self._optimize(part, context.rng)[0].actions[:, 0] for part in blocks]
        return np.concatenate(actions).astype(self.space.dtype)

    def plan(self, observation: ArrayLike) -> Trajectory:
        """The best plan found from one observation. Following it costs far less than replanning."""
        state = checked_states(self.dynamics, np.asarray(observation)[None])
        plans, gains, converged = self._optimize(state, np.random.default_rng(0))
        value, has_converged = float(plans.values[0]), bool(converged[0])
        return Trajectory(
            plans.states[0], plans.actions[0], gains[0], value, has_converged, self.dynamics
        )

    def _optimize(
        self, starts: Floats, rng: np.random.Generator
    ) -> tuple[_TrajectoryBatch, Floats, Any]:
        """The plans from n states, their feedback gains, and whether each has converged."""
        plans = self._initial_plans(starts, rng)
        gains = np.zeros((*plans.actions.shape, starts.shape[1]))
        damping, converged = np.full(len(starts), _MIN_DAMPING), np.zeros(len(starts), bool)
        for _ in range(self.iterations):
            rows = np.flatnonzero(~converged)
            current = plans.take(rows)
            trial, gains[rows] = self._improve(current, damping[rows], rng)
            better = trial.values > current.values
            for part, new in zip(plans, trial, strict=True):
                part[rows[better]] = new[better]
            raised = np.maximum(10 * damping[rows], _FIRST_DAMPING)
            damping[rows] = np.where(better, np.maximum(damping[rows] / 10, _MIN_DAMPING), raised)
            has_converged = (
                abs(trial.values - current.values) <= _TOLERANCE * abs(current.values) + 1e-12
            )
            converged[rows] = has_converged | (damping[rows] > _MAX_DAMPING)
            if converged.all():
                break
        return plans, np.nan_to_num(gains, posinf=0, neginf=0), converged

    def _improve(
        self, plans: _TrajectoryBatch, damping: Floats, rng: np.random.Generator
    ) -> tuple[_TrajectoryBatch, Floats]:
        """One backward pass, and the best of the forward passes with each step size."""
        expansion = _expand(self.dynamics, self.space, plans.states[:, :-1], plans.actions, rng)
        for part in expansion:
            part[plans.running == 0] = 0.0
        ranges = self.space.low - plans.actions, self.space.high - plans.actions
        repeated_rows = np.arange(len(damping)).repeat(len(_STEP_SIZES))
        step_sizes = np.tile(_STEP_SIZES, len(damping))[:, None, None]
        with np.errstate(all="ignore"):  # The line search rejects a step that overflows.
            feedforwards, gains = _backward_pass(expansion, *ranges, damping, self.discount)
            actions = plans.actions[repeated_rows] + step_sizes * feedforwards[repeated_rows]
            trials = self._roll_out(plans.states[repeated_rows], actions, gains[repeated_rows], rng)
        best = trials.values.reshape(len(damping), -1).argmax(axis=1)
        return trials.take(np.arange(len(damping)) * len(_STEP_SIZES) + best), gains

    def _initial_plans(self, starts: Floats, rng: np.random.Generator) -> _TrajectoryBatch:
        name, (n, d) = type(self.dynamics).__name__, starts.shape
        size = 64 * self._evaluations_per_plan(starts) * (d + self.space.low.size)
        require_memory(size, f"iLQR over {self.horizon:,} steps", "Shorten the horizon.")
        actions = np.zeros((n, self.horizon, self.space.low.size))
        if is_random(self.dynamics.mean_step, starts, actions[:, 0]):
            raise ModelError(
                f"{name} is stochastic, and ilqr takes derivatives: give it a mean_step without "
                "the noise, or use mpc"
            )
        if self._initializer is not None:
            actions = self._initializer.search(starts, rng)
        states = starts[:, None].repeat(self.horizon + 1, axis=1)
        with np.errstate(all="ignore"):
            plans = self._roll_out(states, actions, np.zeros((*actions.shape, d)), rng)
        if (diverged := np.isinf(plans.values)).any():
            raise ModelError(
                f"{name} diverges from state {starts[diverged.argmax()]} within {self.horizon} "
                "steps. Fix the model, or shorten the horizon"
            )
        return plans

    def _roll_out(
        self, targets: Floats, planned: Floats, gains: Floats, rng: np.random.Generator
    ) -> _TrajectoryBatch:
        """The forward pass: take the planned actions, with feedback towards `targets`.

        A trajectory that diverges gets a value of -inf.
        """
        states, actions = targets.copy(), np.empty_like(planned)
        running, rewards = np.ones(planned.shape[:2]), np.empty(planned.shape[:2])
        terminated = np.zeros(len(planned), dtype=bool)
        for step in range(self.horizon):
            current = states[:, step]
            errors = _state_difference(self.dynamics, current, targets[:, step])
            unclipped = planned[:, step] + np.vecdot(gains[:, step], errors[:, None])
            actions[:, step] = np.minimum(np.maximum(unclipped, self.space.low), self.space.high)
            next_states, rewards[:, step], terminates = shaped_step(
                self.dynamics.mean_step, current, actions[:, step], rng
            )
            states[:, step + 1] = np.where(terminated[:, None], current, next_states)
            running[:, step] = ~terminated
            terminated |= terminates
        values = np.where(running, rewards, 0.0) @ self.discount ** np.arange(self.horizon)
        finite = np.isfinite(values + states.sum(axis=(1, 2)) + actions.sum(axis=(1, 2)))
        return _TrajectoryBatch(states, actions, running, np.where(finite, values, -np.inf))

    def _evaluations_per_plan(self, states: Floats) -> int:
        """Roughly how many steps of the dynamics the derivatives of one plan need."""
        return self.horizon * (states.shape[1] + self.space.low.size + 1) ** 2

    def __repr__(self) -> str:
        return f"iLQR({type(self.dynamics).__name__}, horizon {self.horizon})"


def _box_action_space(dynamics: Dynamics) -> spaces.Box:
    space = dynamics.action_space
    if not isinstance(space, spaces.Box) or len(space.shape) != 1:
        raise ModelError(f"ilqr needs a vector of continuous actions, not {space}: use mpc")
    return space


class _Expansion(NamedTuple):
    """Derivatives with respect to z = (state, action), for n trajectories of H steps."""

    jacobians: Floats  # of the next state: (n, H, d, z)
    gradients: Floats  # of the cost, which is minus the reward: (n, H, z)
    hessians: Floats  # of the cost, with negative eigenvalues set to 0: (n, H, z, z)


def _state_difference(dynamics: Dynamics, states: Floats, origins: Floats) -> Floats:
    """`states - origins`, with angles wrapped to [-pi, pi]."""
    change = states - origins
    if dynamics.angles:
        change[..., dynamics.angles] = wrap(change[..., dynamics.angles])
    return change


def _expand(
    dynamics: Dynamics, space: spaces.Box, states: Floats, actions: Floats, rng: np.random.Generator
) -> _Expansion:
    """Take central differences at every step of every trajectory, in one call of the dynamics."""
    d, points = states.shape[-1], np.concatenate([states, actions], axis=-1)
    z = points.shape[-1]
    # Far from the origin, a fixed step would be lost to rounding error.
    sizes = (
        _DIFFERENCE_STEP * np.maximum(1, abs(points).max(axis=-1, keepdims=True) / 100) * np.ones(z)
    )
    ranges = (space.high.astype(np.float64) - space.low) / 4
    sizes[..., d:] = np.minimum(sizes[..., d:], np.where(ranges > 0, ranges, np.inf))
    # Dynamics clip their actions, so a difference must not straddle a bound.
    centers = points.copy()
    centers[..., d:] = actions.clip(space.low + sizes[..., d:], space.high - sizes[..., d:])

    # Perturb along each axis for first derivatives, and each pair of axes for mixed ones.
    unit, (i, j) = np.eye(z), np.triu_indices(z, 1)
    directions = np.vstack([unit, unit[i] + unit[j]])
    offsets = np.vstack([directions, -directions, np.zeros(z)])
    perturbed = centers[..., None, :] + sizes[..., None, :] * offsets
    flat = perturbed.reshape(-1, z)
    next_states, rewards, _ = shaped_step(dynamics.mean_step, flat[:, :d], flat[:, d:], rng)
    if not (finite := np.isfinite(next_states).all(axis=1) & np.isfinite(rewards)).all():
        raise ModelError(
            f"{type(dynamics).__name__} is not finite near state {flat[finite.argmin(), :d]}, so "
            "it has no derivatives there: use mpc"
        )
    next_states = next_states.reshape(*perturbed.shape[:-1], d)
    costs = -rewards.reshape(perturbed.shape[:-1])

    k = len(directions)
    first_differences = (
        _state_difference(dynamics, next_states[..., :z, :], next_states[..., k : k + z, :]) / 2
    )
    gradients = (costs[..., :z] - costs[..., k : k + z]) / (2 * sizes)
    second_differences = costs[..., :k] + costs[..., k:-1] - 2 * costs[..., -1:]
    hessians = second_differences[..., :z, None] * unit
    hessians[..., i, j] = hessians[..., j, i] = (
        second_differences[..., z:] - second_differences[..., i] - second_differences[..., j]
    ) / 2
    eigenvalues, eigenvectors = np.linalg.eigh(hessians / (sizes[..., None] * sizes[..., None, :]))
    hessians = (eigenvectors * eigenvalues.clip(0)[..., None, :]) @ eigenvectors.mT
    gradients += _matvec(hessians, points - centers)
    return _Expansion((first_differences / sizes[..., None]).mT, gradients, hessians)


def _backward_pass(
    expansion: _Expansion, lower: Floats, upper: Floats, damping: Floats, discount: float
) -> tuple[Floats, Floats]:
    """The Riccati recursion for the action change `feedforward + gain @ (state change)`.

    The feedforward term stays between `lower` and `upper`, and an action at its bound gets no
    feedback (Tassa, Mansard and Todorov 2014). `damping` is added to the action's Hessian.
    """
    n, horizon, d, z = expansion.jacobians.shape
    feedforwards, gains = np.empty((n, horizon, z - d)), np.empty((n, horizon, z - d, d))
    value_gradient, value_hessian = np.zeros((n, d)), np.zeros((n, d, d))  # of the cost to go
    ridge = damping[:, None, None] * np.eye(z - d)
    response = np.tile(np.eye(z, d), (n, 1, 1))  # dz/dx under the feedback
    for step in reversed(range(horizon)):
        jacobian = expansion.jacobians[:, step]
        q_gradient = expansion.gradients[:, step] + discount * _matvec(jacobian.mT, value_gradient)
        q_hessian = expansion.hessians[:, step] + discount * jacobian.mT @ value_hessian @ jacobian
        feedforward, gain = _minimize_in_box(
            q_hessian[:, d:, d:] + ridge,
            q_gradient[:, d:],
            q_hessian[:, d:, :d],
            lower[:, step],
            upper[:, step],
        )
        feedforwards[:, step], gains[:, step], response[:, d:] = feedforward, gain, gain
        value_gradient = _matvec(
            response.mT, q_gradient + _matvec(q_hessian[:, :, d:], feedforward)
        )
        value_hessian = response.mT @ q_hessian @ response
    return feedforwards, gains


def _minimize_in_box(
    hessian: Floats, gradient: Floats, coupling: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    """Minimise u'H u / 2 + g'u in a box by projected Newton steps; also give du/dx."""
    if gradient.shape[1] == 1:
        best = -gradient / hessian[:, 0]
        feedforward = np.minimum(np.maximum(best, lower), upper)
        return feedforward, -coupling / hessian * (feedforward == best)[..., None]
    feedforward, identity = np.zeros_like(gradient), np.eye(gradient.shape[1])
    for _ in range(2 * len(identity)):
        current_gradient = gradient + _matvec(hessian, feedforward)
        at_lower = (feedforward <= lower) & (current_gradient > 0)
        at_upper = (feedforward >= upper) & (current_gradient < 0)
        free = ~(at_lower | at_upper)[..., None]
        targets = np.concatenate([current_gradient[..., None], coupling], axis=-1) * free
        newton_steps = -np.linalg.solve(np.where(free & free.mT, hessian, identity), targets)
        previous, feedforward = feedforward, (feedforward + newton_steps[..., 0]).clip(lower, upper)
        if np.allclose(feedforward, previous):
            break
    return feedforward, newton_steps[..., 1:]


def _matvec(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]
