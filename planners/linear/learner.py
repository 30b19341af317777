"""What the linear learners share: settings, features, weights and the greedy policy."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from typing import Any

import gymnasium as gym
import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp._utils.spaces import Numbering, choice_counts
from mdp.continuous.classic import Equations
from mdp.continuous.conversion import compilable_dynamics
from mdp.envs.stepper import training_limit
from mdp.errors import ConvergenceError, FileError
from mdp.models.sampling import sampler_of
from mdp.policies.policy import Context
from mdp.policies.tabular import TabularPolicy
from mdp.training.history import STAGES
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import Schedule, ScheduleLike, as_schedule
from planners.linear.features import FeatureFunction, Tiles, Vectors, on_model
from planners.linear.sources import ROWS, CodedEnv, Simulation
from planners.linear.tile_coding import TileCoding
from planners.linear.weights import ERRORS, LONGEST, Linear, LinearPolicy
from planners.states import state_indices
from planners.tabular.learner import FADING_EPSILON
from planners.tabular.parts.acting import Actor, Position
from planners.tabular.parts.agent import TableAgent
from planners.tabular.parts.table import QTable

_RELATIVE_STEP_SIZE = Schedule.piecewise({0: 1, 0.7: 0.2, 0.85: 0.03, 1: 0.002})
_BRIEF_EPSILON = Schedule.linear(0.3, 0, over=0.2)
_UNSAVED = "a function"


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # A function in C may have no signature.
        pass
    return True


def _check_features(name: str, value: Any) -> TileCoding | FeatureFunction:
    if isinstance(value, str) and value == _UNSAVED:
        raise FileError("A file holds no function: pass the same features= to load.")
    if isinstance(value, Mapping):  # From a settings file or a checkpoint.
        return TileCoding(**value)
    if isinstance(value, type) or not (isinstance(value, TileCoding) or _takes_two(value)):
        raise ValueError(
            f"{name} must be a TileCoding(), or a function of an observation and an action, not "
            f"{value!r:.200}"
        )
    return value


@settings
class LinearLearner(TableAgent):
    """Q(s, a) = w . x(s, a), learned from weights of 0 on any problem with discrete actions.

    Args:
        features: A TileCoding, or a function from an observation and an action to the numbers x.
            On an MDP the function is given labels.
        step_size: A number or a Schedule. The textbook's 0.5 / 8 for eight tilings is written so.
            By default it falls from 1 / |x|^2 to 0.002 of that, for the longest x so far.
        epsilon: The chance of a uniformly random action, as a number or a Schedule. By default
            it falls from 0.3 to 0 over a fifth of the run, and on an MDP as tabular SARSA's does.
    """

    features: TileCoding | FeatureFunction = setting(TileCoding(), _check_features, fixed=True)
    step_size: ScheduleLike | None = setting(None, lambda name, x: as_schedule(x, name))
    epsilon: ScheduleLike = setting(None, lambda name, x: as_schedule(x, name, high=1))

    def __post_init__(self) -> None:
        super().__post_init__()
        problem, features = self._resolved, self.features
        self._model = model = problem.model
        self._revise("epsilon")
        self._frozen: tuple[Array, TabularPolicy] | LinearPolicy | None = None
        self._source: Any
        self._limit: int | None = None
        if model is not None:
            self._coder, codes = on_model(features, model)
            self._source, self._table = (
                sampler_of(model),
                QTable.filled(model.n_states, model.n_actions, 0.0),
            )
            self._table.available[:-1] = model.available
            self._linear = Linear(np.zeros(self._coder.n_features), *codes, np.zeros(2))
            return
        if not choice_counts(space := problem.action_space):
            raise ValueError(f"{type(self).__name__} needs discrete actions, not {space}. Use SAC")
        self._actions = actions = Numbering(space)
        self.action_start = actions.action(0) if self.has_probabilities else 0
        if isinstance(features, TileCoding):
            self._coder = Tiles.on_env(features, problem, actions.size)
        else:
            self._coder = Vectors(features, [actions.action(a) for a in range(actions.size)])
        self._table, self._source = QTable.filled(ROWS, actions.size, 0.0), None
        codes = self._connect()
        self._linear = Linear(np.zeros(self._coder.n_features), *codes, np.zeros(2))

    def _revise(self, name: str) -> None:
        if self.epsilon is None:
            vars(self)["epsilon"] = _BRIEF_EPSILON if self._model is None else FADING_EPSILON

    def _connect(self) -> tuple[Array, Array]:
        """Step the equations where they are known, and otherwise the env. Gives their features."""
        coder, problem = self._coder, self._resolved
        self._position = Position.between_episodes()
        if isinstance(coder, Vectors) or (dynamics := compilable_dynamics(problem)) is None:
            self._source, self._limit = CodedEnv(problem, coder, self.rng), None
            self._source.available = self._table.available
            return self._source.features
        equations, indices = Equations.of(dynamics), np.zeros((ROWS + 1, *coder.shape), np.uint32)
        state, seen = np.zeros(equations.start_box.shape[1]), np.zeros(len(coder.bounds))
        self._source = Simulation(equations, state, seen, coder.tiling, indices, self._actions.size)
        self._limit = dynamics.time_limit or training_limit(None)
        return indices, np.ones(indices.shape) * (np.arange(ROWS + 1) < ROWS)[:, None, None]

    @property
    def has_probabilities(self) -> bool:
        return self._model is not None or isinstance(self._actions.space, gym.spaces.Discrete)

    @property
    def weights(self) -> Array:
        """A copy of w."""
        return self._linear.weights.copy()

    def q_values(self, observations: Any = None) -> Array:
        """The Q values of a batch of observations. On an MDP, by default of every state."""
        if isinstance(frozen := self._freeze(), LinearPolicy):
            if observations is None:
                raise ValueError("an env has no table of states: pass a batch of observations")
            return frozen.q_values(observations)
        table = frozen[0]
        return (
            table.copy() if observations is None else table[state_indices(len(table), observations)]
        )

    def values(self, observations: Any = None) -> Array:
        """The best Q value of each; 0 where there is no action."""
        best = self.q_values(observations).max(axis=-1)
        return np.where(best == -np.inf, 0.0, best)

    def act(self, observations: Any, context: Context) -> Array:
        return self.snapshot().act(observations, context)

    def snapshot(self) -> TabularPolicy | LinearPolicy:
        """The greedy policy, ties going to the lowest action. On an MDP it is a TabularPolicy."""
        return frozen if isinstance(frozen := self._freeze(), LinearPolicy) else frozen[1]

    def _freeze(self) -> tuple[Array, TabularPolicy] | LinearPolicy:
        if self._frozen is None and (model := self._model) is not None:
            weights, indices, amounts, *_ = self._linear
            table = np.where(model.available, (weights[indices] * amounts).sum(-1)[:-1], -np.inf)
            self._frozen = table, TabularPolicy.greedy(table, model=model)
        elif self._frozen is None:
            space, names = self._resolved.observation_space, self.model_labels
            self._frozen = LinearPolicy(self.weights, self._coder, space, self._actions, names)
        return self._frozen

    def _q_table(self) -> Array | None:
        if self._model is not None:
            return self.q_values()
        if not self.history:
            require_memory(
                STAGES * self._linear.weights.nbytes, "The record", "Leave record=False."
            )
        return None

    def _blocks(self, steps: int) -> Iterator[Actor]:
        """An actor for each block of the steps, with the schedules read for it."""
        self._frozen = None
        if isinstance(self._source, CodedEnv) and self._source.lost:
            self._position = Position.between_episodes()
        self._linear = linear = self._linear._replace(relative=self.step_size is None)
        for actor in self._actors(self._source, steps, self._limit):
            linear.tally[ERRORS] = 0
            yield self._scheduled(actor, self.step_size or _RELATIVE_STEP_SIZE, self.epsilon)
            self.diagnostics["td_error"] = error = float(linear.tally[ERRORS] / actor.tally[0])
            if not error < 1e100:
                raise ConvergenceError(
                    "the weights diverged: lower step_size, or scale the features"
                )

    def _has_schedules(self) -> bool:
        return self.step_size is None or super()._has_schedules()

    def _training_context(self) -> AbstractContextManager[Any]:
        if isinstance(self._source, Simulation) and isinstance(self.problem, gym.Env):
            now = compilable_dynamics(self._resolved)  # The user may have changed the env.
            if not (
                now
                and np.array_equal(Equations.of(now).parameters, self._source.equations.parameters)
            ):
                indices, amounts = self._connect()
                self._linear = self._linear._replace(indices=indices, amounts=amounts)
        return self._source.in_use() if isinstance(self._source, CodedEnv) else nullcontext()

    def _settings(self) -> dict[str, Any]:
        features: Any = _UNSAVED
        if isinstance(self.features, TileCoding) and isinstance(self._coder, Tiles):
            features = asdict(self.features) | {"bounds": self._coder.bounds}
        return super()._settings() | {"features": features}

    def _state(self) -> dict[str, Any]:
        position = self._position if self._model else Position.between_episodes()
        learned = {"weights": self._linear.weights, "longest": self._linear.tally[LONGEST]}
        return learned | position._asdict()

    def _reindex_state(
        self, state: dict[str, Any], states: Array, actions: Array
    ) -> dict[str, Any]:
        weights, (where, action, length) = state["weights"], state["place"]
        if isinstance(self._coder, Tiles):
            weights = weights.reshape(-1, len(actions))[:, actions].ravel()
        where, action = np.r_[np.argsort(states), -1][where], np.r_[np.argsort(actions), -1][action]
        return state | {"weights": weights, "place": np.array([where, action, length])}

    def _restore(self, state: dict[str, Any]) -> None:
        weights, (where, action, _) = self._linear.weights, state["place"]
        if np.shape(state["weights"]) != weights.shape:
            raise FileError(
                f"This agent learned {np.size(state['weights']):,} weights, and these features "
                f"have {len(weights):,}. Load it with the features that it learned on."
            )
        weights[:], self._linear.tally[LONGEST] = (
            np.asarray_chkfinite(state["weights"]),
            state["longest"],
        )
        if self._model is not None and where >= 0:
            allowed = self._model.available[where]
            if allowed.any() if action < 0 else allowed[action]:
                self._position.place[:], self._position.earned[:] = state["place"], state["earned"]
