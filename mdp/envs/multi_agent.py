"""Stepping an env of many agents, each of which has an episode of its own within the team's."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from mdp.envs.model_env import Env
from mdp.envs.pettingzoo import Team, mask_of
from mdp.envs.stepper import Stepper, checked_reward
from mdp.errors import ModelError


class Member(Stepper):
    """One agent, from when it enters until it finishes.

    Attributes:
        reward, terminated: Of its latest step.
    """

    def __init__(self, name: Any, spaces: Env) -> None:
        super().__init__(spaces)
        self.name, self.reward, self.terminated = name, 0.0, False


class TeamStepper(Stepper):
    """The episodes of a Team. A reward is the sum of all agents', and an action a list of theirs.

    The episode ends when no agent is left. It counts as cut short if any agent's part was.

    Attributes:
        members: The agents that act next.
    """

    env: Team
    takes_teams = True

    def __init__(self, env: Team, limit: int | None = None) -> None:
        super().__init__(env, limit)
        self.members: list[Member] = []
        self._spaces: Env = gym.Env()
        self._spaces.observation_space = env.observation_space
        self._spaces.action_space = env.action_space
        self._cut = False

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        for member, own in zip(self.members, action, strict=True):
            member.action = own
        return super().step({member.name: member.action for member in self.members})

    def began(self, observation: Any, info: Any) -> Any:
        self.observation, self.members, self._cut = observation, [], False
        self._admit(info, set())
        if not self.members:
            raise ModelError("this parallel env has no agents after its reset")
        self.length, self.earned, self.running = 0, 0.0, True
        return observation

    def took(
        self, observation: Any, paid: Any, terminated: Any, truncated: Any, info: Any
    ) -> tuple[Any, float, bool, bool]:
        # An agent may be paid as it enters, or after it has finished.
        reward = sum(checked_reward(each, self.observation) for each in paid.values())
        self.observation, self.length, self.earned = (
            observation,
            self.length + 1,
            self.earned + reward,
        )
        self._steps += 1
        finished = {name for flags in (terminated, truncated) for name in flags if flags[name]}
        present, out_of_time = set(self.env.parallel.agents), self.length == self.limit
        for member in self.members:
            name, goes_on = member.name, member.name not in finished
            if name not in paid or (goes_on and not (name in present and name in observation)):
                raise ModelError(
                    f"{name!r} acted, so the env owes it a reward, and unless it has terminated or "
                    "been truncated, an observation and a place in env.agents"
                )
            seen = observation.get(name, member.observation)
            mask = mask_of(seen, info.get(name))
            own = {"action_mask": mask} if mask is not None and (goes_on or np.any(mask)) else {}
            ends = terminated.get(name, False), out_of_time or not goes_on
            _, member.reward, member.terminated, cut = member.took(seen, paid[name], *ends, own)
            self._cut |= cut
        self.members = [member for member in self.members if member.running]
        self._admit(info, finished)
        if out_of_time and self.members:
            self.members, self._cut = [], True
        self.running = bool(self.members)
        ended = not self.running
        return observation, reward, ended and not self._cut, ended and self._cut

    def _admit(self, info: Any, finished: set[Any]) -> None:
        known = finished | {member.name for member in self.members}
        for name in self.env.parallel.agents:
            if name in known:
                continue
            if name not in self.observation:
                raise ModelError(f"{name!r} is among env.agents, and was given no observation")
            self.members.append(member := Member(name, self._spaces))
            seen = self.observation[name]
            member.began(seen, {"action_mask": mask_of(seen, info.get(name))})


def stepper_for(env: Env, limit: int | None = None) -> Stepper:
    """A stepper for one agent's env, or for a Team."""
    return TeamStepper(env, limit) if isinstance(env, Team) else Stepper(env, limit)
