"""What all tabular learners share: a table, a stream of steps, and the greedy policy."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from mdp.agent import Agent
from mdp.checks import check_number, require_memory
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.policy import Context, Policy, one_hot
from mdp.problems import ProblemLike
from mdp.seeding import Seed
from mdp.tabular import TabularPolicy
from mdp.training.schedules import Schedule, ScheduleLike, as_schedule
from planners.sampling import state_indices, world_of
from planners.td import rules, stored
from planners.td.envs import NumberedEnv, Numbering
from planners.td.memory import BEST, Memory, Position, Rule, Table

# Schedules are read for this many steps at a time, which fits the processor's cache.
_BLOCK = 8192
_BYTES_PER_PAIR = 80


class TabularLearner(Agent):
    """A table of Q values, learned on an MDP or on an env with discrete observations.

    Args:
        step_size: A number or a Schedule. By default a pair's n-th update takes n^(-5/8).
        epsilon: The chance of a uniformly random action, as a number or a Schedule.
        temperature: Explore by softmax instead, with this number or Schedule.
        initial: The first Q value of every pair. One above the true values is optimistic.
    """

    _default_epsilon = Schedule.linear(1.0, 0.1, over=0.5)
    _target = BEST

    def __init__(
        self,
        problem: ProblemLike,
        *,
        seed: Seed = None,
        discount: float | None = None,
        step_size: ScheduleLike | None = None,
        epsilon: ScheduleLike | None = None,
        temperature: ScheduleLike | None = None,
        initial: float = 0.0,
    ) -> None:
        super().__init__(problem, seed=seed, discount=discount)
        if temperature is None:
            epsilon = self._default_epsilon if epsilon is None else epsilon
            self._exploration = as_schedule(epsilon, "epsilon", high=1)
        elif epsilon is None:
            self._exploration = as_schedule(temperature, "temperature")
        else:
            raise ValueError("give epsilon or temperature, not both")
        self.epsilon = self._exploration if temperature is None else None
        self.temperature = None if temperature is None else self._exploration
        self.step_size = None if step_size is None else as_schedule(step_size, "step_size", high=1)
        self.initial = check_number("initial", initial)

        self._source = problem if isinstance(problem, MDP) else NumberedEnv(problem)
        n_states, n_actions = self._source.n_states, self._source.n_actions
        size = f"A table of {n_states:,} states and {n_actions:,} actions"
        require_memory(_BYTES_PER_PAIR * n_states * n_actions, size)
        self._memory = Memory(Table.filled(n_states, n_actions, self.initial))
        if isinstance(self._source, MDP):
            self._world = world_of(self._source)
            self._memory.table.available[:-1] = self._source.available
        else:
            self.action_start = self._source.action_start
        self._rule = Rule(self.discount, self._target, temperature is not None, step_size is None)
        self._position = Position.between_episodes()
        self._frozen: tuple[Array, Policy] | None = None

    def __init_subclass__(cls) -> None:
        """Spell out `**options` in the signature that `help` and `compare` read."""
        *own, last = inspect.signature(cls.__init__).parameters.values()
        if last.kind is last.VAR_KEYWORD:
            inherited = inspect.signature(cls.__mro__[1]).parameters.values()
            names = {each.name for each in own}
            own += [x for x in inherited if x.kind is x.KEYWORD_ONLY and x.name not in names]
            cls.__init__.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]

    def q_values(self, observations: Any = None) -> Array:
        """The Q values of a batch of observations, or the whole table; -inf where unavailable."""
        q_values, _ = self._freeze()
        if observations is None:
            return q_values.copy()
        if isinstance(self._source, MDP):
            return q_values[state_indices(self._source, observations)]
        return q_values[self._source.numbering(observations)]

    def values(self, observations: Any = None) -> Array:
        """The best Q value of each observation, or of every state; 0 where there is no action."""
        best = self.q_values(observations).max(axis=-1)
        return np.where(best == -np.inf, 0.0, best)

    def probabilities(self, observations: Any, context: Context) -> Array:
        return self.snapshot().probabilities(observations, context)

    def snapshot(self) -> Policy:
        """The greedy policy, ties going to the lowest action. On an MDP it is a TabularPolicy."""
        return self._freeze()[1]

    def _freeze(self) -> tuple[Array, Policy]:
        if self._frozen is None:
            estimates, source = self._estimates(), self._source
            q_values = np.where(self._memory.table.available[:-1], estimates, -np.inf)
            if isinstance(source, MDP):
                self._frozen = q_values, TabularPolicy.greedy(q_values, model=source)
            else:
                self._frozen = q_values, _Greedy(estimates, q_values, source)
        return self._frozen

    def _estimates(self) -> Array:
        """A copy of the Q values as they stand, without the row for endings."""
        table, traces = self._memory.table, self._memory.traces
        return (table.q.copy() if traces is None else traces.settled(table.q))[:-1]

    def _train(self, steps: int) -> None:
        self._frozen, end = None, self.steps + steps
        while self.steps < end:
            block = np.arange(self.steps, min(end, self.steps + _BLOCK), dtype=np.float64)
            step_sizes = self.step_size.at(block, self.total) if self.step_size else block
            explorations = self._exploration.at(block, self.total)
            if (counts := self._memory.counts) is not None:
                self._memory = self._memory._replace(counts=counts.with_room(len(block)))
            if isinstance(self._source, MDP):
                self._sample_model(step_sizes, explorations)
                continue
            try:
                self._step_env(self._source, step_sizes, explorations)
            except BaseException:  # The env is now in a state that we did not see.
                self._abandon_episode()
                raise
        self.diagnostics["exploration"] = self._exploration(self.steps, self.total)

    def _sample_model(self, step_sizes: Array, explorations: Array) -> None:
        log = np.empty((len(step_sizes), 4))
        block = self._world, self._position, step_sizes, explorations, log
        learner: tuple[Any, ...] = (self._rule, *self._memory)
        logged = rules.run(*block, self.rng, *learner)
        log[:logged, 0] += self.steps
        self.log.extend(log[:logged])
        self.steps += len(step_sizes)

    def _step_env(self, env: NumberedEnv, step_sizes: Array, explorations: Array) -> None:
        (place, earned), table = self._position, self._memory.table
        for step_size, exploration in zip(step_sizes.tolist(), explorations.tolist(), strict=True):
            state, action, length = place.tolist()
            if state < 0:
                state = self._note_mask(env, env.reset(self.rng))
                action = rules.choose(state, exploration, self.rng, self._rule, table)
            successor, reward, last = env.step(action)
            self._note_mask(env, successor)
            step = state, action, reward, successor, last, step_size, exploration
            action = rules.observe(step, self.rng, (self._rule, *self._memory))
            self.steps += 1
            place[:], earned[0] = (successor, action, length + 1), earned[0] + reward
            if last:
                self.log.add(self.steps, length + 1, earned[0], successor != env.n_states)
                place[:], earned[0] = (-1, 0, 0), 0.0

    def _note_mask(self, env: NumberedEnv, state: int) -> int:
        if state < env.n_states:
            self._memory.table.available[state] = True if env.mask is None else env.mask
        return state

    def _state(self) -> dict[str, Any]:
        return stored.pack(self._memory, self._position) | {
            "on_model": isinstance(self._source, MDP)
        }

    def _restore(self, state: dict[str, Any]) -> None:
        available = self._memory.table.available
        self._memory, self._position = stored.unpack(state, self._memory)
        resumes = isinstance(self._source, MDP) and state["on_model"]
        if isinstance(self._source, MDP):
            resumes &= np.array_equal(available, self._memory.table.available)
            self._memory.table.available[:] = available
        if not resumes:
            self._abandon_episode()

    def _abandon_episode(self) -> None:
        self._position = Position.between_episodes()
        self._memory = stored.without_episode(self._memory)


class _Greedy(Policy):
    """The best available action of a frozen table, on an env's own observations."""

    def __init__(self, estimates: Array, q_values: Array, env: NumberedEnv) -> None:
        self._estimates, self._q_values = estimates, q_values
        self._numbering: Numbering = env.numbering
        self.action_start = env.action_start

    def probabilities(self, observations: Any, context: Context) -> Array:
        states = self._numbering(observations)
        if context.mask is None:  # Fall back on the masks that training saw.
            q_values = self._q_values[states]
        else:
            q_values = np.where(context.mask, self._estimates[states], -np.inf)
        return one_hot(q_values.argmax(axis=1), q_values.shape[1])
