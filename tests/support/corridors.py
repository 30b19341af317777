"""Envs as researchers write them: a corridor of eight cells, each with its own twist."""

import gymnasium as gym
from gymnasium import spaces


class Corridor(gym.Env):
    """Action 1 goes right, and the last cell pays 1 and ends. The arguments replace its parts."""

    def __init__(self, length=8, *, begin=None, move=None, pay=None, show=None, space=None):
        self.length, self.begin, self.show = length, begin, show or (lambda env: env.x)
        self.move = move or (lambda env, action: 2 * action - 1)
        self.pay = pay or (lambda env: float(env.done))
        self.observation_space = space or spaces.Discrete(length)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.t = 0
        if self.begin:
            self.begin(self)
        return self.show(self), {}

    def step(self, action):
        self.t += 1
        self.x = int(min(max(self.x + self.move(self, action), 0), self.length - 1))
        return self.show(self), self.pay(self), self.done, False, {}

    @property
    def done(self):
        return self.x == self.length - 1


def position(env):
    return env.unwrapped.x
