"""Stable-Baselines3 and sb3-contrib models as policies. Neither library is imported."""

import inspect
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.utils.env_checker import data_equivalence

from mdp._utils.arrays import Array
from mdp._utils.spaces import batch_row, batch_size, parts_of, same_structure
from mdp.envs.normalization import has_data, observation_statistics
from mdp.envs.problem import Problem
from mdp.envs.trial import seeded_trial
from mdp.errors import PolicyError
from mdp.policies.policy import Context, Policy, one_hot

# Random play of this length shows how far one step moves an observation, to within this factor.
_TRIAL_STEPS, _TRIAL_RESETS, _CHANGE_ALLOWANCE = 300, 20, 2


def is_sb3_model(candidate: Any) -> bool:
    """Whether `candidate` has the interface of a Stable-Baselines3 model or policy."""
    return hasattr(candidate, "predict") and hasattr(candidate, "action_space")


def sb3_policy(model: Any, observation_space: Space[Any], action_space: Space[Any]) -> Policy:
    """Return a trained model as a deterministic policy, for a problem with these spaces."""
    for kind, trained, given in (
        ("observation", training_space(model), observation_space),
        ("action", model.action_space, action_space),
    ):
        if not spaces_match(trained, given):
            raise PolicyError(
                f"the model was trained on the {kind}_space {trained}, and this problem has {given}"
            )
    is_recurrent = hasattr(getattr(model, "policy", model), "lstm_actor")
    return (_RecurrentSB3Policy if is_recurrent else _SB3Policy)(model, action_space)


class _SB3Policy(Policy):
    """Calls `predict`, on observations that are normalised as they were in training."""

    def __init__(self, model: Any, action_space: Space[Any]) -> None:
        self._model = model
        self._normalizers = normalizers_of(model)
        if self._normalizers and not spaces_match(
            model.observation_space, self._normalizers[-1].observation_space
        ):
            raise PolicyError(
                "a wrapper outside this model's VecNormalize, such as VecFrameStack, changed its "
                "observations, and is not applied here. Wrap the Gymnasium env instead, as with "
                "FrameStackObservation, and train under VecNormalize alone"
            )
        self.ignores_masks = "action_masks" not in inspect.signature(model.predict).parameters
        envs = getattr(getattr(getattr(model, "env", None), "unwrapped", None), "envs", None)
        if envs and has_data(statistics := observation_statistics(envs[0])):
            self._env_statistics = statistics
        self.action_start = int(np.min(getattr(action_space, "start", 0)))

    @property
    def input_space(self) -> Space[Any]:
        return training_space(self._model)

    @property
    def has_probabilities(self) -> bool:
        return isinstance(self._model.action_space, spaces.Discrete)

    def probabilities(self, observations: Any, context: Context) -> Array:
        indices = self.act(observations, context) - self.action_start
        return one_hot(indices, int(self._model.action_space.n))

    def act(self, observations: Any, context: Context) -> Array:
        options = {} if self.ignores_masks else {"action_masks": context.mask}
        actions, *state = self._predict(observations, **options)
        if state and isinstance(state[0], tuple):
            raise PolicyError(
                f"{self._display_name}.predict returns a state, which would be lost. Write a "
                "Policy that keeps it, with first_memory and next_memory"
            )
        return actions

    def _predict(self, observations: Any, **options: Any) -> Any:
        for normalizer in self._normalizers:
            observations = normalizer.normalize_obs(observations)
        return self._model.predict(observations, deterministic=True, **options)

    @property
    def _display_name(self) -> str:
        return type(self._model).__name__


class _RecurrentSB3Policy(_SB3Policy):
    """RecurrentPPO. One call gives the action and the LSTM's state, so the memory holds both.

    The LSTM's state has the layers on axis 0, whereas a memory has the episodes there.
    """

    def first_memory(self, observations: Any) -> Any:
        return self._step(observations, None)

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        return self._step(observations, tuple(x.swapaxes(0, 1).copy() for x in memory["lstm"]))

    def act(self, observations: Any, context: Context) -> Array:
        return context.memory["actions"]

    def _step(self, observations: Any, state: Any) -> Any:
        actions, state = self._predict(observations, state=state)
        return {"actions": actions, "lstm": tuple(x.swapaxes(0, 1) for x in state)}


def training_space(model: Any) -> Space[Any]:
    """Return the observation space that the model was trained on, before any normalisation."""
    normalizers = normalizers_of(model)
    return (normalizers[0].venv if normalizers else model).observation_space


