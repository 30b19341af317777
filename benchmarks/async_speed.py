"""AsyncQLearning's steps a second with several workers, as a multiple of one worker's.

    python -m benchmarks.async_speed [--workers 2] [--rounds 3]      # about 45 seconds

It needs an idle core for each worker. The time to start the processes is shown apart.
"""

import argparse
import statistics
import time

from benchmarks.deep_scores import problem_named
from deep import AsyncQLearning

WARM_UP = 3_000


def seconds(agent: AsyncQLearning, steps: int) -> float:
    started = time.perf_counter()
    agent.learn(steps, total=10**9, progress=False)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=30_000)
    options = parser.parse_args()
    print(f"| Problem | 1 worker, steps/s | {options.workers} workers | Times (range) | Start, s |")
    print("|---|--:|--:|--:|--:|")
    for name in "FrozenLake", "CartPole-v1":
        agents = [
            AsyncQLearning(problem_named(name), workers=workers, epsilon=0.1, seed=0)
            for workers in (1, options.workers)
        ]
        start = seconds(agents[1], 1)
        for agent in agents:
            seconds(agent, WARM_UP)
        rounds = [
            [options.steps / seconds(agent, options.steps) for agent in agents]
            for _ in range(options.rounds)
        ]
        one, many = map(statistics.median, zip(*rounds, strict=True))
        ratios = sorted(second / first for first, second in rounds)
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"| {name} | {one:,.0f} | {many:,.0f} | {ratio} | {start:.1f} |", flush=True)


if __name__ == "__main__":
    main()
