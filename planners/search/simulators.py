"""A model or a Dynamics as a batched simulator, which is all that a search may use."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mdp._utils.arrays import Array
from mdp.continuous.conversion import dynamics_of
from mdp.continuous.dynamics import Dynamics, Step, checked_states, checked_step
from mdp.errors import PolicyError
from mdp.models.model import MDP
from mdp.models.sampling import draw_outcomes, sampler_of
from planners.states import state_indices


class ModelSimulator:
    """Draws a model's outcomes. A state is an index."""

    action_start = 0

    def __init__(self, model: MDP) -> None:
        self.model, self.sampler, self.n_actions = model, sampler_of(model), model.n_actions

    def states_of(self, observations: Any) -> Array:
        """The states of a batch of observations, each of which must have an action."""
        states = state_indices(self.model.n_states, observations)
        for state in states[self.model.terminal[states]]:
            raise PolicyError(f"state {self.model.state_labels[state]!r} is terminal")
        return states

    def available(self, states: Array) -> Array:
        """The boolean (n, A) array of these states' actions."""
        return self.model.available[states]

    def step(self, states: Array, actions: Array, rng: np.random.Generator) -> Step:
        """Next states, rewards and whether each episode ended."""
        pairs = states * self.n_actions + actions
        outcomes = draw_outcomes(self.sampler, pairs, rng.random(len(pairs)))
        successors: Array = self.sampler.successors[outcomes].astype(np.int64)
        return successors, self.sampler.rewards[outcomes], successors == self.model.n_states


class DynamicsSimulator:
    """Steps a Dynamics with Discrete actions, numbered from 0. A state is a row of floats."""

    def __init__(self, problem: Any) -> None:
        self.dynamics: Dynamics = dynamics_of(problem)
        space = self.dynamics.action_space
        if not isinstance(space, spaces.Discrete):
            raise ValueError(f"a tree search needs Discrete actions, not {space}. Use MPC")
        self.n_actions, self.action_start = int(space.n), int(space.start)

    def states_of(self, observations: Any) -> Array:
        """The states of a batch of observations."""
        return checked_states(self.dynamics, observations)

    def available(self, states: Array) -> Array:
        """Every action, in every state."""
        return np.ones((len(states), self.n_actions), bool)

    def step(self, states: Array, actions: Array, rng: np.random.Generator) -> Step:
        """Next states, rewards and whether each episode ended."""
        return checked_step(self.dynamics, states, actions + self.action_start, rng)


def distinct(states: Array) -> tuple[Array, Array]:
    """The different states of a batch, and which of them each one is."""
    different, which = np.unique(states, axis=0 if states.ndim > 1 else None, return_inverse=True)
    return different, which.ravel()
