"""Tiny problems whose answers are known, and quick settings for every deep agent."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import deep
from mdp import MDP, Policy, Schedule

CONTINUOUS = ["ddpg", "td3", "sac"]
ON_POLICY = ["ppo", "a2c", "trpo", "reinforce"]
TAUGHT = ["dqfd", "behavior_cloning"]
DISCRETE = ["dqn", "async_q_learning", *ON_POLICY, *TAUGHT]
EVERY = DISCRETE + CONTINUOUS


class Scripted(gym.Env):
    """Shows `observe(t)` at step t, pays `pay(t, action)`, and stops after `length` steps."""

    def __init__(
        self, actions, *, observations=None, observe=None, pay=None, length=5, ending="truncated"
    ):
        self.action_space = actions
        self.observation_space = observations or spaces.Box(-np.inf, np.inf, (1,))
        self.observe = observe or (lambda t: np.ones(1, np.float32))
        self.pay, self.length, self.ending = pay or (lambda t, action: 1.0), length, ending
        self.taken = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(0), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.t < self.length, "stepped after the end"
        self.taken.append(action)
        reward, self.t = self.pay(self.t, action), self.t + 1
        over = self.t == self.length
        flags = over and self.ending != "truncated", over and self.ending != "terminated"
        return self.observe(self.t), reward, *flags, {}


def actions_for(name):
    return spaces.Box(-1, 1, (1,)) if name in CONTINUOUS else spaces.Discrete(2)


def clock(t):
    return np.array([t], np.float32)


def aim(t, action):
    """The best continuous action is 0.5."""
    return -abs(float(action[0]) - 0.5)


def target_practice():
    return Scripted(spaces.Box(-1, 1, (1,)), observe=clock, pay=aim)


def uneven_model(**options):
    """Each state lacks an action. Only ["b", "c", "a"] is optimal, and every value is negative."""
    rows = [
        (0, "a", 0, 1.0, -1.0, False),
        (0, "b", 1, 0.8, -1.0, False),
        (0, "b", 0, 0.2, -1.0, False),
        (1, "a", 0, 1.0, -1.0, False),
        (1, "c", 2, 1.0, -1.0, False),
        (2, "a", 3, 1.0, -1.0, True),
        (2, "b", 0, 1.0, -1.0, False),
    ]
    return MDP.from_transitions(rows, discount=0.9, start=0).replace(**options)


class FirstAvailable(Policy):
    def __init__(self, start=0):
        self.start = start

    def act(self, observations, context):
        return np.array([self.start]) if context.mask is None else context.mask.argmax(axis=1)


def quick(name, problem, **settings):
    """An agent that updates early and often, with a small network."""
    defaults = {"seed": 0, "hidden": (16,)}
    if name in ON_POLICY:
        defaults |= {"rollout_steps": 40} | ({} if name == "reinforce" else {"envs": 2})
    if name in ("ppo", "trpo"):
        defaults |= {"batch_size": 20, "epochs": 2}
    if name in ("dqn", "dqfd", *CONTINUOUS):
        defaults |= {"warmup_steps": 20, "batch_size": 16, "update_every": 2, "buffer_size": 2000}
    if name == "dqn":
        defaults |= {"step_size": Schedule.linear(0.02, 0), "target_every": 8}
    if name == "async_q_learning":  # One worker needs no process, and repeats exactly.
        defaults |= {"workers": 1, "update_every": 16, "target_every": 2}
        defaults |= {"step_size": Schedule.linear(0.03, 0)}
    if name in TAUGHT:
        defaults |= {"teacher": FirstAvailable(), "buffer_size": 2000}
    if name == "dqfd":
        defaults |= {"demonstration_episodes": 2, "pretraining_updates": 5}
    return deep.METHODS[name](problem, **defaults | settings)


def weights(agent):
    return agent.snapshot().network.weights.numpy()
