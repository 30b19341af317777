"""Microseconds a step for each seed, as `compare` reports them on one core.

    python -m benchmarks.deep_seeds                 # every case, alone and in a batch
    python -m benchmarks.deep_seeds dqn:Taxi --seeds 1 8 32

The script uses only `compare`, so it also times an earlier release: run the file from there.
"""

import argparse
from typing import NamedTuple

from bellmark import compare


class Case(NamedTuple):
    name: str
    steps: int
    seeds: int


SCORED_BY_SAMPLING = ("CartPole-v1", "Pendulum-v1")
CASES = [
    Case("dqn:FrozenLake-v1", 20_000, 32),
    Case("dqn:Taxi-v4", 20_000, 32),
    Case("ppo:FrozenLake-v1", 40_000, 32),
    Case("dqn:CartPole-v1", 10_000, 16),
    Case("ddpg:Pendulum-v1", 6_000, 16),
    Case("ppo:CartPole-v1", 10_000, 16),
]


def microseconds(case: Case, seeds: int) -> float:
    method, problem = case.name.split(":")
    options = {"steps": case.steps, "seeds": seeds, "jobs": 1, "progress": False}
    if problem in SCORED_BY_SAMPLING:
        options["episodes"] = 1
    runs = compare(problem, [method], **options).runs
    return 1e6 * runs.loc[runs["method"] == method, "seconds"].mean() / case.steps


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="parts of the cases' names; default, all")
    parser.add_argument("--seeds", type=int, nargs="+", help="default, 1 and the case's batch")
    options = parser.parse_args()
    chosen = [case for case in CASES if any(part in case.name for part in options.cases or [""])]
    if not chosen:
        parser.error(f"no such case; there are {', '.join(case.name for case in CASES)}")
    print("| Case | Steps | Seeds | Microseconds a step, for each seed |\n|---|--:|--:|--:|")
    for case in chosen:
        for seeds in options.seeds or (1, case.seeds):
            figure = microseconds(case, seeds)
            print(f"| {case.name} | {case.steps:,} | {seeds} | {figure:.1f} |", flush=True)


if __name__ == "__main__":
    main()
