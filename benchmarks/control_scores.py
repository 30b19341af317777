"""Score the planners and model-based agents on continuous worlds, with their defaults.

    python -m benchmarks.control_scores grids planners   # the tables of benchmarks/README.md
    python -m benchmarks.control_scores learners         # a table of benchmarks/README.md

Every row on one env is scored on the same episodes. Defaults were tuned on seeds below 100.
"""

import argparse
import functools
import statistics
from collections.abc import Iterator

from mdp import discretize, evaluate
from mdp.continuous.linear_quadratic import linear_quadratic
from planners import ilqr, lqr, mpc, solve

UNSEEN = 1000
PENDULUM = "Pendulum-v1"
GRID_TARGETS = {
    "CartPole-v1": 500,
    "MountainCar-v0": -99,
    PENDULUM: -148,
    "MountainCarContinuous-v0": 96,
    "Acrobot-v1": -85,
}
Table = Iterator[tuple[object, ...]]


def grid_policy(name):
    grid = discretize(name)
    return grid, grid.policy(solve(grid.model))


def score(policy, problem, episodes):
    return evaluate(policy, problem, episodes=episodes, seed=UNSEEN)


def with_margin(result) -> str:
    return f"{result.mean:.2f} +- {result.interval[1] - result.mean:.2f}"


def grids(options) -> Table:
    yield "Env", "Grid", "Actions", "Discount", "Return", "Target"
    for name, target in GRID_TARGETS.items():
        grid, policy = grid_policy(name)
        settings = " x ".join(map(str, grid.shape)), len(grid.actions), grid.model.discount
        yield name, *settings, with_margin(score(policy, name, options.episodes or 1000)), target


def planners(options) -> Table:
    puck, episodes = linear_quadratic(), options.episodes or 100
    optimum = lqr(puck, horizon=puck.time_limit)
    yield "Planner", PENDULUM, "linear_quadratic"
    yield "grid", with_margin(score(grid_policy(PENDULUM)[1], PENDULUM, episodes)), ""
    yield "lqr", "", with_margin(score(optimum, puck, episodes))
    yield "lqr, closed form", "", f"{optimum.expected_return:.2f}"
    for name, make, count in [
        ("ilqr", ilqr, episodes),
        ("mpc, random shooting", functools.partial(mpc, method="random_shooting"), episodes),
        ("mpc", mpc, episodes),
        (f"mpc, {10 * episodes:,} episodes", mpc, 10 * episodes),
    ]:
        results = (score(make(world, seed=UNSEEN), world, count) for world in (PENDULUM, puck))
        yield name, *map(with_margin, results)


def learners(options) -> Table:
    from deep import SAC, DeepDyna, LearnedMPC

    def sac(problem, seed):  # DeepDyna without its model
        shared = {key: getattr(DeepDyna, key) for key in ("warmup_steps", "updates", "target_rate")}
        return SAC(problem, seed=seed, **shared)

    yield "Agent", "Real steps", "Median", "Each seed", "Target"
    for name, make, steps, target in [
        ("learned_mpc", LearnedMPC, 3000, -190),
        ("deep_dyna", DeepDyna, 5000, -180),
        ("deep_dyna", DeepDyna, 1500, ""),
        ("deep_dyna without its model (SAC)", sac, 1500, ""),
    ]:
        if options.only not in name:
            continue
        agents = (make(PENDULUM, seed=UNSEEN + k).learn(steps) for k in range(options.seeds))
        means = [score(agent, PENDULUM, options.episodes or 100).mean for agent in agents]
        each = ", ".join(f"{mean:.0f}" for mean in means)
        yield name, steps, f"{statistics.median(means):.1f}", each, target


def main() -> None:
    tables = {table.__name__: table for table in (grids, planners, learners)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--episodes", type=int, help="by default 1000 for grids, and else 100")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", default="", help="the learners whose names contain this")
    options = parser.parse_args()
    for name in options.tables:
        for number, row in enumerate(tables[name](options)):
            print("| " + " | ".join(map(str, row)) + " |", flush=True)
            if number == 0:
                print("|---" * len(row) + "|")
        print()


if __name__ == "__main__":
    main()
