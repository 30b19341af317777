"""A comparison for a paper: three custom environments, four methods and 20 seeds.

    python examples/three_envs.py

It prints the tables, and writes three_envs.png and three_envs/report.html. Every score is exact.
"""

import argparse

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from gymnasium import spaces

from bellmark import compare
from mdp import from_simulator


class Courier(gym.Env):
    """Fetch a parcel from the far corner of an icy yard, and bring it back."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    SIZE, MOVES = 4, ((-1, 0), (0, 1), (1, 0), (0, -1))

    def __init__(self):
        self.action_space = spaces.Discrete(4)
        cell = spaces.Discrete(self.SIZE)
        self.observation_space = spaces.Dict(row=cell, column=cell, loaded=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.loaded = int(self.np_random.integers(self.SIZE)), 0, 0
        return self.observe(), {}

    def step(self, action):
        if self.np_random.random() < 0.2:
            action = self.np_random.integers(4)
        down, right = self.MOVES[action]
        self.row = min(max(self.row + down, 0), self.SIZE - 1)
        self.column = min(max(self.column + right, 0), self.SIZE - 1)
        self.loaded |= self.row == self.column == self.SIZE - 1
        delivered = bool(self.loaded and self.row == self.column == 0)
        return self.observe(), float(delivered), delivered, False, {}

    def observe(self):
        return {"row": self.row, "column": self.column, "loaded": self.loaded}

    def render(self):
        image = np.full((self.SIZE, self.SIZE, 3), 235, np.uint8)
        image[0, 0] = 0, 158, 115
        if not self.loaded:
            image[-1, -1] = 230, 159, 0
        image[self.row, self.column] = (213, 94, 0) if self.loaded else (0, 114, 178)
        return image


class Shop(gym.Env):
    """Order up to four items a day, against Poisson demand. Unmet demand is lost."""

    def __init__(self):
        self.action_space, self.observation_space = spaces.Discrete(5), spaces.Discrete(11)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = 0
        return self.stock, {}

    def step(self, action):
        self.stock = min(self.stock + int(action), 10)
        sold = min(self.stock, int(self.np_random.poisson(2)))
        self.stock -= sold
        return (
            self.stock,
            sold - 0.4 * action - 0.5 * (action > 0) - 0.05 * self.stock,
            False,
            False,
            {},
        )


class River(gym.Env):
    """Drift downstream for a small reward, or swim against the current for a large one."""

    def __init__(self):
        self.action_space, self.observation_space = spaces.Discrete(2), spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.place, {}

    def step(self, action):
        move = self.np_random.choice([-1, 0, 1], p=[0.1, 0.3, 0.6]) if action else -1
        self.place = int(np.clip(self.place + move, 0, 5))
        return self.place, {0: 0.05, 5: 1.0}.get(self.place, 0.0), False, False, {}


def reinforce(make_env, *, seed, steps, report, step_size=0.05, discount=0.95):
    """Tabular REINFORCE with a baseline, as a function with its own training loop."""
    env, rng, table = make_env(), np.random.default_rng(seed), {}

    def parameters(observation):
        key = tuple(observation.values()) if isinstance(observation, dict) else observation
        if key not in table:
            table[key] = np.zeros(env.action_space.n), np.zeros(1)
        return table[key]

    def policy(observation):
        weights = np.exp(parameters(observation)[0])
        return weights / weights.sum()

    (observation, _), episode = env.reset(seed=seed), []
    for step in range(steps):
        report(step, policy)
        probabilities = policy(observation)
        action = int(np.argmax(probabilities / rng.exponential(size=len(probabilities))))
        next_observation, reward, terminated, truncated, _ = env.step(action)
        episode.append((parameters(observation), probabilities, action, reward))
        observation = next_observation
        if terminated or truncated:
            total = 0.0
            for (logits, baseline), probabilities, action, reward in reversed(episode):
                total = reward + discount * total
                advantage = total - baseline[0]
                logits -= step_size * advantage * probabilities
                logits[action] += step_size * advantage
                baseline += 0.1 * advantage
            (observation, _), episode = env.reset(), []
    return policy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=-1)
    options = vars(parser.parse_args())

    problems = {
        env.__name__: from_simulator(gym.wrappers.TimeLimit(env(), 100), discount=0.95)
        for env in (Courier, Shop, River)
    }
    methods = {"Q-learning": "q_learning", "DQN": "dqn", "PPO": "ppo", "REINFORCE": reinforce}
    result = compare(problems, methods, out="three_envs", **options)
    print(result)

    figure = plt.figure(figsize=(13, 8), layout="constrained")
    top, bottom = figure.subfigures(2)
    for name, comparison, ax in zip(problems, result.comparisons, top.subplots(1, 3), strict=True):
        comparison.plot(ax=ax).get_legend().remove()
        ax.set_title(name)
    for metric, ax in zip(("iqm", "profile"), bottom.subplots(1, 2), strict=True):
        result.plot(metric=metric, ax=ax)
    figure.savefig("three_envs.png", dpi=150)


if __name__ == "__main__":
    main()
