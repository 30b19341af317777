"""What the searches share: a policy that plans afresh from each state it is asked about."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_fraction
from mdp._utils.progress import Progress
from mdp._utils.seeding import Seed, env_seed, spawn
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP
from mdp.policies.policy import Context, Policy, one_hot
from mdp.training.hyperparameters import Setting, setting, settings, stored_settings
from planners.search.simulators import DynamicsSimulator, ModelSimulator

_LONGEST_DEFAULT_HORIZON = 100


@dataclass(frozen=True, eq=False)
class Decision:
    """What a search found in one state.

    Attributes:
        q_values: Its estimate for each action: -inf if unavailable, NaN if never tried.
        calls: How many steps it simulated.
        depth: How many steps ahead it looked.
        certified: Whether the action comes with StOP's guarantee.
    """

    action: int
    q_values: Array
    calls: int
    depth: int
    certified: bool = False


@settings
class OnlineSearch(Policy):
    """Chooses each action by simulating from the current state.

    On an MDP the search in a state draws from a stream fixed by `seed` and that state, and its
    answer is remembered. The policy is therefore a table, filled in on demand, and `evaluate`
    scores it exactly; other seeds give other tables. On a Dynamics every step searches anew.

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
        self._chosen = np.full(problem.n_states if on_model else 0, -1)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(getattr(type(self), name, None), Setting) and "_chosen" in vars(self):
            self._chosen = np.full_like(self._chosen, -1)  # These answers were for other settings.

    def search(self, observation: Any) -> Decision:
        """Search from one observation, and say what was found."""
        states = self._simulator.states_of(np.asarray(observation)[None])
        rng = np.random.default_rng([self._key, *states]) if self.has_probabilities else self._rng
        return self._search(states[0], rng)

    @property
    def has_probabilities(self) -> bool:
        return isinstance(self._simulator, ModelSimulator)

    @property
    def _learned_on(self) -> ModelLabels | None:
        return ModelLabels.of(self.problem if isinstance(self.problem, MDP) else None)

    def probabilities(self, observations: Any, context: Context) -> Array:
        return one_hot(self.act(observations, context), self._simulator.n_actions)

    def act(self, observations: Any, context: Context) -> Array:
        states = self._simulator.states_of(observations)
        if not self.has_probabilities:
            rng = np.random.default_rng([self._key, env_seed(context.rng)])
            return self._choose_each(states, rng)
        new = np.unique(states[self._chosen[states] < 0])
        with Progress(type(self).__name__, total=len(new), unit="state") as bar:
            for state in new:
                self._chosen[state] = self.search(state).action
                bar.update()
        return self._chosen[states]

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in stored_settings(self).items())
        return f"{type(self).__name__}({', '.join(options)})"

    def _search(self, state: Any, rng: np.random.Generator) -> Decision:
        raise NotImplementedError

    def _choose_each(self, states: Array, rng: np.random.Generator) -> Array:
        return np.array([self._search(state, rng).action for state in states])

    def _default_horizon(self) -> int:
        """The steps after which a reward is discounted to 0.01, but at most 100."""
        if self.discount in (0, 1):
            return _LONGEST_DEFAULT_HORIZON if self.discount else 1
        return min(math.ceil(math.log(0.01) / math.log(self.discount)), _LONGEST_DEFAULT_HORIZON)
