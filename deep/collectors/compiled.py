"""Stepping a model, or the equations of classic control, in one kernel for all envs and seeds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from deep.collectors.base import Collector
from deep.parts.buffers import Transitions
from deep.parts.observations import Array
from deep.parts.streams import Streams
from mdp._utils.kernels import inner_kernel, kernel
from mdp.continuous.classic import ClassicDynamics, Equations, step_in_place, write_observation
from mdp.envs.problem import Problem
from mdp.models.sampling import Sampler, draw_outcome, draw_start, sampler_of
from mdp.training.exploration import restart_length


class Episodes(NamedTuple):
    """The episodes under way, of all the seeds in turn, and when they are truncated."""

    numbers: Array
    lengths: Array
    returns: Array
    time_limit: int
    horizon: int


class CompiledCollector(Collector):
    """Holds the episodes' `states` in an array, so that a checkpoint resumes them exactly."""

    states: Array
    per_seed = (*Collector.per_seed, "states", "lengths", "returns")

    def __init__(self, problem: Problem, count: int, streams: Streams) -> None:
        super().__init__(problem, count)
        self.streams = streams
        self.lengths, self.returns = np.zeros(count, np.int64), np.zeros(count)

    def _start(self) -> None:
        """Begin a new episode in every env."""
        self.states = self._first_states(len(self.lengths))
        self.look()

    def look(self) -> None:
        """Make `rows` and `masks` those of `states`."""
        self.rows, self.masks = self._look(self.states.copy())

    def running(self) -> Episodes:
        """Views of the episodes, for a kernel to change."""
        running = self.episodes.ravel(), self.lengths.ravel(), self.returns.ravel()
        return Episodes(*running, self.time_limit, self.horizon)

    @staticmethod
    def log_episodes(finished: Array, log: Any, step: int, count: int) -> None:
        """Log what `_record` wrote, where each seed has taken `count` steps after `step`."""
        logs = log if isinstance(log, list) else [log]
        for index, length, earned, truncated in finished.tolist():
            seed, offset = divmod(int(index), count)
            logs[seed].add(step + offset + 1, length, earned, truncated)

    def _first_states(self, count: int) -> Array:
        raise NotImplementedError

    def _advance(self, actions: Array, episodes: Episodes) -> tuple[Array, ...]:
        """Step `states`. Return the states reached, and what `_record` filled."""
        raise NotImplementedError

    def _look(self, states: Array) -> tuple[Array, Array | None]:
        """The rows and masks of these states."""
        raise NotImplementedError

    @property
    def starts(self) -> Array:
        return self.lengths == 0

    def step(self, actions: Array, log: Any, step: int) -> Transitions:
        shape, rows, masks = self.lengths.shape, self.rows, self.masks
        reached, rewards, flags, finished = self._advance(actions, self.running())
        next_rows, next_masks = self.rows, self.masks = self._look(reached)
        if len(finished):
            self.log_episodes(finished, log, step, shape[-1])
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
    """Samples an MDP with the tabular learners' alias tables.

    Attributes:
        tables: The first arguments of `step_models`.
        draws: The uniform numbers for a step: one for each stage of the model, and one to restart.
        available: Each state's mask. It has no columns if every action is always available.
    """

    def __init__(self, problem: Problem, count: int, streams: Streams) -> None:
        super().__init__(problem, count, streams)
        model = self.model
        assert model is not None
        sampler = sampler_of(model)
        endings = np.flatnonzero(sampler.successors == model.n_states)
        self.tables = sampler, endings, model.outcomes.unrolled.ended_in
        self.draws = 1 + len(model.outcomes.stages)
        self.available = model.available | model.terminal[:, None]
        if self.available.all():
            self.available = np.ones((model.n_states, 0), bool)
        self._start()

    def _first_states(self, count: int) -> Array:
        return _draw_starts(self.tables[0], self.streams.random((count,)))

    def _advance(self, actions: Array, episodes: Episodes) -> tuple[Array, ...]:
        uniforms = self.streams.random((*actions.shape, self.draws)).reshape(-1, self.draws)
        states, taken = self.states.ravel(), actions.ravel()
        reached, *outcomes = step_models(*self.tables, states, taken, uniforms, episodes)
        return reached.reshape(actions.shape), *outcomes

    def _look(self, states: Array) -> tuple[Array, Array | None]:
        features = self.observations.features
        rows = states if features is None else features.take(states, axis=0)
        return rows, self.masks_of(states) if self.available.size else None

    def masks_of(self, states: Array) -> Array:
        """The rows of `available`."""
        return self.available.take(states, axis=0)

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
        self._start()

    def _first_states(self, count: int) -> Array:
        low, high = self._equations.start_box
        return low + (high - low) * self.streams.random((count, len(low)))

    def _advance(self, actions: Array, episodes: Episodes) -> tuple[Array, ...]:
        states = self.states.reshape(-1, self.states.shape[-1])
        uniforms = self.streams.random(self.states.shape).reshape(states.shape)
        commands = self.actions.decode(actions).ravel().astype(np.float64)
        reached, *outcomes = _step_equations(self._equations, states, commands, uniforms, episodes)
        return reached.reshape(self.states.shape), *outcomes

    def _look(self, states: Array) -> tuple[Array, Array | None]:
        width = self.observations.width
        rows = _observe(self._equations, states.reshape(-1, states.shape[-1]), width)
        return rows.reshape(*states.shape[:-1], width), None


