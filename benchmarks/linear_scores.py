"""How well the linear learners do with their defaults, and how much their kernels save.

    python -m benchmarks.linear_scores [scores] [speed]

The defaults were chosen on seeds below 100.
"""

import sys
import time

import gymnasium as gym
import numpy as np

from mdp import evaluate
from planners import LinearQLearning, LinearSarsa

ENVS = {"MountainCar-v0": 30, "CartPole-v1": 10, "Acrobot-v1": 10}


def scores() -> None:
    print("| Env | Seeds | Method | Last 100 episodes | Greedy policy |\n|---|---|---|---|---|")
    for name, count in ENVS.items():
        for method in (LinearSarsa, LinearQLearning):
            late, greedy = [], []
            for seed in range(1000, 1000 + count):
                agent = method(name, seed=seed).learn(episodes=500, progress=False)
                late.append(agent.metrics["return"].tail(100).mean())
                greedy.append(evaluate(agent, name, episodes=30, seed=seed).mean)
            cells = (f"{np.mean(each):.0f}; {min(each):.0f}" for each in (late, greedy))
            print(f"| {name} | {count} | `{method.__name__}` | {' | '.join(cells)} |", flush=True)


def speed() -> None:
    """Steps a second of learning, as a multiple of merely stepping Gymnasium's env."""
    print("| Env | Gymnasium alone, steps/s | LinearSarsa, as a multiple |\n|---|---|---|")
    for name in ENVS:
        env, agent = gym.make(name), LinearSarsa(name, seed=0).learn(10, total=1_000_010)
        env.reset(seed=0)
        started = time.perf_counter()
        for step in range(10_000):
            if any(env.step(step % 2)[2:4]):
                env.reset()
        bare, started = 10_000 / (time.perf_counter() - started), time.perf_counter()
        agent.learn(1_000_000, progress=False)
        print(f"| {name} | {bare:,.0f} | {1e6 / (time.perf_counter() - started) / bare:.0f} |")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["scores", "speed"]:
        {"scores": scores, "speed": speed}[part]()
