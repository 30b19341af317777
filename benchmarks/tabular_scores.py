"""How well the tabular learners and the searches do with their defaults, scored exactly.

    python -m benchmarks.tabular_scores [control] [textbook] [river] [search] [--first-seed 1000]

The defaults were chosen on seeds below 100.
"""

import argparse
from collections.abc import Iterable, Sequence

import numpy as np

import planners
from mdp import MDP, TabularPolicy, evaluate, from_gymnasium, worlds
from mdp.training.registry import METHODS, TABULAR


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def control(first: int) -> None:
    ids = ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"]
    models = [from_gymnasium(name, discount=0.99) for name in ids]

    def cell(name: str, model: MDP) -> str:
        seeds = range(first, first + (30 if name == "q_learning" else 10))
        best = evaluate(planners.solve(model), model).mean
        agents = (METHODS[name].load()(model, seed=seed).learn(1_000_000) for seed in seeds)
        regrets = np.array([max(best - evaluate(agent, model).mean, 0) for agent in agents])
        return f"{(regrets < 1e-9).sum()} of {len(seeds)}; {regrets.max().round(4):g}"

    names = [name for name, method in METHODS.items() if method.family == TABULAR]
    rows = ([f"`{name}`", *(cell(name, model) for model in models)] for name in names)
    table("Optimal seeds; worst regret, after a million steps", ["Method", *ids], rows)


def textbook(first: int) -> None:
    seeds = range(first, first + 200)
    walk, cliff, maze = worlds.random_walk(), worlds.cliff_walking(), worlds.dyna_maze()

    def error(method, step_size: float) -> str:
        settings = {"episodes": 100, "step_size": step_size, "initial": 0.5, "record": True}
        runs = (method(TabularPolicy.uniform(walk), walk, seed=s, **settings) for s in seeds)
        return f"{np.mean([run.history[-1].error for run in runs]):.3f}"

    def late_return(method) -> str:
        agents = (method(cliff, seed=s, epsilon=0.1, step_size=0.5).learn(40_000) for s in seeds)
        return f"{np.mean([agent.metrics['return'][400:500] for agent in agents]):.1f}"

    def episodes_needed(planning_steps: int) -> int:
        settings = {"epsilon": 0.1, "step_size": 0.1, "planning_steps": planning_steps}
        agents = (planners.DynaQ(maze, seed=s, **settings).learn(25_000) for s in seeds)
        lengths = np.mean([agent.metrics["length"][:40] for agent in agents], axis=0)
        return int((lengths <= 25).argmax()) + 1

    rows = [
        ["Random walk: TD, step size 0.05", error(planners.td_evaluation, 0.05)],
        ["Random walk: Monte Carlo, 0.03", error(planners.monte_carlo_evaluation, 0.03)],
        ["Cliff: SARSA", late_return(planners.Sarsa)],
        ["Cliff: Q-learning", late_return(planners.QLearning)],
        *([f"Dyna maze: {n} planning steps", episodes_needed(n)] for n in (0, 5, 50)),
    ]
    table("Sutton and Barto's experiments, 200 seeds", ["Experiment", "Result"], rows)


def river(first: int) -> None:
    methods = {
        "`RMax`": planners.RMax,
        "`QLearning`": planners.QLearning,
        "`QLearning(epsilon=0.1)`": lambda model, seed: planners.QLearning(
            model, seed=seed, epsilon=0.1
        ),
    }

    def cell(method, length: int) -> str:
        model = worlds.river_swim(length=length)
        best = planners.solve(model)
        agents = (method(model, seed=seed).learn(20_000) for seed in range(first, first + 30))
        return f"{sum(best.regret(agent).total < 1e-3 for agent in agents)} of 30"

    rows = ([name, cell(method, 6), cell(method, 12)] for name, method in methods.items())
    table("RiverSwim: optimal seeds after 20,000 steps", ["Method", "6 states", "12 states"], rows)


def search(first: int) -> None:
    models = {
        "4x3 world": worlds.gridworld_4x3(),
        "FrozenLake, 0.9": worlds.frozen_lake(discount=0.9),
        "Garnet, 0.9": worlds.garnet(n_states=20, discount=0.9, seed=first),
    }

    def share(model: MDP, simulations: int, backup: str) -> str:
        live, optimal = np.flatnonzero(~model.terminal), planners.solve(model).optimal_actions
        settings = {"simulations": simulations, "backup": backup}
        searches = [planners.UCT(model, seed=seed, **settings) for seed in range(first, first + 5)]
        return f"{np.mean([optimal[s, uct(s)] for uct in searches for s in live]):.0%}"

    budgets = (10, 100, 1_000, 10_000, 100_000)
    rows = (
        [name, backup, *(share(model, n, backup) for n in budgets)]
        for name, model in models.items()
        for backup in ("max", "mean")
    )
    header = ["Model", "Backup", *(f"{n:,}" for n in budgets)]
    table("UCT: optimal choices by simulations, 5 seeds", header, rows)

    gaps, calls = [], []
    for seed in range(first, first + 300):
        model = worlds.garnet(n_states=10, n_actions=2, branching=2, discount=0.3, seed=seed)
        decision = planners.StOP(model, seed=seed, accuracy=0.1, budget=1_000_000).search(0)
        if decision.certified:
            q_values = planners.solve(model).q_values[0]
            gaps.append(q_values.max() - q_values[decision.action])
            calls.append(decision.calls)
    row = [f"{len(gaps)} of 300", sum(gap <= 0.1 for gap in gaps), f"{np.median(calls):,.0f}"]
    header = ["Certified", "Of those, within the accuracy", "Median simulated steps"]
    table("StOP: random models at discount 0.3, accuracy 0.1, risk 0.1", header, [row])


def main() -> None:
    parts = {part.__name__: part for part in (control, textbook, river, search)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is called {', '.join(unknown)}")
    for name in options.parts or parts:
        parts[name](options.first_seed)


if __name__ == "__main__":
    main()
