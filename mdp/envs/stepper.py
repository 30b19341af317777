"""The one place where envs are reset and stepped, for training, scoring, logging and plotting."""

from __future__ import annotations

import inspect
import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import choice_counts
from mdp.envs.model_env import Env, layers, model_of, time_limit
from mdp.envs.pettingzoo import Team
from mdp.errors import ModelError
from mdp.models.model import MDP


def training_limit(model: MDP | None) -> int:
    """The step at which a training episode restarts: long, if the problem sets no limit."""
    if model is None:
        return 10_000
    return model.time_limit or max(1_000, 100 * model.n_states)


class Stepper:
    """The episodes of one env, with all that is known of the one under way.

    Attributes:
        observation: The latest one. The env may write over it at the next step.
        mask: The actions allowed now, or None if the env did not say, which allows all. It comes
            from `info["action_mask"]`, or else from sb3-contrib's `action_masks()`. For
            MultiDiscrete actions it lists each coordinate's choices in turn.
        mask_is_binding: Whether the mask came from `info`, so that a masked action is an error.
        memories: What each policy with memory keeps about this episode. A reset clears it.
        action: The latest one that was taken.
        length, earned: The episode's steps so far, and the sum of their rewards.
        running: Whether an episode is under way, so that `step` may be called.
        limit: The step at which an episode is cut, if the env has not done so.
    """

    takes_teams = False

    def __init__(self, env: Env, limit: int | None = None) -> None:
        if isinstance(env, Team) and not self.takes_teams:
            raise TypeError(
                "this takes an env of one agent. A parallel env is for evaluate, compare, and deep "
                "agents such as DQN, PPO and DDPG"
            )
        self.env, self.limit = env, limit
        self.observation: Any = None
        self.action: Any = None
        self.mask: Array | None = None
        self.length, self.earned, self.running = 0, 0.0, False
        self.choice_counts = choice_counts(env.action_space)
        self._masks = mask_method(env) if self.choice_counts else None
        self.mask_is_binding = False
        self._mark: list[Any] | None = None
        self._seed, self._steps = 0, 0
        self.memories: list[Any] = []

    @classmethod
    def for_training(cls, env: Env) -> Stepper:
        """A stepper whose episodes are sure to be cut at some point."""
        return cls(env, time_limit(env) or training_limit(model_of(env)))

    def reset(self, seed: int | None = None) -> Any:
        """Start an episode, and return its first observation."""
        if seed is None:
            return self.began(*self.env.reset())
        self._seed, self._steps = seed, 0
        try:
            first = self.env.reset(seed=seed)
        except (OverflowError, TypeError, ValueError):
            # Gymnasium allows any seed, but many envs hand it to RandomState or to a C int.
            first = self.env.reset(seed=seed % 2**31)
        return self.began(*first)

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """Return the observation, the reward, and whether the episode terminated or was cut."""
        self.running = False  # If the env raises, it is in a state that we did not see.
        self.action = action
        return self.took(*self.env.step(action))

    def began(self, observation: Any, info: dict[str, Any]) -> Any:
        """The second half of `reset`, for an env that was reset in another process."""
        self.observation = observation
        self._read_mask(info)
        self.length, self.earned, self.running = 0, 0.0, True
        self.memories.clear()
        return observation

    def took(
        self, observation: Any, paid: Any, terminated: Any, truncated: Any, info: dict[str, Any]
    ) -> tuple[Any, float, bool, bool]:
        """The second half of `step`, for an env that was stepped in another process."""
        reward = checked_reward(paid, self.observation)
        self.observation = observation
        self.length += 1
        self.earned += reward
        self._steps += 1
        if terminated:
            self.mask, self.running = None, False
            return observation, reward, True, False
        self._read_mask(info)
        self.running = not (truncated or self.length == self.limit)
        return observation, reward, False, not self.running

    def pause(self) -> None:
        """Note where the env stands, before others may have it."""
        self._mark = mark(self.env)

    def resume(self) -> bool:
        """If the env was played or changed since `pause`, start a new episode and return True."""
        noted, self._mark = self._mark, None
        if noted is None or noted == mark(self.env):
            return False
        self.reset(self._seed + self._steps)
        return True

    def _read_mask(self, info: dict[str, Any]) -> None:
        given = info.get("action_mask") if self.choice_counts else None
        self.mask_is_binding = given is not None
        if given is None and self._masks is not None:
            given = self._masks()
        if given is None:
            self.mask = None
            return
        if len(self.choice_counts) == 1:
            mask = np.array(given, bool).ravel()
            allows = bool(np.count_nonzero(mask))
        else:
            mask = np.hstack(given).astype(bool)
            allows = all(part.any() for part in np.split(mask, np.cumsum(self.choice_counts)[:-1]))
        if not allows or len(mask) != sum(self.choice_counts):
            raise ModelError(
                f"in state {self.observation!r} the env's action_mask is {given}: it needs "
                f"{sum(self.choice_counts)} entries, and allows no action only once the episode "
                "has terminated"
            )
        self.mask = mask


def as_commands(actions: Any, space: Space[Any]) -> Sequence[Any]:
    """Some envs use a Discrete action as a dict's key, or require a Python int."""
    return actions.tolist() if isinstance(space, spaces.Discrete) else actions


def mask_method(env: Env) -> Callable[[], Any] | None:
    """`action_masks`, found as sb3-contrib finds it, if it can be called as that calls it."""
    try:
        method = env.get_wrapper_attr("action_masks")
        inspect.signature(method).bind()
    except (AttributeError, TypeError):
        return None
    return method


def checked_reward(paid: Any, state: Any) -> float:
    """What an env paid in `state`, as a finite number."""
    reward = paid if type(paid) is float else _number(paid)
    if not math.isfinite(reward):
        raise ModelError(
            f"the env paid a reward of {reward} in state {state!r}, which is not finite"
        )
    return reward


def _number(reward: Any) -> float:
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError, RuntimeError):
        raise ModelError(f"a reward is one number, and the env paid {reward!r}") from None


def mark(env: Env) -> list[Any]:
    """A summary of where `env` stands, from its small attributes, which playing it changes."""
    return [_summary(vars(layer), depth=3) for layer in layers(env)]


def _summary(value: Any, depth: int) -> Any:
    match value:
        case int() | float() | str() | np.generic() | None:
            return repr(value)
        case np.ndarray() if value.size <= 100_000:
            return value.tobytes()
        case np.random.Generator():
            return repr(value.bit_generator.state)
        case gym.Env() | gym.Space():
            return None
        case dict() if depth and len(value) <= 100:
            return [_summary(item, depth - 1) for item in value.values()]
        case list() | tuple() | deque() if depth and len(value) <= 20:
            return [_summary(item, depth - 1) for item in value]
        case list() | deque() | set() | dict():
            return len(value)
    # A model and its parts never change, but fill in their caches.
    ours = type(value).__module__.startswith("mdp.")
    return depth and not ours and _summary(getattr(value, "__dict__", None), depth - 1)
