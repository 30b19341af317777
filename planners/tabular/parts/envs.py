"""An env with discrete observations and actions, seen as numbered states and actions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from mdp._utils.arrays import Array
from mdp._utils.seeding import env_seed
from mdp._utils.spaces import Numbering, choice_counts
from mdp.envs.problem import Problem
from mdp.envs.stepper import Stepper
from mdp.errors import PolicyError
from mdp.models.matching import ModelLabels
from mdp.models.observations import ObservationTable
from mdp.policies.adapter import ActionMap, AdaptedPolicy, ObservationMap
from mdp.policies.policy import Context, Policy, one_hot


class _Sights:
    """Numbers a model's distinct observations, of any space, as `Numbering` does a discrete one."""

    def __init__(self, table: ObservationTable) -> None:
        self.table, self.space = table, table.space
        self.size, self.shape = table.n_distinct, (table.n_distinct,)

    def __call__(self, observations: Any) -> Array:
        if (numbers := self.table.find(observations)).min(initial=0) < 0:
            raise PolicyError("this table's model has no state that shows this observation")
        return numbers


class NumberedEnv:
    """A Stepper by numbers. A step that terminates leads to the extra state `n_states`.

    Attributes:
        available: If given a table, it writes there the actions that each state allows.
        lost: Whether the episode under way was broken off, by a failure or by another player.
    """

    def __init__(self, problem: Problem, states: Any = None) -> None:
        if not choice_counts(problem.action_space):
            raise ValueError(
                f"a table needs Discrete actions, or MultiDiscrete along one axis, not "
                f"{problem.action_space}. For Box actions, use a deep agent, or make a table of "
                "the problem with discretize"
            )
        table = problem.model.observations if problem.model else None
        self.states = states or (_Sights(table) if table else Numbering(problem.observation_space))
        self.actions = Numbering(problem.action_space)
        self.n_states, self.n_actions = self.states.size, self.actions.size
        self.stepper = Stepper.for_training(problem.env())
        self.available: Array | None = None
        self.lost = self._seeded = self._begun = False
        space = self.states.space
        self._indexed = not table and isinstance(space, spaces.Discrete) and space.start == 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Outside this block, others may play the env."""
        if self.stepper.resume():
            self.lost = self._begun = True
        try:
            yield
        finally:
            if self._seeded:
                self.stepper.pause()

    def reset(self, rng: np.random.Generator) -> int:
        """Start an episode and return its state. The first one seeds the env from `rng`."""
        if not self._begun:
            self.stepper.reset(None if self._seeded else env_seed(rng))
        self._seeded, self._begun, self.lost = True, False, False
        return self._state()

    def step(self, action: Any) -> tuple[float, int, bool]:
        """Take one of the env's own actions: the reward, the successor, and whether it was cut."""
        self.lost = True
        _, reward, terminated, cut = self.stepper.step(action)
        successor, self.lost = self.n_states if terminated else self._state(), False
        return reward, successor, cut

    def _state(self) -> int:
        state, mask = self.stepper.observation, self.stepper.mask
        if not (self._indexed and isinstance(state, int) and 0 <= state < self.n_states):
            env: Any = self.stepper.env
            sights = self.states if isinstance(self.states, _Sights) else None
            state = sights.table.numbers[env.state] if sights else self.states(state)
        if self.available is not None:
            self.available[int(state)] = True if mask is None else self.actions.joint(mask)
        return int(state)


def greedy_on_env(
    estimates: Array, q_values: Array, env: NumberedEnv, labels: ModelLabels | None
) -> Policy:
    """Return the greedy policy of a Q-table, in the env's own observations and actions."""
    return AdaptedPolicy(
        _MaskedGreedy(estimates, q_values),
        ObservationMap(env.states),
        ActionMap(spaces.Discrete(env.n_actions), env.actions.space),
        input_space=env.states.space,
        model_labels=labels,
    )


class _MaskedGreedy(Policy):
    """The greedy action among those that the mask allows, by state index and action index.

    Without a mask it uses `q_values`, which are -inf where an action was masked in training.
    """

    def __init__(self, estimates: Array, q_values: Array) -> None:
        self._estimates = estimates
        self._q_values = q_values

    def probabilities(self, observations: Any, context: Context) -> Array:
        return one_hot(self.act(observations, context), self._q_values.shape[1])

    def act(self, observations: Any, context: Context) -> Array:
        if context.mask is None:
            return self._q_values[observations].argmax(axis=1)
        return np.where(context.mask, self._estimates[observations], -np.inf).argmax(axis=1)
