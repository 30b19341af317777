"""Train three learners with their defaults on every world that offers a choice.

    python -m benchmarks.shelf                              # the table of benchmarks/README.md
    python -m benchmarks.shelf --methods ppo --half tuning --first-seed 0 --seeds 1
    python -m benchmarks.shelf --record shelf.jsonl         # goes on from the runs in that file

A score is the exact regret as a share of random play's, after `compare`'s default budget. Every
other problem, in alphabetical order, is in the half that the defaults were first tuned on.
"""

import argparse
import ast
import functools
import json
import statistics
from pathlib import Path
from typing import Any

from mdp import MDP, TabularPolicy, from_gymnasium, worlds
from mdp.training.registry import METHODS
from planners import Solution, solve

MARK = 0.05
NO_CHOICE = ("baird", "random_walk")  # Every policy is optimal.
MAKERS = {name: make for name, make in worlds.WORLDS.items() if name not in NO_CHOICE} | {
    "forest_1000": lambda: worlds.forest(ages=1000),
    "frozen_lake_8x8": lambda: from_gymnasium("FrozenLake8x8-v1", discount=0.99),
    "maze_15x15": lambda: worlds.maze(rows=15, columns=15, discount=0.99),
}
TUNING = [
    "access_control",
    "blackjack",
    "cliff_walking",
    "dyna_maze",
    "forest_1000",
    "frozen_lake_8x8",
    "garnet",
    "gridworld_4x4",
    "heading_robot",
    "maze",
    "reset_grid",
    "taxicab",
    "windy_gridworld",
]
HALVES = {"tuning": TUNING, "other": sorted(MAKERS.keys() - set(TUNING))}


@functools.cache
def solved(name: str) -> tuple[MDP, Solution, float]:
    """A problem, its solution, and the regret of random play."""
    model = MAKERS[name]()
    best = solve(model)
    return model, best, best.regret(TabularPolicy.uniform(model)).total


def share(method: str, name: str, seed: int, settings: dict[str, Any]) -> float:
    model, best, random_regret = solved(name)
    record = METHODS[method]
    agent = record.load()(model, seed=seed, **settings)
    agent.learn(record.steps_on_a_model or record.steps, progress=False)
    return best.regret(agent).total / random_regret


def print_table(half: str, methods: list[str], scores: dict[tuple[str, str], list[float]]) -> None:
    def row(first: str, cells: Any) -> None:
        print(f"| {' | '.join([first, *cells])} |")

    def cell(shares: list[float]) -> str:
        return f"{abs(statistics.median(shares)):.3f} ({abs(max(shares)):.3f})"

    names = HALVES[half]
    print()
    row(f"The {half} half", (f"`{method}`" for method in methods))
    print("|---|" + "--:|" * len(methods))
    for name in names:
        row(name, (cell(scores[method, name]) for method in methods))
    met = (sum(statistics.median(scores[m, name]) <= MARK for name in names) for m in methods)
    row(f"Medians within {MARK}", (f"{count} of {len(names)}" for count in met))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--methods", nargs="+", default=["q_learning", "dqn", "ppo"])
    parser.add_argument("--half", choices=list(HALVES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--record", type=Path, help="a file of finished runs, which is added to")
    options = parser.parse_args()
    pairs = [setting.partition("=") for setting in options.set]
    settings = {name: ast.literal_eval(value) for name, _, value in pairs}
    halves, record = [options.half] if options.half else list(HALVES), options.record
    lines = record.read_text().splitlines() if record and record.exists() else []
    done = {tuple(run): score for *run, score in map(json.loads, lines)}
    scores: dict[tuple[str, str], list[float]] = {}
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for method in options.methods:
            for name in (name for half in halves for name in HALVES[half]):
                if (run := (method, name, seed, repr(settings))) not in done:
                    done[run] = share(method, name, seed, settings)
                    if record:
                        with record.open("a") as file:
                            print(json.dumps([*run, done[run]]), file=file)
                scores.setdefault((method, name), []).append(done[run])
    for half in halves:
        print_table(half, options.methods, scores)


if __name__ == "__main__":
    main()
