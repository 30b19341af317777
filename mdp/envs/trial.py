"""A short, seeded run of an env with random actions, by which two envs are compared.

Results folders store digests of these runs, so the actions and the form of the results are fixed.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from mdp._utils.spaces import choice_counts
from mdp.envs.model_env import Env
from mdp.envs.pettingzoo import Team, agent_mask
from mdp.envs.stepper import Stepper


def seeded_trial(env: Env, steps: int, *, seed_every_episode: bool = False) -> Iterator[Any]:
    """Take `steps` random available actions, and yield what `env` returns, without its infos.

    The env's action space is seeded too. A single-agent env may overwrite a result at its next
    step, so a caller that needs each as it was must copy it.

    Args:
        seed_every_episode: Seed every reset, and not only the first. A `Team`'s always are.
    """
    if isinstance(env, Team):
        yield from _team_trial(env, steps)
        return
    stepper = Stepper(env)
    env.action_space.seed(0)
    yield (stepper.record_reset(*env.reset(seed=0)),)
    for step in range(1, steps + 1):
        action = _random_action(env.action_space, stepper.mask)
        observation, reward, terminated, truncated, info = env.step(action)
        # The reward is not checked: without its wrappers, an env may give a vector.
        stepper.record_step(observation, 0.0, terminated, truncated, info)
        yield observation, reward, terminated, truncated
        if not stepper.running:
            yield (stepper.record_reset(*env.reset(seed=step if seed_every_episode else None)),)


def _team_trial(team: Team, steps: int) -> Iterator[Any]:
    action_space = copy.deepcopy(team.action_space)
    action_space.seed(0)
    masked = isinstance(action_space, spaces.Discrete)
    for step in range(steps):
        if step == 0 or not team.parallel.agents:
            observations, infos = team.reset(seed=step)
        actions = {}
        for agent in team.parallel.agents:
            mask = agent_mask(observations.get(agent), infos.get(agent)) if masked else None
            actions[agent] = _random_action(action_space, mask)
        observations, *outcome, infos = team.step(actions)
        yield copy.deepcopy([dict(by_agent) for by_agent in (observations, *outcome)])


def _random_action(space: spaces.Space[Any], mask: Any) -> Any:
    if mask is None or not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.sample()
    boundaries = np.cumsum(choice_counts(space))[:-1]
    masks: Any = tuple(np.split(np.array(mask, np.int8), boundaries))
    return space.sample(masks[0] if isinstance(space, spaces.Discrete) else masks)
