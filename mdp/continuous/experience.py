"""Transitions with continuous states, logged or collected, from which to learn dynamics."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from mdp._utils.checks import check_count, require_memory
from mdp._utils.seeding import Seed, env_seed, spawn
from mdp.continuous.dynamics import ActionSpace, Floats, check_action_space, draw_actions
from mdp.envs.problem import Problem, ProblemLike
from mdp.envs.stepper import Stepper
from mdp.errors import ModelError
from mdp.io.tables.logs import episode_continues
from mdp.models.arguments import read_numbers, read_time_limit
from mdp.models.matching import axes_of, reindex_like
from mdp.policies.conversion import as_policy
from mdp.policies.query import choose_actions


class Experience:
    """n steps, one to a row. Keep an episode's steps in order, to measure errors over many steps.

    Args:
        observations: (n, d); for one coordinate, (n,) will do.
        actions: (n,) integers for discrete actions, or (n, m) real numbers.
        rewards: (n,), or None if the model is to be given a reward function.
        next_observations: (n, d).
        terminated: (n,) booleans: whether each step terminated its episode. Truncation is False.
        action_space: By default, the range of the actions given.
        observation_space: A model's predictions stay within it. By default it is unbounded.
        time_limit: The step at which episodes are truncated, if they are.
    """

    def __init__(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike | None,
        next_observations: ArrayLike,
        terminated: ArrayLike | None = None,
        *,
        action_space: ActionSpace | None = None,
        observation_space: spaces.Box | None = None,
        time_limit: int | None = None,
    ) -> None:
        steps, coordinates = axes_of(observations)
        align = partial(reindex_like, rows_may_shift=True)
        next_observations = align("next_observations", next_observations, steps, coordinates)
        actions, rewards = align("actions", actions, steps), align("rewards", rewards, steps)
        terminated = align("terminated", terminated, steps)
        self.states = _read_rows("observations", observations)
        n, d = self.states.shape
        self.next_states = _read_rows("next_observations", next_observations, n, d)
        self.rewards = None if rewards is None else _read_rows("rewards", rewards, n, 1)[:, 0]
        flags = np.zeros(n) if terminated is None else _read_rows("terminated", terminated, n, 1)
        if not np.isin(flags, (0, 1)).all():
            raise ModelError("terminated must hold only True and False, or 1 and 0")
        self.terminated = flags.ravel() == 1
        self.actions, self.action_space = _read_actions(actions, action_space, n)
        space = observation_space or spaces.Box(-np.inf, np.inf, (d,), np.float64)
        if not isinstance(space, spaces.Box) or space.low.size != d:
            raise ModelError(f"observation_space must be a Box of {d} numbers, not {space}")
        self.observation_space, self.time_limit = space, read_time_limit(time_limit)

    @classmethod
    def collect(
        cls, problem: ProblemLike, steps: int, *, policy: Any = None, seed: Seed = None
    ) -> Experience:
        """Take `steps` steps in an env with Box observations, by `policy` or else at random."""
        steps, (env_rng, rng) = check_count("steps", steps), spawn(seed, 2)
        problem = Problem.of(problem)
        policy = None if policy is None else as_policy(policy, problem)
        env = problem.env()
        space, action_space = env.observation_space, check_action_space(env.action_space, "the env")
        if not isinstance(space, spaces.Box):
            raise ModelError(f"learning dynamics needs Box observations, not {space}")
        require_memory(steps * (600 + 40 * space.low.size), f"Collecting {steps:,} steps")
        stepper = Stepper.for_training(env)
        rows: list[tuple[Any, ...]] = []
        for action in draw_actions(action_space, steps, rng):
            if not stepper.running:
                stepper.reset(None if rows else env_seed(env_rng))
            before = np.array(stepper.observation)  # The env may overwrite it.
            if policy is not None:
                (action,) = choose_actions(policy, [stepper], rng)
            after, reward, terminated, _ = stepper.step(action)
            # Truncation is left out: it shows where a step does not lead to the next row.
            rows.append((before, action, reward, np.array(after), terminated))
        columns: Any = zip(*rows, strict=True)
        limit = stepper.limit
        return cls(*columns, action_space=action_space, observation_space=space, time_limit=limit)

    @property
    def continues(self) -> NDArray[np.bool_]:
        """Whether each step is followed, in the next row, by the next step of its episode."""
        return episode_continues(self.states, self.next_states) & ~self.terminated

    def take(self, rows: NDArray[Any]) -> Experience:
        """The steps in these rows."""
        return Experience(
            self.states[rows],
            self.actions[rows],
            None if self.rewards is None else self.rewards[rows],
            self.next_states[rows],
            self.terminated[rows],
            action_space=self.action_space,
            observation_space=self.observation_space,
            time_limit=self.time_limit,
        )

    def __len__(self) -> int:
        return len(self.states)

    def __repr__(self) -> str:
        return f"Experience({len(self):,} steps in {np.count_nonzero(~self.continues):,} episodes)"


def _read_rows(name: str, given: ArrayLike, n: int | None = None, d: int | None = None) -> Floats:
    array = read_numbers(name, given)
    if array.ndim == 0 or array.size == 0:
        raise ModelError(f"{name} must have a row for each step, not shape {array.shape}")
    rows = array.reshape(len(array), -1).copy()
    expected = (n or len(rows), d or rows.shape[1])
    if rows.shape != expected:
        raise ModelError(
            f"{name} must have {expected[0]:,} rows of {expected[1]}, one for each observation, "
            f"not shape {array.shape}"
        )
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        raise ModelError(f"row {finite.argmin()} of {name} is not finite: {rows[finite.argmin()]}")
    return rows


def _read_actions(
    given: ArrayLike, space: ActionSpace | None, n: int
) -> tuple[NDArray[Any], ActionSpace]:
    rows = _read_rows("actions", given, n)
    low, high = rows.min(axis=0), rows.max(axis=0)
    if space is None and np.asarray(given).dtype.kind in "iub" and np.ndim(given) == 1:
        space = spaces.Discrete(int(high[0] - low[0]) + 1, start=int(low[0]))
    space = check_action_space(space or spaces.Box(low, high, dtype=np.float64), "this experience")
    if isinstance(space, spaces.Box):
        return _read_rows("actions", given, n, space.low.size).reshape(n, *space.shape), space
    choices = _read_rows("actions", given, n, 1)[:, 0]
    valid = (choices % 1 == 0) & (choices >= space.start) & (choices < space.start + space.n)
    if not valid.all():
        raise ModelError(
            f"row {valid.argmin()} of actions, {choices[~valid][0]}, is not in {space}"
        )
    return choices.astype(np.int64), space
