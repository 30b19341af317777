"""Train DQN and PPO with their defaults, on 30 seeds of problems that are not built in.

    python -m benchmarks.deep_defaults                 # every problem
    python -m benchmarks.deep_defaults queue --methods dqn --seeds 8

A score is the exact regret as a fraction of a random policy's, after `compare`'s default budget.
Only the first two problems informed the defaults.
"""

import argparse

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import deep
from deep.seeds import SeedBatch
from mdp import MDP, TabularPolicy, from_gymnasium
from planners import solve

STEPS, FIRST_SEED = {"dqn": 100_000, "ppo": 200_000}, 1000


def slippery_lake(size: int, seed: int) -> MDP:
    """A tenth of the cells are holes."""
    rows = generate_random_map(size, 0.9, seed=seed)
    return from_gymnasium(gym.make("FrozenLake8x8-v1", desc=rows), discount=0.99)


def costly_queue(capacity: int = 40) -> MDP:
    """Choose one of three service rates. Waiting costs 50 a step, and a full queue 5,000."""

    def outcomes(length: int, speed: int) -> list[tuple[int, float, float]]:
        service, reward = (0.2, 0.4, 0.6)[speed], -50.0 * length - (0, 300, 1000)[speed]
        return [
            (min(length + 1, capacity), 0.35, reward - 5000 * (length == capacity)),
            (max(length - 1, 0), service, reward),
            (length, 0.65 - service, reward),
        ]

    return MDP.from_function(0, [0, 1, 2], outcomes, discount=0.99)


def key_and_door(size: int = 7) -> MDP:
    """Fetch a key from one corner and reach the opposite one. Moves slip, and two cells kill."""
    moves, pits, last = [(0, 1), (1, 0), (0, -1), (-1, 0)], {(2, 3), (4, 3)}, size - 1

    def outcomes(state: tuple[int, int, bool], action: int) -> list[tuple[object, ...]]:
        rows = []
        for turn, probability in (0, 0.8), (1, 0.1), (-1, 0.1):
            cell = tuple(np.add(state[:2], moves[(action + turn) % 4]).clip(0, last).tolist())
            has_key = state[2] or cell == (0, last)
            wins = has_key and cell == (last, 0)
            rows.append(((*cell, has_key), probability, float(wins), wins or cell in pits))
        return rows

    return MDP.from_function((0, 0, False), [0, 1, 2, 3], outcomes, discount=0.98)


def wearing_machine(worst: int = 30) -> MDP:
    """Run, repair or replace a machine. A breakdown is rare, and costs 100,000."""

    def outcomes(wear: int, action: str) -> list[tuple[int, float, float]]:
        if action != "run":
            return [(wear // 2, 1.0, -2500.0)] if action == "repair" else [(0, 1.0, -6000.0)]
        breaks, income = 0.1 * (wear / worst) ** 3, 1000.0 - 20 * wear
        return [
            (0, breaks, -100_000.0),
            (min(wear + 1, worst), (1 - breaks) / 2, income),
            (wear, (1 - breaks) / 2, income),
        ]

    return MDP.from_function(0, ["run", "repair", "replace"], outcomes, discount=0.98)


PROBLEMS = {
    "12x12 lake": lambda: slippery_lake(12, seed=1),
    "costly queue": costly_queue,
    "11x11 lake": lambda: slippery_lake(11, seed=7),
    "key and door": key_and_door,
    "wearing machine": wearing_machine,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("problems", nargs="*", help="parts of the problems' names; default, all")
    parser.add_argument("--methods", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--seeds", type=int, default=30)
    options = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    print("| Problem | Method | Median | Worst | Seeds within 0.1 |\n|---|---|--:|--:|--:|")
    for name in [x for x in PROBLEMS if any(part in x for part in options.problems or [""])]:
        best = solve(model := PROBLEMS[name]())
        of_random = best.regret(TabularPolicy.uniform(model)).total
        for method in options.methods:
            agents = [deep.METHODS[method](model, seed=seed) for seed in seeds]
            SeedBatch(agents).learn(STEPS[method], total=STEPS[method])
            shares = np.abs([best.regret(agent).total / of_random for agent in agents])
            figures = f"{np.median(shares):.3f} | {shares.max():.3f} | {(shares <= 0.1).sum()}"
            print(f"| {name} | `{method}` | {figures} of {len(agents)} |", flush=True)


if __name__ == "__main__":
    main()
