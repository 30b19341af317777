"""The base class of policies that search from the current state, and their simulators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from mdp._utils.arrays import Array
from mdp._utils.checks import check_fraction
from mdp._utils.progress import Progress
from mdp._utils.seeding import Seed, env_seed, spawn
from mdp.continuous.conversion import dynamics_of
from mdp.continuous.dynamics import Dynamics, Step, checked_states, checked_step
from mdp.errors import PolicyError
from mdp.evaluation.monte_carlo import effective_horizon
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP
from mdp.models.sampling import draw_steps, sampler_of
from mdp.policies.policy import Context, Policy, one_hot
from mdp.training.hyperparameters import setting, settings, stored_settings
from planners.states import state_indices

_MAX_DEFAULT_HORIZON = 100


@dataclass(frozen=True, eq=False)
class Decision:
    """The result of a search from one state.

    Attributes:
        q_values: The estimate for each action: -inf if unavailable, NaN if never tried.
        calls: The number of steps simulated.
        depth: The depth of the lookahead.
        certified: Whether StOP's guarantee applies to the action.
    """

    action: int
    q_values: Array
    calls: int
    depth: int
    certified: bool = False


@settings
class OnlineSearch(Policy):
    """A policy that chooses each action by simulating from the current state.

    On an MDP, the random numbers of a search depend only on `seed` and the state, and its action is
    cached. The policy is therefore a table that is filled in on demand, and `evaluate` scores it
    exactly; other seeds give other tables. On a Dynamics, every step runs a new search.

    Args:
        problem: An MDP, a Dynamics with Discrete actions, or a classic-control env or id.
        discount: By default the model's, or 0.99.
    """

    problem: Any = setting(fixed=True, kw_only=False)
    seed: Seed = setting(None, fixed=True)
    discount: float = setting(None, check_fraction)

    def __post_init__(self) -> None:
        problem, on_model = self.problem, isinstance(self.problem, MDP)
        if self.discount is None:
            self.discount = problem.discount if on_model else 0.99
        self._simulator = ModelSimulator(problem) if on_model else DynamicsSimulator(problem)
        self.action_start = self._simulator.action_start
        (self._rng,) = spawn(self.seed, 1)
        self._key = env_seed(self._rng)
        self._cached_actions = np.full(problem.n_states if on_model else 0, -1)

    def _on_setting_changed(self, name: str) -> None:
        # The cached actions were found with other settings.
        self._cached_actions = np.full_like(self._cached_actions, -1)

    def search(self, observation: Any) -> Decision:
        """Search from one observation, and return the action with its Q estimates."""
        states = self._simulator.states_of(np.asarray(observation)[None])
        rng = np.random.default_rng([self._key, *states]) if self.has_probabilities else self._rng
        return self._search(states[0], rng)

    @property
    def has_probabilities(self) -> bool:
        return isinstance(self._simulator, ModelSimulator)

    @property
    def model_labels(self) -> ModelLabels | None:
        return ModelLabels.of(self.problem if isinstance(self.problem, MDP) else None)

    def probabilities(self, observations: Any, context: Context) -> Array:
        return one_hot(self.act(observations, context), self._simulator.n_actions)

    def act(self, observations: Any, context: Context) -> Array:
        states = self._simulator.states_of(observations)
        if not self.has_probabilities:
            rng = np.random.default_rng([self._key, env_seed(context.rng)])
            return self._search_actions(states, rng)
        new = np.unique(states[self._cached_actions[states] < 0])
        with Progress(type(self).__name__, total=len(new), unit="state") as bar:
            for state in new:
                self._cached_actions[state] = self.search(state).action
                bar.update()
        return self._cached_actions[states]

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in stored_settings(self).items())
        return f"{type(self).__name__}({', '.join(options)})"

    def _search(self, state: Any, rng: np.random.Generator) -> Decision:
        raise NotImplementedError

    def _search_actions(self, states: Array, rng: np.random.Generator) -> Array:
        return np.array([self._search(state, rng).action for state in states])

    def _default_horizon(self) -> int:
        """The number of steps at which discount^steps falls to 0.01, but at most 100."""
        if self.discount == 1:
            return _MAX_DEFAULT_HORIZON
        return min(effective_horizon(self.discount, 0.01), _MAX_DEFAULT_HORIZON)


class ModelSimulator:
    """An MDP as a batched generative model. A state is an index."""

    action_start = 0

    def __init__(self, model: MDP) -> None:
        self.model, self.sampler, self.n_actions = model, sampler_of(model), model.n_actions

    def states_of(self, observations: Any) -> Array:
        """The states of a batch of observations. A terminal state is refused."""
        states = state_indices(self.model.n_states, observations)
        for state in states[self.model.terminal[states]]:
            raise PolicyError(f"state {self.model.state_labels[state]!r} is terminal")
        return states

    def available(self, states: Array) -> Array:
        """The boolean (n, A) array of the available actions."""
        return self.model.available[states]

    def step(self, states: Array, actions: Array, rng: np.random.Generator) -> Step:
        """Sample next states, rewards and `terminated`."""
        pairs = states * self.n_actions + actions
        rewards, successors = draw_steps(self.sampler, pairs, rng)
        return successors, rewards, successors == self.model.n_states


class DynamicsSimulator:
    """A Dynamics with Discrete actions, numbered from 0, as a batched generative model."""

    def __init__(self, problem: Any) -> None:
        self.dynamics: Dynamics = dynamics_of(problem)
        space = self.dynamics.action_space
        if not isinstance(space, spaces.Discrete):
            raise ValueError(f"a tree search needs Discrete actions, not {space}. Use MPC")
        self.n_actions, self.action_start = int(space.n), int(space.start)

    def states_of(self, observations: Any) -> Array:
        return checked_states(self.dynamics, observations)

    def available(self, states: Array) -> Array:
        return np.ones((len(states), self.n_actions), bool)

    def step(self, states: Array, actions: Array, rng: np.random.Generator) -> Step:
        """Sample next states, rewards and `terminated`."""
        return checked_step(self.dynamics, states, actions + self.action_start, rng)


def unique_states(states: Array) -> tuple[Array, Array]:
    """The distinct states of a batch, and each state's index among them."""
    unique, inverse = np.unique(states, axis=0 if states.ndim > 1 else None, return_inverse=True)
    return unique, inverse.ravel()
