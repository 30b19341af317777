"""An MDP or a POMDP as a Gymnasium env, and the model, time limit and wrappers behind any env."""

import copy
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from mdp._utils.checks import check_choice
from mdp._utils.spaces import Numbering
from mdp.envs.pettingzoo import Team
from mdp.errors import ModelError, warn
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.models.sampling import draw_by_scan

Env: TypeAlias = gym.Env[Any, Any]

# These change neither the transitions nor the rewards.
_TRANSPARENT_WRAPPERS = {
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}


class ModelEnv(gym.Env[Any, Any]):
    """Samples `model`. Observations and actions are the indices of its states and actions.

    A model with `observations` returns those instead, and takes the actions of its original env.

    `info["action_mask"]` holds the available actions. Episodes start in non-terminal states and
    are truncated at the model's time limit. Gymnasium requires `step` to accept the whole action
    space, so an unavailable action warns, leaves the state unchanged and gives the model's lowest
    reward (at most 0). `render_mode` is None, "ansi" or, on a grid, "rgb_array".
    """

    def __init__(self, model: MDP, *, render_mode: str | None = None) -> None:
        # The names of these attributes are part of the digest that results folders store.
        modes = ["ansi"] if model.grid is None else ["ansi", "rgb_array"]
        self.metadata = {"render_modes": modes, "render_fps": 4}
        self.render_mode = render_mode and check_choice("render_mode", render_mode, modes)
        self.model = model
        self.observation_space = gym.spaces.Discrete(model.n_states)
        self.action_space = gym.spaces.Discrete(model.n_actions)
        self._table = model.observations
        self.state = 0
        self.elapsed = 0
        self.ended = True
        self._masks = model.available
        if self._table is not None:
            original_spaces = self._table.space, self._table.action_space
            self.observation_space, self.action_space = copy.deepcopy(original_spaces)
            self._actions = Numbering(self.action_space)
            self._masks = self._actions.separate(model.available)
        self._masks = self._masks.view(np.int8)
        self._endings = np.flatnonzero(model.outcomes.unrolled.terminated())
        self._start = np.cumsum(model.start * ~model.terminal)
        if self._start[-1] == 0:
            raise ValueError("this model always starts in a terminal state, so it has no episodes")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=None if seed is None else int(seed))
        draw = self.np_random.random() * self._start[-1]
        self.state = int(self._start.searchsorted(draw, side="right"))
        self.elapsed, self.ended = 0, False
        return self.observe(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.ended:
            raise gym.error.ResetNeeded("no episode is running: call reset() first")
        model, outcomes = self.model, self.model.outcomes.unrolled
        if self._table is not None:
            action = self._actions(action)
        if not 0 <= action < outcomes.n_actions or action != int(action):
            raise ValueError(f"action {action} is not an index from 0 to {model.n_actions - 1}")
        pair = self.state * outcomes.n_actions + int(action)
        outcome, stop = outcomes.indptr[pair : pair + 2].tolist()
        reward = self._unavailable_action_reward() if outcome == stop else 0.0
        while outcome < stop:  # Once for each stage.
            outcome = draw_by_scan(outcomes.probabilities, outcome, stop, self.np_random.random())
            rewards = outcomes.outcome_rewards
            reward += outcomes.rewards.item(pair) if rewards is None else rewards.item(outcome)
            self.state = outcomes.successors.item(outcome)
            self.ended = self.state == outcomes.n_states
            if self.ended:
                self.state = outcomes.ended_in.item(self._endings.searchsorted(outcome))
            if self.state < self._start.size:
                break
            pair = model.available.size + self.state - model.n_states
            outcome, stop = outcomes.indptr[pair : pair + 2].tolist()
        self.elapsed += 1
        truncated = model.time_limit is not None and self.elapsed >= model.time_limit
        return self.observe(), reward, self.ended, truncated, self._info()

    def observe(self) -> Any:
        """The observation of the current state."""
        return self.state if self._table is None else self._table[self.state]

    def render(self) -> Any:
        grid = self.model.grid
        if self.render_mode is None:
            return None
        if grid is None:
            return f"state {self.model.state_labels[self.state]!r}"
        return grid.text(self.state) if self.render_mode == "ansi" else grid.image(self.state)

    def action_masks(self) -> NDArray[np.bool_]:
        """The actions available now, as sb3-contrib asks for them."""
        return self._masks[self.state].astype(bool)

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self._masks[self.state].copy()}

    def _unavailable_action_reward(self) -> float:
        warn(
            "an unavailable action was taken, so the env kept its state and gave its lowest "
            'reward: choose among info["action_mask"]'
        )
        return float(self.model.outcomes.rewards.min(initial=0.0))