@kernel
def _draw_starts(sampler: Sampler, uniforms: Array) -> Array:
    states = np.empty(len(uniforms), np.int64)
    for env in range(len(states)):
        states[env] = draw_start(sampler, uniforms[env])
    return states


@kernel
def step_models(
    sampler: Sampler,
    endings: Array,
    ended_in: Array,
    states: Array,
    actions: Array,
    uniforms: Array,
    episodes: Episodes,
) -> tuple[Array, Array, Array, Array]:
    """`endings` lists the outcomes that terminate, and `ended_in` the state of each."""
    count, finished = len(states), 0
    reached, rewards = np.empty(count, np.int64), np.empty(count)
    flags, log = np.empty((2, count), np.bool_), np.empty((count, 4))
    for env in range(count):
        pair = states[env] * sampler.n_actions + actions[env]
        outcome = draw_outcome(sampler, pair, uniforms[env, 0])
        rewards[env], reached[env] = sampler.rewards[outcome], sampler.successors[outcome]
        for draw in range(2, uniforms.shape[1]):  # The later stages, from post-decision states.
            if reached[env] > sampler.n_states:
                row = sampler.n_states * (sampler.n_actions - 1) + reached[env]
                outcome = draw_outcome(sampler, row, uniforms[env, draw])
                rewards[env] += sampler.rewards[outcome]
                reached[env] = sampler.successors[outcome]
        terminated = reached[env] == sampler.n_states
        if terminated:
            reached[env] = ended_in[np.searchsorted(endings, np.int64(outcome))]
        states[env] = reached[env]
        if _record(episodes, env, rewards[env], terminated, flags, log[finished]):
            states[env] = draw_start(sampler, uniforms[env, 1])
            finished += 1
    return reached, rewards, flags, log[:finished]


@kernel
def _step_equations(
    equations: Equations, states: Array, actions: Array, uniforms: Array, episodes: Episodes
) -> tuple[Array, Array, Array, Array]:
    count, finished, box = len(states), 0, equations.start_box
    reached, rewards = np.empty_like(states), np.empty(count)
    flags, log = np.empty((2, count), np.bool_), np.empty((count, 4))
    for env in range(count):
        rewards[env], terminated = step_in_place(equations, states[env], actions[env])
        ended = _record(episodes, env, rewards[env], terminated, flags, log[finished])
        finished += ended
        for axis in range(states.shape[1]):
            reached[env, axis] = states[env, axis]
            if ended:
                low, high = box[0, axis], box[1, axis]
                states[env, axis] = low + (high - low) * uniforms[env, axis]
    return reached, rewards, flags, log[:finished]


@kernel
def _observe(equations: Equations, states: Array, width: int) -> Array:
    rows = np.empty((len(states), width), np.float32)
    for env in range(len(states)):
        write_observation(equations, states[env], rows[env])
    return rows


@inner_kernel
def _record(
    episodes: Episodes, env: int, reward: float, terminated: bool, flags: Array, entry: Array
) -> bool:
    """Count a step, and set its `flags`: terminated and ended. Return whether it ended.

    If so, `entry` gets the env, and the episode's length, its return and whether it was truncated.
    """
    length, earned = episodes.lengths[env] + 1, episodes.returns[env] + reward
    ended = terminated or length >= episodes.time_limit
    if 0 < episodes.horizon <= length:
        ended |= length >= restart_length(episodes.horizon, episodes.numbers[env])
    flags[0, env], flags[1, env] = terminated, ended
    entry[0], entry[1], entry[2], entry[3] = env, length, earned, not terminated
    episodes.lengths[env], episodes.returns[env] = (0, 0.0) if ended else (length, earned)
    episodes.numbers[env] += ended
    return ended
