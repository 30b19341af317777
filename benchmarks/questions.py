"""What a budget costs over a plain `solve`, and how often `robust`'s guarantee holds.

python -m benchmarks.questions budgets
python -m benchmarks.questions guarantees [--logs 200]
"""

import argparse
import time
import warnings

import numpy as np

from benchmarks.families import FAMILIES
from mdp import MDP, TabularPolicy, estimate_model, evaluate, from_gymnasium, worlds
from planners import constrained, robust, solve

BUDGETED = ("garnet", "forest", "tandem", "scattered", "pendulum", "bus")


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def with_cost(name):
    """A family's model with a random cost, and a budget halfway between the least and the usual."""
    transitions, rewards, discount = FAMILIES[name][0]()
    available = np.isfinite(rewards)
    cost = np.random.default_rng(0).random(rewards.shape)
    model = MDP.from_arrays(
        transitions,
        {"reward": np.where(available, rewards, 0), "cost": cost},
        discount=discount,
        available=available,
        terminal=~available.any(axis=1),
    )
    least = -solve(model.replace(rewards={"cost": -1})).start_value
    return model, (least + evaluate(solve(model), model).totals["cost"]) / 2


def budgets(names):
    print("| Model | States | `solve`, s | `constrained`, s | Ratio | Error bound / value |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in names:
        model, budget = with_cost(name)
        before = timed(solve, model)[1]
        best, seconds = timed(constrained, model, at_most={"cost": budget})
        plain = (before + timed(solve, model)[1]) / 2
        print(
            f"| {name} | {model.n_states:,} | {plain:.2f} | {seconds:.1f} | "
            f"{seconds / plain:.0f} | {best.error_bound / abs(best.start_value):.0e} |",
            flush=True,
        )


def earned(plan, truth):
    """What a plan earns if it acts at random wherever its log left it without an action."""
    choices = TabularPolicy.uniform(truth).to_dict(truth) | plan.policy.to_dict(plan.model)
    return evaluate(choices, truth).mean


def guarantees(logs):
    truths = {
        "FrozenLake": from_gymnasium("FrozenLake-v1", discount=0.9),
        "RiverSwim": worlds.river_swim(version="osband", length=4, discount=0.9),
        "forest": worlds.forest().replace(start=0),
        "4x3 world": worlds.gridworld_4x3().replace(discount=0.9),
        "rare loss": MDP.from_transitions(
            [(0, "run", 0, 0.9995, 1), (0, "run", 0, 0.0005, -1000)], discount=0.9
        ),
        "rare trap": MDP.from_transitions(
            [(0, "run", 0, 0.9995, 1), (0, "run", 1, 0.0005, 1), (1, "run", 1, 1, -10)],
            discount=0.9,
            start=0,
        ),
    }
    print("| Model | Optimum | Episodes | Logs | `solve` held | `robust` held | Mean guarantee |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, truth in truths.items():
        first = truth.state_labels[truth.start.argmax()]
        rewards = truth.outcomes.each_reward()
        reward_range = rewards.min(), rewards.max()
        for episodes, count in (30, logs), (1_000, logs // 10), (30_000, logs // 100):
            held, claims = np.zeros(2), []
            for seed in range(count):
                uniform = TabularPolicy.uniform(truth)
                log = truth.sample(uniform, episodes=episodes, horizon=50, seed=seed)
                with warnings.catch_warnings(action="ignore"):
                    model = estimate_model(log, discount=truth.discount, start=first)
                plans = solve(model), robust(model, confidence=0.95, reward_range=reward_range)
                held += [plan.start_value <= earned(plan, truth) + 1e-9 for plan in plans]
                claims.append(plans[1].start_value)
            print(
                f"| {name} | {solve(truth).start_value:.3g} | {episodes:,} | {count} | "
                f"{held[0]:.0f} | {held[1]:.0f} | {np.mean(claims):z.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["budgets", "guarantees"])
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--only", default=",".join(BUDGETED))
    given = parser.parse_args()
    budgets(given.only.split(",")) if given.what == "budgets" else guarantees(given.logs)
