"""Stepping a model, or the equations of classic control, in one kernel for all envs and seeds."""

from __future__ import annotations

from typing import Any

import numpy as np

from deep.collectors.base import Collector, log_episodes
from deep.parts.buffers import Transitions
from deep.parts.streams import Streams, fill_uniform
from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, kernel
from mdp.continuous.classic import ClassicDynamics, Equations, step_in_place, write_observation
from mdp.envs.problem import Problem
from mdp.models.sampling import Sampler, draw_outcome, draw_start, sampler_of
from mdp.training.exploration import restart_length

# A model's alias tables; the outcomes that terminate; and the state in which each of those ends.
Tables = tuple[Sampler, Array, Array]


class CompiledCollector(Collector):
    """Holds the episodes' `states` in an array, so that a checkpoint resumes them exactly.

    Attributes:
        dynamics: A model's tables and None, or None and an env's equations. Numba compiles a
            kernel without the branches for the one that is None.
        draws: How many uniform numbers a step takes.
        available: Each state's mask. It has no columns if every action is always available.
    """

    states: Array
    dynamics: tuple[Tables | None, Equations | None]
    draws: int
    available: Array = np.ones((0, 0), bool)
    per_seed = (*Collector.per_seed, "states", "lengths", "returns")

    def __init__(self, problem: Problem, count: int, streams: Streams) -> None:
        super().__init__(problem, count)
        self.streams = streams
        self.lengths, self.returns = np.zeros(count, np.int64), np.zeros(count)

    def _start(self) -> None:
        """Begin a new episode in every env."""
        raise NotImplementedError

    def observe(self, states: Array) -> tuple[Array, Array | None]:
        """The rows and masks of these states."""
        raise NotImplementedError

    def look(self) -> None:
        """Make `rows` and `masks` those of `states`."""
        self.rows, self.masks = self.observe(self.states.copy())

    def running(self) -> Any:
        """The arguments of `step_envs`, after the actions. They view the arrays that it changes."""
        states = self.states.reshape(self.lengths.size, -1)
        episodes = self.episodes.ravel(), self.lengths.ravel(), self.returns.ravel()
        limits = self.time_limit, self.horizon
        return *self.dynamics, states, episodes, limits, self.streams.counter.ravel(), self.draws

    @property
    def starts(self) -> Array:
        return self.lengths == 0

    def step(self, actions: Array, log: Any, step: int) -> Transitions:
        shape, rows, masks = self.lengths.shape, self.rows, self.masks
        commands = actions if self.actions.discrete else self.actions.decode(actions)
        reached, rewards, flags, finished = step_envs(commands.ravel(), *self.running())
        next_rows, next_masks = self.rows, self.masks = self.observe(
            reached.reshape(self.states.shape)
        )
        if len(finished):
            log_episodes(finished.tolist(), log, step, shape[-1])
            self.look()
        if masks is None or next_masks is None:
            masks = next_masks = np.empty((*shape, 0), bool)
        rewards, flags = rewards.reshape(shape), flags.reshape(2, *shape)
        return Transitions(rows, masks, actions, rewards, next_rows, next_masks, flags[0], flags[1])

    def state(self) -> dict[str, Any]:
        names = "states", "episodes", "lengths", "returns"
        no_env: dict[str, Any] = {"generators": [], "hidden": None, "seen": []}
        return {name: getattr(self, name).tolist() for name in names} | no_env

    def restore(self, state: dict[str, Any]) -> None:
        self.episodes[:] = state["episodes"]
        self.resumed = np.shape(state["states"]) == self.states.shape and state["hidden"] is None
        if self.resumed:
            for name in "states", "lengths", "returns":
                getattr(self, name)[:] = state[name]
            self.look()
        else:
            self._start()


class ModelCollector(CompiledCollector):
    """Samples an MDP with the tabular learners' alias tables."""

    def __init__(self, problem: Problem, count: int, streams: Streams) -> None:
        super().__init__(problem, count, streams)
        model = self.model
        assert model is not None
        sampler = sampler_of(model)
        endings = np.flatnonzero(sampler.successors == model.n_states)
        self._sampler = sampler
        self.dynamics = (sampler, endings, model.outcomes.unrolled.ended_in), None
        self.draws = 1 + len(model.outcomes.stages)  # One for each stage, and one to restart.
        self.available = model.available | model.terminal[:, None]
        if self.available.all():
            self.available = np.ones((model.n_states, 0), bool)
        self._start()

    def _start(self) -> None:
        self.states = _draw_starts(self._sampler, self.streams.random(self.lengths.shape))
        self.look()

    def observe(self, states: Array) -> tuple[Array, Array | None]:
        features = self.observations.features
        rows = states if features is None else features.take(states, axis=0)
        return rows, self.available.take(states, axis=0) if self.available.size else None

    def restore(self, state: dict[str, Any]) -> None:
        model: Any = self.model
        if state["hidden"] is None and np.ndim(state["states"]) == 1:
            states = np.array(state["states"], np.int64)
            if (states < 0).any() or model.terminal[states].any():
                state = state | {"states": []}  # Kernels do not check an index.
        super().restore(state)


