"""An env that replays given episodes, so that update rules can be tested on literal numbers."""

import gymnasium as gym
from gymnasium.spaces import Discrete

from mdp import MDP
from mdp.training.registry import METHODS, TABULAR

LEARNERS = [method.load() for method in METHODS.values() if method.family == TABULAR]


class Tape(gym.Env):
    """An episode is [state, reward, state, reward, ...]; a final state means truncation."""

    def __init__(self, episodes, *, observations=None, actions=None, masks=None):
        self.observation_space = observations or Discrete(4)
        self.action_space = actions or Discrete(1)
        self.episodes, self.masks, self.played, self.taken = episodes, masks, 0, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, *self.rest = self.episodes[self.played % len(self.episodes)]
        self.played += 1
        return self.state, self._info()

    def step(self, action):
        assert self.action_space.contains(action)
        self.taken.append((self.state, action))
        reward, terminated = self.rest.pop(0), not self.rest
        if not terminated:
            self.state = self.rest.pop(0)
        return self.state, reward, terminated, not self.rest, self._info()

    def _info(self):
        return {} if self.masks is None else {"action_mask": self.masks[self.state]}


class Forced(Tape):
    """A tape with three actions, on which a state is written with those it allows, as "1ab"."""

    def __init__(self, *episodes):
        super().__init__(episodes, actions=Discrete(3))
        self.n_steps = sum(len(episode) // 2 for episode in episodes)

    def reset(self, *, seed=None, options=None):
        written, info = super().reset(seed=seed)
        return int(written[0]), info

    def step(self, action):
        written, *rest = super().step(action)
        return int(written[0]), *rest

    def _info(self):
        return {"action_mask": [name in self.state for name in "abc"]}


def loop(*, discount=0.9, time_limit=5):
    """One state that gives a reward of 1 for ever."""
    model = MDP.from_transitions([(0, 0, 0, 1.0, 1.0)], discount=discount)
    return model.replace(time_limit=time_limit)


def uneven():
    """State 0 lacks action 1. The optimal values are [-14, -10]."""
    rows = [(0, 0, 1, 1.0, -5.0), (1, 0, 1, 1.0, -1.0), (1, 1, 1, 1.0, -2.0)]
    return MDP.from_transitions(rows, discount=0.9, start=0).replace(time_limit=10)
