"""The base class of the linear learners: their settings, features, weights and greedy policy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_flag, check_fraction, require_memory
from mdp._utils.keywords import takes_arguments
from mdp._utils.seeding import Seed
from mdp._utils.spaces import Numbering, choice_counts
from mdp.continuous.classic import Equations
from mdp.continuous.conversion import compilable_dynamics
from mdp.envs.problem import ProblemLike
from mdp.envs.stepper import training_limit
from mdp.errors import ConvergenceError, FileError
from mdp.models.sampling import sampler_of
from mdp.policies.tabular import TabularPolicy
from mdp.training.agent import Agent
from mdp.training.history import STAGES
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import Schedule, ScheduleLike, as_schedule
from planners.learning.agent import GreedyAgent
from planners.learning.count_functions import (
    UNSAVED_FUNCTION,
    CountFunction,
    as_schedule_or_function,
    refuse_unsaved,
    without_functions,
)
from planners.learning.interaction import Actor
from planners.learning.q_table import QTable
from planners.learning.runner import EPSILON_TO_ZERO, Runner, reindex_position
from planners.linear.features import (
    ENV_ROWS,
    EncodedDynamics,
    EncodedEnv,
    FeatureFunction,
    FunctionEncoder,
    SparseFeatures,
    encode_model,
)
from planners.linear.q_function import ERROR_SUM, MAX_SQUARED_NORM, LinearPolicy, LinearQ
from planners.linear.tile_coding import TileCoding, TileEncoder
from planners.states import state_indices

_NORMALIZED_STEP_SIZE = Schedule.piecewise({0: 1, 0.7: 0.2, 0.85: 0.03, 1: 0.002})
_EPSILON_ON_ENV = Schedule.linear(0.3, 0, over=0.2)


def _check_features(name: str, value: Any) -> TileCoding | FeatureFunction:
    refuse_unsaved(name, value)
    if isinstance(value, Mapping):  # From a settings file or a checkpoint.
        return TileCoding(**value)
    if isinstance(value, type) or not (isinstance(value, TileCoding) or takes_arguments(value, 2)):
        raise ValueError(
            f"{name} must be a TileCoding(), or a function of an observation and an action, not "
            f"{value!r:.200}"
        )
    return value


@settings
class LinearLearner(GreedyAgent):
    """Q(s, a) = w . x(s, a), learned from weights of 0 on any problem with discrete actions.

    Args:
        features: A TileCoding, or a function from an observation and an action to the feature
            vector x. On an MDP the function is given labels.
        step_size: The learning rate: a number or a Schedule. It is not divided by the number of
            tilings, so write the textbook's 0.5 / 8 as it is. By default it falls from 1 / |x|^2
            to 0.002 of that, for the largest |x| so far.
        epsilon: The probability of a uniformly random action: a number, a Schedule, or a function
            of the episode's number, from 1. By default it falls from 0.3 to 0 over a fifth of the
            run, and on an MDP as tabular SARSA's does.
        plain: Ask for the published algorithm, as on any learner. These have no additions to it.
    """

    problem: ProblemLike = setting(fixed=True, kw_only=False)
    seed: Seed = setting(None, fixed=True)
    discount: float = setting(None, check_fraction)
    features: TileCoding | FeatureFunction = setting(TileCoding(), _check_features, fixed=True)
    step_size: ScheduleLike | None = setting(None, lambda name, x: as_schedule(x, name))
    epsilon: ScheduleLike | CountFunction = setting(None, as_schedule_or_function)
    plain: bool = setting(False, check_flag, fixed=True)

    _plain: ClassVar[dict[str, Any]] = {}

    def __post_init__(self) -> None:
        Agent.__init__(self, self.problem, seed=self.seed, discount=self.discount)
        self._model = model = self._resolved.model
        self._on_setting_changed("epsilon")
        self._greedy: tuple[Array, TabularPolicy] | LinearPolicy | None = None
        self._source: Any = None
        self._time_limit: int | None = None
        if model is not None:
            self._encoder, features = encode_model(self.features, model)
            self._source = sampler_of(model)
            self._table = QTable.filled(model.n_states, model.n_actions, 0.0)
            self._table.available[:-1] = model.available
        else:
            self._encoder = self._encoder_on_env()
            self._table = QTable.filled(ENV_ROWS, self._actions.size, 0.0)
            features = self._connect_to_env()
        self._runner = Runner(self._source.n_states, self._source.n_actions)
        self._q = LinearQ(np.zeros(self._encoder.n_features), *features, np.zeros(2))

    def _encoder_on_env(self) -> TileEncoder | FunctionEncoder:
        if not choice_counts(space := self._resolved.action_space):
            raise ValueError(f"{type(self).__name__} needs discrete actions, not {space}. Use SAC")
        self._actions = actions = Numbering(space)
        self.action_start = actions.action(0) if self.has_probabilities else 0
        if isinstance(self.features, TileCoding):
            return TileEncoder.on_env(self.features, self._resolved, actions.size)
        return FunctionEncoder(self.features, [actions.action(a) for a in range(actions.size)])

    def _connect_to_env(self) -> SparseFeatures:
        """Set the source to the env's compiled equations, or else the env. Returns its features."""
        encoder, problem = self._encoder, self._resolved
        if (
            isinstance(encoder, FunctionEncoder)
            or (dynamics := compilable_dynamics(problem)) is None
        ):
            self._source, self._time_limit = EncodedEnv(problem, encoder, self.rng), None
            self._source.available = self._table.available
            return self._source.features
        equations = Equations.of(dynamics)
        indices = np.zeros((ENV_ROWS + 1, *encoder.shape), np.uint32)
        state, observation = np.zeros(equations.start_box.shape[1]), np.zeros(len(encoder.bounds))
        self._source = EncodedDynamics(
            equations, state, observation, encoder.tilings, indices, self._actions.size
        )
        self._time_limit = dynamics.time_limit or training_limit(None)
        values = np.ones(indices.shape)
        values[ENV_ROWS] = 0
        return indices, values

    # What has been learned

    @property
    def has_probabilities(self) -> bool:
        return self._model is not None or isinstance(self._actions.space, gym.spaces.Discrete)

    @property
    def weights(self) -> Array:
        """A copy of w."""
        return self._q.weights.copy()

    def q_values(self, observations: Any = None) -> Array:
        """The Q values of a batch of observations. On an MDP, by default of every state."""
        if isinstance(greedy := self._greedy_policy(), LinearPolicy):
            if observations is None:
                raise ValueError("an env has no table of states: pass a batch of observations")
            return greedy.q_values(observations)
        table = greedy[0]
        if observations is None:
            return table.copy()
        return table[state_indices(len(table), observations)]

    def snapshot(self) -> TabularPolicy | LinearPolicy:
        """The greedy policy, ties going to the lowest action. On an MDP it is a TabularPolicy."""
        greedy = self._greedy_policy()
        return self._with_env_statistics(greedy) if isinstance(greedy, LinearPolicy) else greedy[1]

    def _greedy_policy(self) -> tuple[Array, TabularPolicy] | LinearPolicy:
        """The greedy policy, with its Q-table on an MDP, cached until the next update."""
        if self._greedy is None and (model := self._model) is not None:
            weights, indices, values, *_ = self._q
            table = np.where(model.available, (weights[indices] * values).sum(-1)[:-1], -np.inf)
            self._greedy = table, TabularPolicy.greedy(table, model=model)
        elif self._greedy is None:
            space, labels = self._resolved.observation_space, self.model_labels
            self._greedy = LinearPolicy(self.weights, self._encoder, space, self._actions, labels)
        return self._greedy

    def _q_table(self) -> Array | None:
        if self._model is not None:
            return self.q_values()
        if not self.history:  # Each stage of the record will hold a copy of the weights.
            require_memory(STAGES * self._q.weights.nbytes, "The record", "Leave record=False.")
        return None

    # Training

    def _actors(self, steps: int) -> Iterator[Actor]:
        """Yield an Actor for each block of `steps`, and check after each for divergence."""
        self._greedy = None
        if isinstance(self._source, EncodedEnv) and self._source.interrupted:
            self._runner.abandon_episode()
        self._q = q = self._q._replace(normalized=self.step_size is None)
        for actor in self._runner.actors(self, self._source, steps, self._time_limit):
            q.statistics[ERROR_SUM] = 0
            step_size = self.step_size or _NORMALIZED_STEP_SIZE
            self._runner.fill_schedules(actor, self, step_size, "epsilon")
            yield actor
            error = float(q.statistics[ERROR_SUM] / actor.now.steps)
            self.diagnostics["td_error"] = error
            if not error < 1e100:
                raise ConvergenceError(
                    "the weights diverged: lower step_size, or scale the features"
                )

    def _training_context(self) -> AbstractContextManager[Any]:
        if isinstance(self._source, EncodedDynamics) and isinstance(self.problem, gym.Env):
            dynamics = compilable_dynamics(self._resolved)  # The user may have changed the env.
            parameters = self._source.equations.parameters
            if not (dynamics and np.array_equal(Equations.of(dynamics).parameters, parameters)):
                self._runner.abandon_episode()
                indices, values = self._connect_to_env()
                self._q = self._q._replace(indices=indices, values=values)
        return self._source.in_use() if isinstance(self._source, EncodedEnv) else nullcontext()

    def _on_setting_changed(self, name: str) -> None:
        if self.epsilon is None:
            vars(self)["epsilon"] = _EPSILON_ON_ENV if self._model is None else EPSILON_TO_ZERO

    # Checkpoints

    def _settings(self) -> dict[str, Any]:
        features: Any = UNSAVED_FUNCTION
        if isinstance(self.features, TileCoding) and isinstance(self._encoder, TileEncoder):
            features = asdict(self.features) | {"bounds": self._encoder.bounds}
        return without_functions(super()._settings()) | {"features": features}

    def _state(self) -> dict[str, Any]:
        learned = {"weights": self._q.weights, "longest": self._q.statistics[MAX_SQUARED_NORM]}
        if self._model is None:  # An env's episode cannot be resumed.
            return learned | {"place": np.array([-1, -1, 0]), "earned": np.zeros(1)}
        return learned | self._runner.position()

    def _reindex_state(
        self, state: dict[str, Any], states: Array, actions: Array
    ) -> dict[str, Any]:
        if isinstance(self._encoder, TileEncoder):
            state["weights"] = state["weights"].reshape(-1, len(actions))[:, actions].ravel()
        return reindex_position(state, states, actions)

    def _restore(self, state: dict[str, Any]) -> None:
        weights = self._q.weights
        if np.shape(state["weights"]) != weights.shape:
            raise FileError(
                f"This agent learned {np.size(state['weights']):,} weights, and these features "
                f"have {len(weights):,}. Load it with the features that it learned on."
            )
        weights[:] = np.asarray_chkfinite(state["weights"])
        self._q.statistics[MAX_SQUARED_NORM] = state["longest"]
        if self._model is not None:
            self._runner.resume(state, self._model.available)