class EquationCollector(CompiledCollector):
    """Steps the equations of one of Gymnasium's classic-control envs, which is unchanged."""

    def __init__(
        self, problem: Problem, dynamics: ClassicDynamics, count: int, streams: Streams
    ) -> None:
        super().__init__(problem, count, streams)
        self._equations = Equations.of(dynamics)
        self.dynamics, self.draws = (None, self._equations), self._equations.start_box.shape[1]
        self._start()

    def _start(self) -> None:
        low, high = self._equations.start_box
        self.states = low + (high - low) * self.streams.random((len(self.lengths), self.draws))
        self.look()

    def observe(self, states: Array) -> tuple[Array, Array | None]:
        rows = np.empty((*states.shape[:-1], self.observations.width), np.float32)
        write_rows(
            self._equations, states.reshape(-1, self.draws), rows.reshape(-1, rows.shape[-1])
        )
        return rows, None


@kernel
def write_rows(equations: Equations, states: Array, rows: Array) -> None:
    """Write the observation of each state."""
    for env in range(len(states)):
        write_observation(equations, states[env], rows[env])


@kernel
def _draw_starts(sampler: Sampler, uniforms: Array) -> Array:
    states = np.empty(len(uniforms), np.int64)
    for env in range(len(states)):
        states[env] = draw_start(sampler, uniforms[env])
    return states


@kernel
def step_envs(
    actions: Array,
    tables: Tables | None,
    equations: Equations | None,
    states: Array,
    episodes: tuple[Array, Array, Array],
    limits: tuple[int, int],
    streams: Array,
    draws: int,
) -> tuple[Array, Array, Array, Array]:
    """Step each env of each seed, and restart those whose episodes end.

    Returns the states reached; the rewards; the flags, terminated and ended; and for each episode
    that ended, its env, its length, its return and whether it was truncated.
    """
    (numbers, lengths, returns), (time_limit, horizon), count = episodes, limits, len(states)
    reached, rewards, uniforms = np.empty_like(states), np.empty(count), np.empty((count, draws))
    flags, log, finished = np.empty((2, count), np.bool_), np.empty((count, 4)), 0
    fill_uniform(streams, uniforms.reshape(-1))
    for env in range(count):
        state, uniform = states[env], uniforms[env]
        if tables is not None:
            rewards[env], terminated = _sample_in_place(tables, state, actions[env], uniform)
        if equations is not None:
            rewards[env], terminated = step_in_place(equations, state, float(actions[env]))
        for axis in range(len(state)):
            reached[env, axis] = state[axis]
        lengths[env] += 1
        returns[env] += rewards[env]
        ended = terminated or lengths[env] >= time_limit
        if 0 < horizon <= lengths[env]:
            ended |= lengths[env] >= restart_length(horizon, numbers[env])
        flags[0, env], flags[1, env] = terminated, ended
        if not ended:
            continue
        entry, finished = log[finished], finished + 1
        entry[0], entry[1], entry[2], entry[3] = env, lengths[env], returns[env], not terminated
        numbers[env], lengths[env], returns[env] = numbers[env] + 1, 0, 0.0
        if tables is not None:
            state[0] = draw_start(tables[0], uniform[1])
        if equations is not None:
            for axis in range(len(state)):
                low, high = equations.start_box[0, axis], equations.start_box[1, axis]
                state[axis] = low + (high - low) * uniform[axis]
    return reached, rewards, flags, log[:finished]


@inner_kernel
def _sample_in_place(
    tables: Tables, state: Array, action: int, uniforms: Array
) -> tuple[float, bool]:
    """Overwrite `state`, which holds one index, with the next. Return the reward and terminated."""
    sampler, endings, ended_in = tables
    outcome = draw_outcome(sampler, state[0] * sampler.n_actions + action, uniforms[0])
    reward, state[0] = sampler.rewards[outcome], sampler.successors[outcome]
    for draw in range(2, len(uniforms)):  # The later stages, from post-decision states.
        if state[0] > sampler.n_states:
            row = sampler.n_states * (sampler.n_actions - 1) + state[0]
            outcome = draw_outcome(sampler, row, uniforms[draw])
            reward, state[0] = reward + sampler.rewards[outcome], sampler.successors[outcome]
    terminated = state[0] == sampler.n_states
    if terminated:
        state[0] = ended_in[np.searchsorted(endings, np.int64(outcome))]
    return reward, terminated
