"""Resetting and stepping envs, for training, scoring, logging and plotting alike.

A `Stepper` checks what an env returns, reads its action masks and truncates its episodes. A
`TeamStepper` does the same for each agent of a PettingZoo parallel env.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.keywords import takes_arguments
from mdp._utils.spaces import choice_counts
from mdp.envs.generators import mix_in_seed, own_generators
from mdp.envs.model_env import Env, ModelEnv, POMDPEnv, layers, model_of, time_limit
from mdp.envs.pettingzoo import Team, agent_mask
from mdp.errors import ModelError
from mdp.models.model import MDP


def training_limit(model: MDP | None) -> int:
    """The step at which a training episode is truncated: late, if the problem sets no limit."""
    if model is None:
        return 10_000
    return model.time_limit or max(1_000, 100 * model.n_states)


class Stepper:
    """Runs the episodes of one env, and tracks the current one.

    Attributes:
        observation: The latest one. The env may overwrite it at the next step.
        mask: The available actions, or None if the env gave no mask, so that all are. It comes
            from `info["action_mask"]`, or else from sb3-contrib's `action_masks()`. For
            MultiDiscrete actions it lists each coordinate's choices in turn.
        mask_is_binding: Whether a masked action is an error, as it is in a model's env. Any
            other env deals with one itself: Taxi's mask is only advice.
        memories: What each policy with memory has stored about this episode. A reset clears it.
        action: The latest one that was taken.
        length, episode_return: The episode's steps so far, and the sum of their rewards.
        running: Whether an episode is in progress, so that `step` may be called.
        limit: The step at which an episode is truncated, if the env has not done so.
    """

    accepts_teams = False

    def __init__(self, env: Env, limit: int | None = None) -> None:
        if isinstance(env, Team) and not self.accepts_teams:
            raise TypeError(
                "this takes an env of one agent. A parallel env is for evaluate, compare, and deep "
                "agents such as DQN, PPO and DDPG"
            )
        self.env, self.limit = env, limit
        self.observation: Any = None
        self.action: Any = None
        self.mask: Array | None = None
        self.length, self.episode_return, self.running = 0, 0.0, False
        self.choice_counts = choice_counts(env.action_space)
        self._mask_method = mask_method(env) if self.choice_counts else None
        self.mask_is_binding = isinstance(env.unwrapped, ModelEnv | POMDPEnv)
        self._was_seeded = False
        self._paused_state: list[Any] | None = None
        self._seed, self._steps_since_seed = 0, 0
        self.memories: list[Any] = []

    @classmethod
    def for_training(cls, env: Env) -> Stepper:
        """A stepper whose episodes are always truncated at some step."""
        return cls(env, time_limit(env) or training_limit(model_of(env)))

    def reset(self, seed: int | None = None) -> Any:
        """Start an episode, and return its first observation."""
        if seed is None:
            return self.record_reset(*self.env.reset())
        self._seed, self._steps_since_seed = seed, 0
        if not self._was_seeded:
            self._was_seeded = True
            for generator in own_generators(self.env):
                mix_in_seed(generator, seed)
        try:
            first = self.env.reset(seed=seed)
        except (OverflowError, TypeError, ValueError):
            # Gymnasium allows any seed, but many envs pass it to RandomState or to a C int.
            first = self.env.reset(seed=seed % 2**31)
        return self.record_reset(*first)

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """Return (observation, reward, terminated, truncated). At most one flag is set."""
        self.running = False  # If the env raises, its state is unknown.
        self.action = action
        return self.record_step(*self.env.step(action))

    def record_reset(self, observation: Any, info: dict[str, Any]) -> Any:
        """Like `reset`, given the result of an env that was reset elsewhere."""
        self.observation = observation
        self._read_mask(info)
        self.length, self.episode_return, self.running = 0, 0.0, True
        self.memories.clear()
        return observation

    def record_step(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any]
    ) -> tuple[Any, float, bool, bool]:
        """Like `step`, given the result of an env that was stepped elsewhere."""
        reward = _checked_reward(reward, self.observation)
        self.observation = observation
        self.length += 1
        self.episode_return += reward
        self._steps_since_seed += 1
        if terminated:
            self.mask, self.running = None, False
            return observation, reward, True, False
        self._read_mask(info)
        self.running = not (truncated or self.length == self.limit)
        return observation, reward, False, not self.running

    def pause(self) -> None:
        """Record the env's state, before other code may use the env."""
        self._paused_state = _summarize_env(self.env)

    def resume(self) -> bool:
        """If the env was stepped or changed since `pause`, start a new episode and return True."""
        paused_state, self._paused_state = self._paused_state, None
        if paused_state is None or paused_state == _summarize_env(self.env):
            return False
        self.reset(self._seed + self._steps_since_seed)
        return True

    def _read_mask(self, info: dict[str, Any]) -> None:
        counts = self.choice_counts
        given = info.get("action_mask") if counts else None
        if given is None and self._mask_method is not None:
            given = self._mask_method()
        if given is None:
            self.mask = None
            return
        if len(counts) == 1:
            mask = np.array(given, bool).ravel()
            any_available = bool(np.count_nonzero(mask))
        else:
            mask = np.hstack(given).astype(bool)
            any_available = all(part.any() for part in np.split(mask, np.cumsum(counts)[:-1]))
        if not any_available or len(mask) != sum(counts):
            raise ModelError(
                f"in state {self.observation!r} the env's action_mask is {given}: it needs "
                f"{sum(counts)} entries, and allows no action only once the episode has terminated"
            )
        self.mask = mask


