"""The iterative linear-quadratic regulator."""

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
)
from mdp.continuous.shooting import Shooting
from mdp.envs.problem import ProblemLike
from mdp.errors import ModelError
from mdp.io.frames import Spelling
from mdp.io.results import Tabulated
from mdp.policies.policy import Context, Policy
from planners.control.expansion import backward_pass, difference, expand
from planners.control.lqr import step_within

if TYPE_CHECKING:
    import pandas as pd

_STEP_SIZES = np.array([1.0, 0.5, 0.2, 0.05])
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING = 1e-10, 1e-2, 1e6
_TOLERANCE = 1e-3  # a plan is done when an iteration changes its return by less than this share
_PROBES = 2**17  # states given to the dynamics at once


@explains_keywords
def ilqr(
    problem: ProblemLike,
    *,
    horizon: int = 40,
    iterations: int = 20,
    discount: float = 1.0,
    seed: Seed = 0,
) -> IterativeRegulator:
    """A policy that optimises `horizon` actions from every state, and takes the first.

    Each iteration makes the dynamics linear and the reward quadratic around the current plan,
    solves that problem within the action bounds, and moves toward its answer as far as the true
    return improves; where nothing improves, it damps the next step. The first plan comes from the
    cross-entropy method if actions are bounded, and is all zeros if not. The result is a local
    optimum, and on a linear-quadratic world it is LQR's. `.plan(observation)` gives a whole plan.

    Args:
        problem: A `Dynamics`, or a classic-control env or id, with continuous actions.
        iterations: The most that a plan gets. It stops sooner once its return has settled.
    """
    return IterativeRegulator(dynamics_of(problem), horizon, iterations, discount, seed)


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory(Policy, Tabulated):
    """A plan, and the policy that follows it: u = actions[t] + gains[t] @ (x - states[t]).

    Attributes:
        states: (H + 1, d), as the dynamics predict them. They stand still once the episode ends.
        actions: (H, m).
        gains: (H, m, d).
        value: The plan's return.
        converged: Whether the return had settled before the iterations ran out.
    """

    states: Floats
    actions: Floats
    gains: Floats
    value: float
    converged: bool
    dynamics: Dynamics

    uses_step = True

    def act(self, observations: Any, context: Context) -> Floats:
        step, space = step_within(len(self.actions), context), _box(self.dynamics)
        states = checked_states(self.dynamics, observations)
        errors = difference(self.dynamics, states, self.states[step])
        actions = self.actions[step] + errors @ self.gains[step].T
        return actions.clip(space.low, space.high).astype(space.dtype)

    def _frame(self, spell: Spelling | None) -> pd.DataFrame:
        """Each step's state and action. The last state has no action."""
        import pandas as pd

        names = coordinate_names(self.dynamics, self.states.shape[1])
        states = pd.DataFrame(self.states, columns=names)
        actions = pd.DataFrame(self.actions).add_prefix("action_")
        return pd.concat([states, actions], axis=1).rename_axis("step").reset_index()

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"Trajectory({len(self.actions)} steps, return {self.value:.6g}, {state})"


class _Plans(NamedTuple):
    """One trajectory a row. `running` is 1 at the steps before the episode ends."""

    states: Floats
    actions: Floats
    running: Floats
    values: Floats

    def take(self, rows: Any) -> _Plans:
        return _Plans(*(part[rows] for part in self))


