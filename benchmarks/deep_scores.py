"""Train each deep agent with its defaults on many seeds, and score its final policy.

    python -m benchmarks.deep_scores                      # the table in benchmarks/README.md
    python -m benchmarks.deep_scores dqn:Taxi ppo:Cart    # cases whose names contain these
    python -m benchmarks.deep_scores dqn:Taxi --first-seed 0 --seeds 3 --set double=False

Defaults were tuned on seeds below 100. A model is scored by exact regret, and an environment by
its mean return over 100 episodes, the same ones for every agent.
"""

import argparse
import ast
import functools
import statistics
from dataclasses import dataclass
from typing import Any

import deep
from deep.seeds import SeedBatch, can_batch
from mdp import MDP, evaluate, from_gymnasium, worlds
from planners import solve

FIRST_UNSEEN_SEED = 1000
MODELS = {
    "FrozenLake": lambda: from_gymnasium("FrozenLake-v1", discount=0.99),
    "CliffWalking": lambda: from_gymnasium("CliffWalking-v1", discount=0.99),
    "Taxi": lambda: from_gymnasium("Taxi-v4", discount=0.99),
    "unmasked Taxi": lambda: from_gymnasium("Taxi-v4", discount=0.99, mask=False),
    "windy_gridworld": lambda: worlds.windy_gridworld(discount=0.99),
    "inventory": worlds.inventory,
    "gambler": lambda: worlds.gambler(goal=32),
}
UNMARKED = ("windy_gridworld", "inventory", "gambler")


@dataclass(frozen=True)
class Case:
    method: str
    problem: str
    steps: int
    seeds: int
    target: float | None = None

    @property
    def name(self) -> str:
        return f"{self.method}:{self.problem}"


CASES = [
    *(
        Case(method, model, steps, 30, target)
        for method, steps in [("dqn", 100_000), ("ppo", 200_000)]
        for model, target in [("FrozenLake", 0.02), ("CliffWalking", 0.1), ("Taxi", 0.3)]
        + [(model, None) for model in UNMARKED]
    ),
    Case("dqn", "CartPole-v1", 50_000, 10, 475),
    Case("ppo", "CartPole-v1", 100_000, 10, 475),
    Case("dqn", "Acrobot-v1", 100_000, 10, -90),
    Case("ppo", "Acrobot-v1", 200_000, 10, -90),
    Case("ppo", "Pendulum-v1", 200_000, 10, -190),
    Case("ddpg", "Pendulum-v1", 20_000, 5, -165),
    Case("reinforce", "CartPole-v1", 300_000, 5, 450),
    Case("a2c", "CartPole-v1", 300_000, 5, 450),
    Case("trpo", "CartPole-v1", 100_000, 5, 490),
    Case("trpo", "Pendulum-v1", 200_000, 5),
    Case("td3", "Pendulum-v1", 20_000, 5, -165),
    Case("sac", "Pendulum-v1", 20_000, 5, -165),
    Case("async_q_learning", "FrozenLake", 200_000, 5, 0.05),
    Case("async_q_learning", "CartPole-v1", 200_000, 5, 400),
    Case("dqn", "unmasked Taxi", 30_000, 5),
    Case("dqfd", "unmasked Taxi", 30_000, 5),
    Case("behavior_cloning", "Taxi", 50_000, 5, 0.01),
    Case("behavior_cloning", "Pendulum-v1", 20_000, 5, -160),
]


@functools.cache
def problem_named(name: str) -> MDP | str:
    return MODELS[name]() if name in MODELS else name


@functools.cache
def planner_for(name: str) -> Any:
    if name in MODELS:
        return solve(problem_named(name))
    from mdp import discretize

    grid = discretize(name)
    return grid.policy(solve(grid.model))


def scores(case: Case, seeds: range, **settings: Any) -> list[float]:
    """For each seed, the regret on a model or the mean return on an environment."""
    problem = problem_named(case.problem)
    if case.method in ("dqfd", "behavior_cloning"):
        settings["teacher"] = planner_for(case.problem)
    agents = [deep.METHODS[case.method](problem, seed=seed, **settings) for seed in seeds]
    for learner in [SeedBatch(agents)] if can_batch(agents[0]) else agents:
        learner.learn(case.steps, total=case.steps, progress=False)
    if isinstance(problem, MDP):
        return [planner_for(case.problem).regret(agent).total for agent in agents]
    return [evaluate(agent, problem, episodes=100, seed=0).mean for agent in agents]


def row(case: Case, scores: list[float]) -> str:
    is_regret = case.problem in MODELS
    best_first = sorted(scores, reverse=not is_regret)
    met = "" if case.target is None else f"{case.target:g}: "
    if case.target is not None:
        count = sum(x <= case.target if is_regret else x >= case.target for x in scores)
        met += f"{count} of {len(scores)}"
    figures = (statistics.median(scores), best_first[0], best_first[-1])
    shown = [f"{round(x, 3) + 0:.3f}" if is_regret else f"{x:.1f}" for x in figures]
    measure = "regret" if is_regret else "return"
    cells = [f"`{case.method}`", case.problem, f"{case.steps:,}", str(len(scores)), measure]
    return f"| {' | '.join([*cells, *shown, met])} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="parts of method:problem names; default, all")
    parser.add_argument("--seeds", type=int, help="runs for each case")
    parser.add_argument("--first-seed", type=int, default=FIRST_UNSEEN_SEED)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    options = parser.parse_args()
    pairs = [setting.partition("=") for setting in options.set]
    settings = {name: ast.literal_eval(value) for name, _, value in pairs}
    chosen = [case for case in CASES if any(part in case.name for part in options.cases or [""])]
    if not chosen:
        parser.error(f"no such case; there are {', '.join(case.name for case in CASES)}")
    print("| Method | Problem | Steps | Seeds | Score | Median | Best | Worst | Seeds that reach |")
    print("|---|---|--:|--:|---|--:|--:|--:|---|")
    for case in chosen:
        seeds = range(options.first_seed, options.first_seed + (options.seeds or case.seeds))
        print(row(case, scores(case, seeds, **settings)), flush=True)


if __name__ == "__main__":
    main()
