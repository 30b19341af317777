"""What the tabular learners share: settings, a table, and the greedy policy. Each has its loop."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete

from mdp.checks import check_number, require_memory
from mdp.outcomes import Array
from mdp.policy import Context, Policy
from mdp.sampling import sampler_of
from mdp.settings import setting, settings
from mdp.tabular import TabularPolicy
from mdp.training.schedules import Schedule, ScheduleLike, as_schedule
from planners.states import state_indices
from planners.td.parts import stored
from planners.td.parts.acting import Actor, Position
from planners.td.parts.agent import TableAgent
from planners.td.parts.envs import GreedyOnEnv, NumberedEnv
from planners.td.parts.table import BY_VISITS, QTable

FADING_EPSILON = Schedule.piecewise({0.0: 1.0, 0.5: 0.1, 1.0: 0.0})
"""An on-policy method values the policy that explores, so its exploration must end at 0."""

_BYTES_PER_PAIR = 80


def _schedule(name: str, value: ScheduleLike, high: float = 1) -> Schedule:
    return as_schedule(value, name, high=high)


@settings
class TabularLearner(TableAgent):
    """A table of Q values, learned on an MDP or on an env with discrete observations.

    Args:
        step_size: A number or a Schedule. By default a pair's n-th update takes n^(-5/8).
        epsilon: The chance of a uniformly random action, as a number or a Schedule.
        temperature: Explore by softmax instead, with this number or Schedule.
        initial: The first Q value of every pair. One above the true values is optimistic.
    """

    step_size: ScheduleLike | None = setting(None, _schedule)
    epsilon: ScheduleLike | None = setting(None, _schedule)
    temperature: ScheduleLike | None = setting(None, partial(_schedule, high=np.inf))
    initial: float = setting(0.0, check_number, fixed=True)

    _default_epsilon = Schedule.linear(1.0, 0.1, over=0.5)
    _stored: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilon is not None and self.temperature is not None:
            raise ValueError("give epsilon or temperature, not both")
        model = self._resolved.model
        if model and model.observations and model.observations.alike(~model.terminal).any():
            model = None  # It must not tell apart the states that look alike, so it plays the env.
        self._model = model
        self._source = source = NumberedEnv(self._resolved) if model is None else sampler_of(model)
        size = f"A table of {source.n_states:,} states and {source.n_actions:,} actions"
        require_memory(_BYTES_PER_PAIR * source.n_states * source.n_actions, size)
        self._table = QTable.filled(source.n_states, source.n_actions, self.initial)
        if isinstance(source, NumberedEnv):
            source.available = self._table.available
            self.action_start = source.actions.action(0) if self.has_probabilities else 0
        elif model is not None:
            self._table.available[:-1] = model.available
        self._frozen: tuple[Array, Policy] | None = None
        if self.epsilon is None and self.temperature is None:
            self.epsilon = self._default_epsilon

    @property
    def has_probabilities(self) -> bool:
        return self._model is not None or isinstance(self._resolved.action_space, Discrete)

    def q_values(self, observations: Any = None) -> Array:
        """The Q values of a batch of observations, or the whole table; -inf where unavailable."""
        q_values, _ = self._freeze()
        if observations is None:
            return q_values.copy()
        if isinstance(self._source, NumberedEnv):
            return q_values[self._source.states(observations)]
        return q_values[state_indices(self._source.n_states, observations)]

    def values(self, observations: Any = None) -> Array:
        """The best Q value of each observation, or of every state; 0 where there is no action."""
        best = self.q_values(observations).max(axis=-1)
        return np.where(best == -np.inf, 0.0, best)

    def act(self, observations: Any, context: Context) -> Array:
        return self.snapshot().act(observations, context)

    def snapshot(self) -> Policy:
        """The greedy policy, ties going to the lowest action. On an MDP it is a TabularPolicy."""
        return self._freeze()[1]

    def _freeze(self) -> tuple[Array, Policy]:
        if self._frozen is None:
            estimates = self._estimates()
            q_values = np.where(self._table.available[:-1], estimates, -np.inf)
            if isinstance(self._source, NumberedEnv):
                policy = GreedyOnEnv(estimates, q_values, self._source, self._learned_on)
                self._frozen = q_values, policy
            else:
                self._frozen = q_values, TabularPolicy.greedy(q_values, model=self._model)
        return self._frozen

    def _estimates(self) -> Array:
        """A copy of the Q values as they stand, without the row for endings."""
        return self._table.q[:-1].copy()

    def _revise(self, name: str) -> None:
        self._frozen = None
        if name in ("epsilon", "temperature"):  # One way to explore puts the other aside.
            if getattr(self, name) is not None:
                vars(self)["epsilon" if name == "temperature" else "temperature"] = None
            elif self.epsilon is None and self.temperature is None:
                self.epsilon = self._default_epsilon

    def _blocks(self, steps: int) -> Iterator[Actor]:
        """An actor for each block of the steps, with the schedules read for it."""
        self._frozen, source = None, self._source
        if isinstance(source, NumberedEnv) and source.lost:
            self._abandon_episode()
        exploring: Any = self.temperature or self.epsilon
        step_size: Any = self.step_size
        for actor in self._actors(source, steps):
            clock = np.arange(self.steps - 1, self.steps + actor.steps, dtype=float)
            clock[0] = max(clock[0], 0)
            sizes = step_size.at(clock, self.total) if step_size else np.full(len(clock), BY_VISITS)
            yield actor._replace(
                step_sizes=sizes[1:],
                explorations=exploring.at(clock, self.total),
                softmax=self.temperature is not None,
            )
        self.diagnostics["exploration"] = exploring(self.steps, self.total)

    def _at_work(self) -> AbstractContextManager[Any]:
        return self._source.in_use() if isinstance(self._source, NumberedEnv) else nullcontext()

    def _abandon_episode(self) -> None:
        """Settle, or drop, what is held of an unfinished episode."""
        self._position = Position.between_episodes()

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in ("table", "position", *self._stored)}

    def _state(self) -> dict[str, Any]:
        return stored.pack(self._parts()) | {"on_model": self._model is not None}

    def _renumbered(self, state: dict[str, Any], states: Array, actions: Array) -> dict[str, Any]:
        return stored.renumbered(state, states, actions)

    def _restore(self, state: dict[str, Any]) -> None:
        available = self._table.available.copy()
        for name, part in stored.unpack(state, self._parts()).items():
            setattr(self, f"_{name}", part)
        resumes = self._model is not None and state["on_model"]
        if self._model is not None:
            resumes &= np.array_equal(available, self._table.available)
            self._table.available[:] = available
        if not resumes:
            self._abandon_episode()