class POMDPEnv(gym.Env[Any, Any]):
    """Samples `pomdp`, as `ModelEnv` samples its model, and hides the state.

    With a sensor, an observation is an index into `observation_labels`, or O if there is none,
    as at reset. Without one it is the model's own observation.

    Attributes:
        hidden: The model's env, whose `state` is the true one.
    """

    def __init__(self, pomdp: POMDP, *, render_mode: str | None = None) -> None:
        self.pomdp, self.hidden = pomdp, ModelEnv(pomdp.model, render_mode=render_mode)
        self.metadata, self.render_mode = self.hidden.metadata, self.hidden.render_mode
        self.action_space = self.hidden.action_space
        self.observation_space = self.hidden.observation_space
        if not pomdp._observes_start:
            self.observation_space = gym.spaces.Discrete(pomdp.n_observations + 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=None if seed is None else int(seed))
        self.hidden.np_random = self.np_random
        observation, info = self.hidden.reset()
        return observation if self.pomdp._observes_start else self.pomdp.n_observations, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.hidden.np_random = self.np_random
        observation, reward, terminated, truncated, info = self.hidden.step(action)
        if not self.pomdp._observes_start:
            sensor, observation = self.pomdp._matrix(int(action)), self.pomdp.n_observations
            first, stop = sensor.indptr[self.hidden.state : self.hidden.state + 2].tolist()
            if first < stop:
                observation = sensor.indices.item(
                    draw_by_scan(sensor.data, first, stop, self.np_random.random())
                )
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return self.hidden.render()

    def action_masks(self) -> NDArray[np.bool_]:
        """The actions available now, as sb3-contrib asks for them."""
        return self.hidden.action_masks()


def time_limit(env: Env) -> int | None:
    """The step at which `env` truncates its episodes, if it declares one."""
    limits = [x._max_episode_steps for x in layers(env) if isinstance(x, gym.wrappers.TimeLimit)]
    core = env.unwrapped
    model = core.pomdp.model if isinstance(core, POMDPEnv) else model_of(env)
    if model is not None and model.time_limit is not None:
        limits.append(model.time_limit)
    return min(limits, default=None)


def model_of(env: Env) -> MDP | None:
    """The model that `env` samples, if it came from `MDP.as_env`."""
    return env.unwrapped.model if isinstance(env.unwrapped, ModelEnv) else None


def layers(env: Env) -> list[Env]:
    """`env` and everything that it wraps, outermost first."""
    if isinstance(env, Team):
        return env.layers()
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def check_wrappers(env: Env, name: str) -> None:
    """Raise ModelError if a wrapper may change what `env` does, other than its time limit."""
    if isinstance(env, Team):
        raise ModelError(f"{name} has many agents, and a model has one")
    for cls in map(type, layers(env)[:-1]):
        transparent = (
            cls.__module__.startswith("gymnasium.") and cls.__name__ in _TRANSPARENT_WRAPPERS
        )
        if not transparent and any(
            getattr(cls, x) != getattr(gym.Wrapper, x) for x in ("step", "reset")
        ):
            raise ModelError(
                f"{name} is wrapped in {cls.__name__}, which its model does not include. Pass "
                "the env without that wrapper"
            )
