"""How the time of each call that rests on `solve` grows with ten times the states.

    python -m benchmarks.call_growth [CALL ...] [--shapes line grid random] [--states 10000]

Each model has three actions of three outcomes, with random probabilities, rewards and costs. The
shape says where outcomes lead: to neighbours on a line, a ring, a grid, a cube or a binary tree; to
states of the same cluster of 100, or seldom of the next; forwards, or seldom back to the first
state; or to random states. All but the last two mix slowly. A game gives each state to a random
player. The rope is a tug of war, with the players moving in turn.
"""

import argparse
import time
from functools import partial

import numpy as np
import scipy.sparse as sp

from mdp import MDP, Game, TabularPolicy, evaluate
from planners import average_reward, constrained, policy_iteration, reachability, robust, solve

ACTIONS = OUTCOMES = 3
SHAPES = "line", "ring", "grid", "cube", "tree", "clusters", "restarts", "random"


def successors_in(shape, n, rng):
    states, size = np.repeat(np.arange(n), ACTIONS)[:, None], (n * ACTIONS, OUTCOMES)
    match shape:
        case "line":
            return states + np.array([-1, 0, 1])
        case "ring":
            return (states + rng.integers(-3, 4, size)) % n
        case "grid" | "cube":
            axes = 2 if shape == "grid" else 3
            strides = int(n ** (1 / axes)) ** np.arange(axes)
            return states + rng.choice(np.outer(strides, [-1, 1]).ravel(), size)
        case "tree":
            neighbours = np.hstack([(states - 1) // 2, 2 * states + 1, 2 * states + 2])
            return np.where(neighbours < n, neighbours, states)
        case "clusters":
            hops = rng.choice([-1, 0, 1], size, p=[0.005, 0.99, 0.005])
            return 100 * (states // 100 + hops) + rng.integers(100, size=size)
        case "restarts":
            return np.where(rng.random(size) < 0.01, 0, states + rng.integers(6, size=size))
    return rng.integers(n, size=size)


def walk(shape, n, discount):
    rng, size = np.random.default_rng(0), (n * ACTIONS, OUTCOMES)
    successors = successors_in(shape, n, rng).clip(0, n - 1)
    probabilities = rng.dirichlet([3] * OUTCOMES, n * ACTIONS)
    pairs = np.repeat(np.arange(n * ACTIONS), OUTCOMES)
    transitions = sp.csr_array((probabilities.ravel(), (pairs, successors.ravel())), (size[0], n))
    amounts = {"reward": rng.random((n, ACTIONS)), "cost": rng.random((n, ACTIONS))}
    return MDP.from_arrays(transitions, amounts, discount=discount, start=n // 2)


def rope(n, discount):
    def outcomes(state, action):
        place, player = state
        if action == "rest":
            return [((place, 1 - player), 1.0, 0)]
        ends = (place + 1 - 2 * player, 0.6), (place - 1 + 2 * player, 0.4)
        return [((end, 1 - player), p, (end == n) - (end == 0)) for end, p in ends]

    def actions(state):
        return [] if state[0] in (0, n) else ["push", "rest"]

    return Game.from_function((n // 2, 0), lambda s: s[1], actions, outcomes, discount=discount)


def prepared(call, shape, n, discount):
    """A function that makes the call, with its inputs already built."""
    if call == "rope":
        return partial(solve, rope(n // 2, discount))
    model = walk(shape, n, discount)
    uniform = TabularPolicy.uniform(model)
    match call:
        case "evaluate":
            return partial(evaluate, uniform, model)
        case "regret":
            return partial(solve(model).regret, uniform)
        case "reachability" | "min_reachability":
            return partial(reachability, model, [0], avoid=[n - 1], minimize=call != "reachability")
        case "shortest_path":
            costs = -model.measures["cost"]
            return partial(solve, model.replace(rewards=costs, discount=1, terminal=[0]))
        case "constrained":
            spent = evaluate(solve(model), model.replace(rewards=model.measures["cost"])).mean
            return partial(constrained, model, at_most={"cost": 0.8 * spent})
        case "robust":
            return partial(robust, model, radius=0.1)
        case "game":
            return partial(solve, Game(model, np.random.default_rng(1).integers(2, size=n)))
        case "stationary" | "gain":
            return lambda: getattr(model.chain(uniform), call)
        case "chance_of":
            return lambda: model.chain(uniform).chance_of([0])
    return partial(PLANNERS[call], model)


PLANNERS = {planner.__name__: planner for planner in (solve, policy_iteration, average_reward)}
CALLS = (
    *PLANNERS,
    *("shortest_path", "evaluate", "regret", "reachability", "min_reachability", "constrained"),
    *("robust", "stationary", "gain", "chance_of", "game", "rope"),
)


def seconds(*arguments):
    job = prepared(*arguments)
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def cell(call, shape, n, discount):
    if call == "rope" and shape != "line":
        return ""
    # The first run of each size compiles what it needs.
    small, large = (
        min(seconds(call, shape, size, discount) for _ in range(2)) for size in (n, 10 * n)
    )
    return f"{large:.3f} ({large / small:.0f}x)"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("calls", nargs="*", help=f"of {', '.join(CALLS)}")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--states", type=int, default=10_000)
    parser.add_argument("--discount", type=float, default=0.9999)
    options = parser.parse_args()
    n = options.states
    print(f"Seconds at {10 * n:,} states, and their ratio to the time at {n:,}.\n")
    print(f"| Call | {' | '.join(options.shapes)} |\n|---|{'--:|' * len(options.shapes)}")
    for call in options.calls or CALLS:
        cells = (cell(call, shape, n, options.discount) for shape in options.shapes)
        print(f"| {call} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