class MemberStepper(Stepper):
    """The episode of one agent of a team, from when it enters until it finishes.

    Attributes:
        reward, terminated: Of its latest step.
    """

    def __init__(self, name: Any, spaces_only: Env) -> None:
        super().__init__(spaces_only)
        self.name, self.reward, self.terminated = name, 0.0, False


class TeamStepper(Stepper):
    """Runs the episodes of a Team. An action is a list of its agents', and a reward their sum.

    The episode ends when no agent is left. It counts as truncated if any agent's was.

    Attributes:
        members: The agents that act next.
    """

    env: Team
    accepts_teams = True

    def __init__(self, env: Team, limit: int | None = None) -> None:
        super().__init__(env, limit)
        self.members: list[MemberStepper] = []
        self._spaces_only: Env = gym.Env()
        self._spaces_only.observation_space = env.observation_space
        self._spaces_only.action_space = env.action_space
        self._truncated = False

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        for member, member_action in zip(self.members, action, strict=True):
            member.action = member_action
        return super().step({member.name: member.action for member in self.members})

    def record_reset(self, observation: Any, info: Any) -> Any:
        self.observation, self.members, self._truncated = observation, [], False
        self._add_new_members(info, set())
        if not self.members:
            raise ModelError("this parallel env has no agents after its reset")
        self.length, self.episode_return, self.running = 0, 0.0, True
        return observation

    def record_step(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> tuple[Any, float, bool, bool]:
        """Each argument is a dict by agent."""
        # An agent may get a reward as it enters, or after it has finished.
        total = sum(_checked_reward(each, self.observation) for each in reward.values())
        self.observation = observation
        self.length += 1
        self.episode_return += total
        self._steps_since_seed += 1
        finished = {name for flags in (terminated, truncated) for name in flags if flags[name]}
        present, at_limit = set(self.env.parallel.agents), self.length == self.limit
        for member in self.members:
            name, continues = member.name, member.name not in finished
            if name not in reward or (continues and not (name in present and name in observation)):
                raise ModelError(
                    f"{name!r} acted, so the env must give it a reward and, unless it has "
                    "terminated or been truncated, an observation and a place in env.agents"
                )
            own_observation = observation.get(name, member.observation)
            mask = agent_mask(own_observation, info.get(name))
            # An agent that has finished may have no available action.
            own_info = {"action_mask": mask if continues or np.any(mask) else None}
            flags = terminated.get(name, False), at_limit or not continues
            _, member.reward, member.terminated, was_truncated = member.record_step(
                own_observation, reward[name], *flags, own_info
            )
            self._truncated |= was_truncated
        self.members = [member for member in self.members if member.running]
        self._add_new_members(info, finished)
        if at_limit and self.members:
            self.members, self._truncated = [], True
        self.running = bool(self.members)
        ended = not self.running
        return observation, total, ended and not self._truncated, ended and self._truncated

    def _add_new_members(self, info: Any, finished: set[Any]) -> None:
        known = finished | {member.name for member in self.members}
        for name in self.env.parallel.agents:
            if name in known:
                continue
            if name not in self.observation:
                raise ModelError(f"{name!r} is among env.agents, and was given no observation")
            member, observation = MemberStepper(name, self._spaces_only), self.observation[name]
            self.members.append(member)
            mask = agent_mask(observation, info.get(name))
            member.record_reset(observation, {"action_mask": mask})


def stepper_for(env: Env, limit: int | None = None) -> Stepper:
    """A stepper for a single-agent env, or for a Team."""
    return TeamStepper(env, limit) if isinstance(env, Team) else Stepper(env, limit)


def mask_method(env: Env) -> Callable[[], Any] | None:
    """The env's `action_masks`, found as sb3-contrib finds it, if it takes no arguments."""
    try:
        method = env.get_wrapper_attr("action_masks")
    except AttributeError:
        return None
    return method if takes_arguments(method, 0) else None


def to_env_actions(actions: Any, space: Space[Any]) -> Sequence[Any]:
    """A batch of actions, as `env.step` takes them: some envs need a Discrete one to be an int."""
    return actions.tolist() if isinstance(space, spaces.Discrete) else actions


def _checked_reward(given: Any, state: Any) -> float:
    """The reward that an env gave in `state`, as a finite float."""
    reward = given
    if type(given) is not float:
        try:
            reward = float(given.item() if hasattr(given, "item") else given)
        except (TypeError, ValueError, RuntimeError):
            raise ModelError(f"a reward is one number, and the env gave {given!r}") from None
    if not math.isfinite(reward):
        raise ModelError(
            f"the env gave a reward of {reward} in state {state!r}, which is not finite"
        )
    return reward


def _summarize_env(env: Env) -> list[Any]:
    """A comparable summary of an env's small attributes, which stepping it changes."""
    return [_summarize(vars(layer), depth=3) for layer in layers(env)]


def _summarize(value: Any, depth: int) -> Any:
    """The limits on depth and size bound the cost, since this runs at every pause."""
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
            return [_summarize(item, depth - 1) for item in value.values()]
        case list() | tuple() | deque() if depth and len(value) <= 20:
            return [_summarize(item, depth - 1) for item in value]
        case list() | deque() | set() | dict():
            return len(value)
    # A model and its parts never change, but they fill in their caches.
    if depth == 0 or type(value).__module__.startswith("mdp."):
        return None
    return _summarize(getattr(value, "__dict__", None), depth - 1)
