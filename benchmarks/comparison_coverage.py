"""How often the 95% intervals of a comparison hold the truth, on skewed and two-peaked scores.

python benchmarks/comparison_coverage.py [TRIALS]
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from bellmark import compare
from bellmark.results.aggregates import (
    interquartile_mean,
    probability_of_improvement,
    stratified_bootstrap,
)
from mdp import MDP

# One decision, between 0 and 1. Regret is from 0 to 1, and random play's is 0.5.
BET = MDP.from_transitions([(0, 0, 1, 1, 0, True), (0, 1, 1, 1, 1, True)], discount=1)
Draw = Callable[[np.random.Generator, Any], Any]


def two_peaks(probability: float, failure: float) -> Draw:
    def draw(rng: np.random.Generator, size: Any) -> Any:
        return rng.uniform(0, 0.02, size) + failure * (rng.random(size) < probability)

    return draw


REGRETS: dict[str, Draw] = {
    "skewed": lambda rng, size: rng.beta(0.3, 3, size),
    "a fifth fail, like random play": two_peaks(0.2, 0.5),
    "four fifths fail": two_peaks(0.8, 0.5),
    "a third fail, far worse than random play": two_peaks(1 / 3, 0.98),
}


def share_holding(truth: float, low: Any, high: Any) -> str:
    return f"{np.mean((low <= truth) & (truth <= high)):.0%}"


def main(trials: int) -> None:
    rng = np.random.default_rng(0)
    intervals = compare(BET, {"row": lambda problem, *, seed: [1, -1]}, seeds=1)._intervals
    print("| Regret | Seeds | Mean | Student's | IQM | Improvement |\n|---|---|---|---|---|---|")
    for name, draw in REGRETS.items():
        population = draw(rng, 10**6)
        for seeds in (3, 10, 30):
            regrets = draw(rng, (seeds, 20 * trials))
            mean, low, high = intervals("row", "regret", regrets)
            margin = stats.t.ppf(0.975, seeds - 1) * stats.sem(regrets)
            # Three problems; and for the probability of improvement, two methods that are alike.
            iqm, improvement = (
                np.transpose(
                    [
                        stratified_bootstrap(statistic, list(draw(rng, (count, seeds))))[1:]
                        for _ in range(trials)
                    ]
                )
                for statistic, count in ((interquartile_mean, 3), (probability_of_improvement, 6))
            )
            cells = [
                share_holding(population.mean(), low, high),
                share_holding(population.mean(), mean - margin, mean + margin),
                share_holding(stats.trim_mean(population, 0.25), *iqm),
                share_holding(0.5, *improvement),
            ]
            print(f"| {name} | {seeds} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 150)