def spaces_match(trained: Space[Any], given: Space[Any]) -> bool:
    """Whether a model that was trained on one space can be used on another."""
    if isinstance(trained, spaces.Dict) and isinstance(given, spaces.Dict):
        same_keys = trained.keys() == given.keys()
        return same_keys and all(spaces_match(trained[key], given[key]) for key in trained)
    if isinstance(given, spaces.Box) and len(given.shape) == 3:
        # Stable-Baselines3 stores an image space with its channels moved to the front.
        return trained.shape in (given.shape, (given.shape[2], *given.shape[:2]))
    is_unbounded = isinstance(given, spaces.Box) and not given.bounded_above.any()
    return trained == given or (is_unbounded and same_structure(trained, given))


def normalizers_of(model: Any) -> list[Any]:
    """Return the model's VecNormalize wrappers that change observations, innermost first."""
    env: Any = getattr(model, "env", None)
    normalizers: list[Any] = []
    while hasattr(env, "venv"):
        if "norm_obs" in vars(env) and env.norm_obs:
            normalizers.insert(0, env)
        env = env.venv
    return normalizers


def check_normalizer(model: Any, problem: Problem) -> None:
    """Refuse a model that was trained on normalised observations, and has lost the statistics."""
    if _lost_normalizer(model, problem):
        raise PolicyError(
            "this model was trained under VecNormalize, and was loaded without its statistics. "
            "Load it with env=VecNormalize.load(path, venv), so that it gets observations as it "
            "did in training, or with env=VecNormalize(venv, norm_obs=False) if only rewards "
            "were normalised"
        )


def _lost_normalizer(model: Any, problem: Problem) -> bool:
    """The statistics are saved apart from a model, whose own file holds only indirect evidence.

    `_last_obs` is the latest observation as the network saw it, and is cleared by `set_env` and by
    `load(env=...)`. `_last_original_obs` is a raw observation. An on-policy model stores one only
    under VecNormalize. An off-policy model always does: the latest one under VecNormalize, and
    otherwise the one before.
    """
    last, raw = (getattr(model, name, None) for name in ("_last_obs", "_last_original_obs"))
    has_learned_on_its_env = last is not None and hasattr(model, "_logger")
    if raw is None or has_learned_on_its_env:
        return False
    if (normalizer := model.get_vec_normalize_env()) is not None:
        statistics: list[Any] = parts_of(normalizer.obs_rms) if normalizer.norm_obs else []
        return any(each.count < 1 and not each.mean.any() for each in statistics)
    space = model.observation_space
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    if not any(isinstance(part, spaces.Box) and part.dtype != np.uint8 for part in parts):
        return False
    if last is not None and data_equivalence(last, raw, exact=True):
        return False
    if not hasattr(model, "replay_buffer"):
        return True
    if last is None or not same_structure(space, problem.observation_space):
        return False
    return not _could_follow(raw, last, space, problem)


def _could_follow(before: Any, after: Any, space: Space[Any], problem: Problem) -> bool:
    """Whether one batch of observations could be a step, or a reset, after another in the env."""
    if any(a.dtype != b.dtype for a, b in zip(parts_of(before), parts_of(after), strict=True)):
        return False  # VecNormalize casts to float32.
    earlier, later = (
        np.array([spaces.flatten(space, batch_row(x, i)) for i in range(batch_size(x))], float)
        for x in (before, after)
    )
    try:
        with problem.another_env() as env:
            trial = [
                (np.array(spaces.flatten(space, observation), float), not outcome)
                for observation, *outcome in seeded_trial(env, _TRIAL_STEPS)
            ]
            starts = np.array([spaces.flatten(space, env.reset()[0]) for _ in range(_TRIAL_RESETS)])
    except ValueError:  # The env cannot be copied.
        return True
    seen, is_first = map(np.array, zip(*trial, strict=True))
    if (_fits(earlier, seen, space) & ~_fits(later, seen, space)).any():
        return False
    largest_change = np.abs(np.diff(seen, axis=0))[~is_first[1:]].max(axis=0)
    varies = largest_change > 0
    # A trained policy may move faster than a random one, so only most coordinates need agree.
    jumps = (np.abs(later - earlier) > _CHANGE_ALLOWANCE * largest_change) & varies
    is_step = 2 * jumps.sum(axis=1) < max(varies.sum(), 1)
    is_start = (np.abs(later - starts.mean(axis=0)) <= np.ptp(starts, axis=0))[:, varies].all(
        axis=1
    )
    return bool((is_step | is_start).all())


def _fits(rows: Array, seen: Array, space: Space[Any]) -> Array:
    """Whether each flat observation is in the space, with any (cos, sin) pair still of length 1."""

    def on_circle(x: Array) -> Array:
        return np.isclose(np.hypot(x[:, :-1], x[:, 1:]), 1, atol=1e-4)

    box: Any = spaces.flatten_space(space)
    angles = on_circle(seen).all(axis=0) & (seen[:, 1:] % 1 != 0).any(axis=0)
    return ((box.low <= rows) & (rows <= box.high)).all(axis=1) & on_circle(rows)[:, angles].all(1)