class IterativeRegulator(Policy):
    """The policy that `ilqr` returns."""

    def __init__(
        self, dynamics: Dynamics, horizon: int, iterations: int, discount: float, seed: Seed
    ) -> None:
        self.dynamics, self.space = dynamics, _box(dynamics)
        self.horizon = check_count("horizon", horizon)
        self.iterations = check_count("iterations", iterations)
        self.discount = check_fraction("discount", discount)
        self._guess = None
        if is_bounded(self.space):
            self._guess = Shooting(
                dynamics,
                horizon=self.horizon,
                samples=64,
                iterations=3,
                hold=1 + self.horizon // 8,
                # The far end of a plan without feedback is mostly luck, so it counts for less.
                discount=self.discount * (1 - 1 / self.horizon),
                seed=seed,
            )

    def act(self, observations: Any, context: Context) -> Floats:
        states = checked_states(self.dynamics, observations)
        block = max(1, _PROBES // self._probes(states))
        blocks = (states[first : first + block] for first in range(0, len(states), block))
        actions = [self._optimize(part, context.rng)[0].actions[:, 0] for part in blocks]
        return np.concatenate(actions).astype(self.space.dtype)

    def plan(self, observation: ArrayLike) -> Trajectory:
        """The best plan found from one observation. Following it costs far less than replanning."""
        state = checked_states(self.dynamics, np.asarray(observation)[None])
        plans, gains, converged = self._optimize(state, np.random.default_rng(0))
        value, settled = float(plans.values[0]), bool(converged[0])
        return Trajectory(
            plans.states[0], plans.actions[0], gains[0], value, settled, self.dynamics
        )

    def _optimize(self, starts: Floats, rng: np.random.Generator) -> tuple[_Plans, Floats, Any]:
        """The plans from n states, their feedback gains, and whether each has converged."""
        plans = self._first_plans(starts, rng)
        gains = np.zeros((*plans.actions.shape, starts.shape[1]))
        damping, converged = np.full(len(starts), _LEAST_DAMPING), np.zeros(len(starts), bool)
        for _ in range(self.iterations):
            rows = np.flatnonzero(~converged)
            current = plans.take(rows)
            trial, gains[rows] = self._improve(current, damping[rows], rng)
            better = trial.values > current.values
            for part, new in zip(plans, trial, strict=True):
                part[rows[better]] = new[better]
            raised = np.maximum(10 * damping[rows], _FIRST_DAMPING)
            damping[rows] = np.where(better, np.maximum(damping[rows] / 10, _LEAST_DAMPING), raised)
            settled = abs(trial.values - current.values) <= _TOLERANCE * abs(current.values) + 1e-12
            converged[rows] = settled | (damping[rows] > _MOST_DAMPING)
            if converged.all():
                break
        return plans, np.nan_to_num(gains, posinf=0, neginf=0), converged

    def _improve(
        self, plans: _Plans, damping: Floats, rng: np.random.Generator
    ) -> tuple[_Plans, Floats]:
        """One backward pass, and the best of the forward passes with each step size."""
        expansion = expand(self.dynamics, self.space, plans.states[:, :-1], plans.actions, rng)
        for part in expansion:
            part[plans.running == 0] = 0.0
        room = self.space.low - plans.actions, self.space.high - plans.actions
        tries = np.arange(len(damping)).repeat(len(_STEP_SIZES))
        step_sizes = np.tile(_STEP_SIZES, len(damping))[:, None, None]
        with np.errstate(all="ignore"):  # A step that overflows loses the line search.
            shifts, gains = backward_pass(expansion, *room, damping, self.discount)
            actions = plans.actions[tries] + step_sizes * shifts[tries]
            trials = self._roll_out(plans.states[tries], actions, gains[tries], rng)
        best = trials.values.reshape(len(damping), -1).argmax(axis=1)
        return trials.take(np.arange(len(damping)) * len(_STEP_SIZES) + best), gains

    def _first_plans(self, starts: Floats, rng: np.random.Generator) -> _Plans:
        name, (n, d) = type(self.dynamics).__name__, starts.shape
        size = 64 * self._probes(starts) * (d + self.space.low.size)
        require_memory(size, f"iLQR over {self.horizon:,} steps", "Shorten the horizon.")
        actions = np.zeros((n, self.horizon, self.space.low.size))
        if is_random(self.dynamics.mean_step, starts, actions[:, 0]):
            raise ModelError(
                f"{name} is random, and ilqr takes derivatives: give it a mean_step without the "
                "noise, or use mpc"
            )
        if self._guess is not None:
            actions = self._guess.search(starts, rng)
        states = starts[:, None].repeat(self.horizon + 1, axis=1)
        with np.errstate(all="ignore"):
            plans = self._roll_out(states, actions, np.zeros((*actions.shape, d)), rng)
        if (lost := np.isinf(plans.values)).any():
            raise ModelError(
                f"{name} diverges from state {starts[lost.argmax()]} within {self.horizon} steps. "
                "Mend the model, or shorten the horizon"
            )
        return plans

    def _roll_out(
        self, targets: Floats, planned: Floats, gains: Floats, rng: np.random.Generator
    ) -> _Plans:
        """Take the planned actions, with feedback toward `targets`. Divergence is worth -inf."""
        states, actions = targets.copy(), np.empty_like(planned)
        running, rewards = np.ones(planned.shape[:2]), np.empty(planned.shape[:2])
        ended = np.zeros(len(planned), dtype=bool)
        for step in range(self.horizon):
            now = states[:, step]
            errors = difference(self.dynamics, now, targets[:, step])
            wanted = planned[:, step] + np.vecdot(gains[:, step], errors[:, None])
            actions[:, step] = np.minimum(np.maximum(wanted, self.space.low), self.space.high)
            moved, rewards[:, step], ends = shaped_step(
                self.dynamics.mean_step, now, actions[:, step], rng
            )
            states[:, step + 1], running[:, step] = np.where(ended[:, None], now, moved), ~ended
            ended |= ends
        values = np.where(running, rewards, 0.0) @ self.discount ** np.arange(self.horizon)
        finite = np.isfinite(values + states.sum(axis=(1, 2)) + actions.sum(axis=(1, 2)))
        return _Plans(states, actions, running, np.where(finite, values, -np.inf))

    def _probes(self, states: Floats) -> int:
        """About how many steps the derivatives of one plan take."""
        return self.horizon * (states.shape[1] + self.space.low.size + 1) ** 2

    def __repr__(self) -> str:
        return f"iLQR({type(self.dynamics).__name__}, horizon {self.horizon})"


def _box(dynamics: Dynamics) -> spaces.Box:
    space = dynamics.action_space
    if not isinstance(space, spaces.Box) or len(space.shape) != 1:
        raise ModelError(f"ilqr needs a vector of continuous actions, not {space}: use mpc")
    return space
