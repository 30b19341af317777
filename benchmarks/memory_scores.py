"""What memory is worth to PPO and A2C, with their defaults, on seeds that no tuning has seen.

    python -m benchmarks.memory_scores  # benchmarks/README.md, 5 minutes
    python -m benchmarks.memory_scores ppo:T-maze       # cases whose names contain these

The T-maze is scored by the share of 200 episodes that end in the right arm within 100 steps. With
no memory the likeliest action can loop for ever, so there the better of it and sampling counts.
"""

import argparse
import statistics
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import deep
from mdp import evaluate, worlds

FIRST_UNSEEN_SEED = 2000


def without_speeds(name: str, kept: list[int]) -> gym.Env:
    env = gym.make(name)
    space = gym.spaces.Box(env.observation_space.low[kept], env.observation_space.high[kept])
    return gym.wrappers.TransformObservation(env, lambda seen: seen[kept], space)


def right_turns(agent: Any, maze: Any) -> float:
    def paid_for_the_goal() -> gym.Env:
        return gym.wrappers.TransformReward(maze.as_env(), lambda reward: float(reward > 0))

    policies = [agent] if agent.recurrent else [agent, agent.stochastic_policy()]
    return max(
        evaluate(x, paid_for_the_goal, episodes=200, horizon=100, seed=0).mean for x in policies
    )


def mean_return(agent: Any, make: Any) -> float:
    return evaluate(agent, make, seed=0).mean


PROBLEMS = {
    "T-maze": (worlds.t_maze(length=10), right_turns),
    "CartPole-v1 without speeds": (partial(without_speeds, "CartPole-v1", [0, 2]), mean_return),
    "Pendulum-v1 without speed": (partial(without_speeds, "Pendulum-v1", [0, 1]), mean_return),
}
# The method, the problem, the steps and the seeds.
CASES = [
    ("ppo", "T-maze", 50_000, 10),
    ("a2c", "T-maze", 100_000, 5),
    ("ppo", "CartPole-v1 without speeds", 100_000, 3),
    ("ppo", "Pendulum-v1 without speed", 100_000, 3),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="parts of method:problem names; default, all")
    wanted = parser.parse_args().cases or [""]
    print("| Method | Problem | Steps | Seeds | With memory | Without |\n|---|---|--:|--:|--:|--:|")
    for method, name, steps, seeds in CASES:
        if not any(part in f"{method}:{name}" for part in wanted):
            continue
        (problem, score), cells = PROBLEMS[name], []
        for recurrent in (True, False):
            make = partial(deep.METHODS[method], problem, recurrent=recurrent)
            agents = (make(seed=FIRST_UNSEEN_SEED + seed) for seed in range(seeds))
            scores = np.sort([score(x.learn(steps, progress=False), problem) for x in agents])
            cells.append(f"{statistics.median(scores):.3g} ({scores[0]:.3g} to {scores[-1]:.3g})")
        print(f"| `{method}` | {name} | {steps:,} | {seeds} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
