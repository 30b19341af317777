"""How often each kind of 95% interval holds the true mean, beside Student's, and how wide it is.

python benchmarks/interval_coverage.py [RUNS]
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import stats

from mdp import MDP, TabularPolicy, evaluate, from_gymnasium, plot, worlds
from mdp._utils.arrays import Array
from mdp._utils.statistics import mean_interval
from planners import solve

Trials = tuple[float, Array, Array]
"""The true mean, the samples (n, runs), and the intervals' ends (2, runs)."""

Draw = Callable[[np.random.Generator, Any], Any]
REWARDS: dict[str, tuple[Draw, float]] = {
    "normal": (lambda rng, size: rng.normal(size=size), 0.0),
    "lognormal": (lambda rng, size: rng.lognormal(size=size), np.exp(0.5)),
    "100, with probability 0.01": (lambda rng, size: 100 * rng.binomial(1, 0.01, size), 1.0),
    "normal, less 50 with probability 0.01": (
        lambda rng, size: rng.normal(size=size) - 50 * rng.binomial(1, 0.01, size),
        -0.5,
    ),
}


class OneDraw(gym.Env[Any, Any]):
    """An env whose episode is one reward, of which `evaluate` knows nothing in advance."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, draw: Draw) -> None:
        self.draw = draw

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: Any) -> Any:
        return 0, float(self.draw(self.np_random, None)), True, False, {}


def scores(truth: float, policy: Any, problem: Any, runs: int, **options: Any) -> Trials:
    results = [evaluate(policy, problem, episodes=100, seed=k, **options) for k in range(runs)]
    return (
        truth,
        np.array([x.returns for x in results]).T,
        np.array([x.interval for x in results]).T,
    )


def models() -> Iterator[tuple[str, Any, MDP]]:
    lake = from_gymnasium("FrozenLake-v1", discount=1)
    yield "FrozenLake, random play", TabularPolicy.uniform(lake), lake
    yield "FrozenLake, optimal play", solve(lake.replace(discount=0.99)), lake
    for name, model, epsilon in (
        ("CliffWalking", from_gymnasium("CliffWalking-v1", discount=0.99), 0.004),
        ("Taxi", from_gymnasium("Taxi-v4", discount=0.99), 0.1),
        ("4x3 grid", worlds.gridworld_4x3(), 0.1),
    ):
        policy = TabularPolicy.epsilon_greedy(solve(model).q_values, epsilon, model=model)
        yield f"{name}, epsilon {epsilon}", policy, model


def experiments(runs: int) -> Iterator[tuple[str, Trials]]:
    for name, policy, model in models():
        truth = evaluate(policy, model, horizon=100).mean
        yield f"model: {name}", scores(truth, policy, model, runs, horizon=100)
    for name, (draw, truth) in REWARDS.items():
        yield f"env: {name}", scores(truth, [0], OneDraw(draw), runs // 2)
    rng = np.random.default_rng(0)
    for seeds in (3, 10, 30):
        # A fifth of the runs fail, with a regret of 0.9 out of a possible 1.
        shape = seeds, 10 * runs
        regrets = np.where(rng.random(shape) < 0.2, 0.9, rng.uniform(0, 0.02, shape))
        ends = np.array(mean_interval(regrets, bounds=(0, 1))[1:])
        yield f"{seeds} seeds: two peaks, with bounds", (0.188, regrets, ends)
        ends = np.array(mean_interval(regrets)[1:])
        yield f"{seeds} seeds: two peaks, without", (0.188, regrets, ends)
    for name, curves, truth in (
        ("lognormal", rng.lognormal(size=(10, runs)), np.exp(0.5)),
        ("success with probability 0.1", rng.binomial(1, 0.1, (10, runs)), 0.1),
    ):
        ax = plot.learning_curves({name: (np.arange(runs), curves)})
        x, y = np.asarray(ax.collections[0].get_paths()[0].vertices).T
        ends = np.array([(y[x == step].min(), y[x == step].max()) for step in range(runs)]).T
        yield f"curve of 10 runs: {name}", (truth, curves, ends)


def main(runs: int) -> None:
    print("| Interval | Coverage | Student's | Median width, over Student's |\n|---|---|---|---|")
    for name, (truth, samples, (low, high)) in experiments(runs):
        margin = stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples)
        coverage = np.mean((low <= truth) & (truth <= high))
        students = np.mean(np.abs(samples.mean(axis=0) - truth) <= margin)
        width = np.median(high - low) / np.median(2 * margin)
        print(f"| {name} | {coverage:.0%} | {students:.0%} | {width:.2f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
