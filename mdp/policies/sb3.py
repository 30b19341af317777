"""Policies to measure others against: uniform play, and Stable-Baselines3's models."""

import inspect
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import Numbering, batch_size, same_structure
from mdp.envs.problem import Problem, ProblemLike
from mdp.errors import PolicyError
from mdp.models.model import MDP
from mdp.models.observations import ObservationTable
from mdp.policies.inputs import table_for
from mdp.policies.policy import Context, Policy, one_hot, sample
from mdp.policies.pomdp_policies import Reactive
from mdp.policies.tabular import TabularPolicy
from mdp.policies.wrappers import OnModel


def uniform_random(problem: ProblemLike, *, seed: int | None = None) -> Policy:
    """Each available action with the same chance."""
    problem = Problem.of(problem)
    if (pomdp := problem.pomdp) and isinstance(problem.action_space, spaces.Discrete):
        return Reactive(
            pomdp, pomdp._available_actions / pomdp._available_actions.sum(axis=1, keepdims=True)
        )
    return TabularPolicy.uniform(problem.model) if problem.model else _Uniform(problem.action_space)


class _Uniform(Policy):
    def __init__(self, space: Space[Any]) -> None:
        self._space = space

    def act(self, observations: Any, context: Context) -> Array:
        space, count = self._space, batch_size(observations)
        if isinstance(space, spaces.Discrete):
            weights = np.ones((count, space.n)) if context.mask is None else context.mask
            return sample(weights, context.rng) + space.start
        if context.mask is not None:
            parts = np.split(context.mask, np.cumsum(Numbering(space).shape)[:-1], axis=1)
            drawn = np.column_stack([sample(part, context.rng) for part in parts])
            return drawn + getattr(space, "start", 0)
        space.seed(int(context.rng.integers(2**63)))
        return np.array([space.sample() for _ in range(count)])


class Predictor(Policy):
    """A Stable-Baselines3 model, shown observations as it saw them in training."""

    def __init__(self, model: Any, problem: Problem | ObservationTable) -> None:
        self._model, self._normalizers = model, normalizers_of(model)
        shown = problem.observation_space if isinstance(problem, Problem) else problem.space
        for kind, space, wanted in (
            ("observation", self._reads, shown),
            ("action", model.action_space, problem.action_space),
        ):
            if not _fits(space, wanted):
                raise PolicyError(
                    f"the model was trained on the {kind}_space {space}, and this problem has "
                    f"{wanted}"
                )
        if self._normalizers and not _fits(
            model.observation_space, self._normalizers[-1].observation_space
        ):
            raise PolicyError(
                "a wrapper outside this model's VecNormalize, such as VecFrameStack, changed its "
                "observations, and is not played here. Wrap the Gymnasium env in its place, as "
                "with FrameStackObservation, and train under VecNormalize alone"
            )
        self._takes_masks = "action_masks" in inspect.signature(model.predict).parameters
        if not self._takes_masks:
            self.mask_advice = (
                ". The model takes no masks: if the env's are only advice, build the problem with "
                "from_gymnasium(env, mask=False), or the parameter mask=False"
            )
        self.action_start = int(np.min(getattr(problem.action_space, "start", 0)))

    @staticmethod
    def of(trained: Any, problem: Problem | ObservationTable) -> Policy:
        """A Predictor, which has memory if the model does."""
        recurrent = hasattr(getattr(trained, "policy", trained), "lstm_actor")
        return (_RecurrentPredictor if recurrent else Predictor)(trained, problem)

    @staticmethod
    def on(trained: Any, model: MDP, table: ObservationTable | None) -> Policy:
        """On a model, it is given whichever of observations, features and indices it knows."""
        if (table := table or table_for(_trained_on(trained), model, _fits)) is not None:
            return OnModel(Predictor.of(trained, table), model, table)
        return Predictor.of(trained, Problem(model))

    @property
    def _reads(self) -> Space[Any]:
        return _trained_on(self._model)

    @property
    def has_probabilities(self) -> bool:
        return isinstance(self._model.action_space, spaces.Discrete)

    def probabilities(self, observations: Any, context: Context) -> Array:
        actions = self.act(observations, context) - self.action_start
        return one_hot(actions, int(self._model.action_space.n))

    def act(self, observations: Any, context: Context) -> Array:
        masks = {"action_masks": context.mask} if self._takes_masks else {}
        actions, *state = self._predict(observations, **masks)
        if state and isinstance(state[0], tuple):
            raise PolicyError(
                f"{type(self._model).__name__}.predict returns a state, which would be lost. Write "
                "a Policy that keeps it, with first_memory and next_memory"
            )
        return actions

    def _predict(self, observations: Any, **options: Any) -> Any:
        for normalizer in self._normalizers:
            observations = normalizer.normalize_obs(observations)
        return self._model.predict(observations, deterministic=True, **options)


class _RecurrentPredictor(Predictor):
    """sb3-contrib's RecurrentPPO, whose one call gives both the action and the LSTM's state."""

    def first_memory(self, observations: Any) -> Any:
        return self._after(observations, None)

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        return self._after(observations, tuple(x.swapaxes(0, 1).copy() for x in memory["lstm"]))

    def act(self, observations: Any, context: Context) -> Array:
        return context.memory["actions"]

    def _after(self, observations: Any, state: Any) -> Any:
        actions, state = self._predict(observations, state=state)
        # Its state has the layers first, and a memory the episodes.
        return {"actions": actions, "lstm": tuple(x.swapaxes(0, 1) for x in state)}


def _trained_on(model: Any) -> Space[Any]:
    normalizers = normalizers_of(model)
    return (normalizers[0].venv if normalizers else model).observation_space


def normalizers_of(model: Any) -> list[Any]:
    """The model's VecNormalize wrappers that change observations, innermost first."""
    env: Any = getattr(model, "env", None)
    found: list[Any] = []
    # A model's file records that it had one, but the statistics are saved apart.
    last, raw = (getattr(model, name, None) for name in ("_last_obs", "_last_original_obs"))
    while hasattr(env, "venv"):
        if "norm_obs" in vars(env) and env.norm_obs:
            found.insert(0, env)
        env = env.venv
    if not found and raw is not None and last is not None and not _equal(last, raw):
        raise PolicyError(
            "this model was trained under VecNormalize, and was loaded without it. Load it with "
            "env=VecNormalize.load(path, venv), so that it sees observations as it did then"
        )
    return found


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return all(_equal(first[key], second[key]) for key in first)
    return np.shape(first) != np.shape(second) or np.array_equal(first, second)


def _fits(own: Space[Any], wanted: Space[Any]) -> bool:
    """Stable-Baselines3 stores an image space with its channels moved to the front."""
    if isinstance(own, spaces.Dict) and isinstance(wanted, spaces.Dict):
        return own.keys() == wanted.keys() and all(_fits(own[key], wanted[key]) for key in own)
    if isinstance(wanted, spaces.Box) and len(wanted.shape) == 3:
        return own.shape in (wanted.shape, (wanted.shape[2], *wanted.shape[:2]))
    unbounded = isinstance(wanted, spaces.Box) and not wanted.bounded_above.any()
    return own == wanted or (unbounded and same_structure(own, wanted))
