"""Race `solve` against QuantEcon's best setting on models of 3 to 500 states.

    python -m benchmarks.solve_small [--seed 0] [--discounts 0.9 0.99]

Each call is `solve(model)`, on a model that has not been solved before. A setting counts if it is
within 2e-6 of `solve`. The times are medians of interleaved rounds.
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np

from benchmarks import workloads
from benchmarks.solvers import SOLVERS, TOLERANCE, as_model, quantecon
from planners import solve

SIZES = 3, 10, 30, 100, 250, 500
ROUNDS = 9
MAX_POLICY_ITERATIONS = 100  # QuantEcon's policy iteration can cycle on ties.

SHAPES = {
    "random": lambda n, **rest: workloads.garnet(n, 4, min(n - 1, 5), **rest),
    "grid": lambda n, **rest: workloads.grid(round((n / 0.85) ** 0.5), **rest),
    "dense": lambda n, **rest: workloads.garnet(n, 4, n, **rest),
    "shuffled grid": lambda n, **rest: workloads.shuffled(*SHAPES["grid"](n, **rest)),
    "deterministic": lambda n, **rest: workloads.garnet(n, 3, 1, **rest),
    "tandem": lambda n, gamma, seed: workloads.tandem(round(n**0.5), gamma),
    "forest": lambda n, gamma, seed: workloads.forest(n, gamma=gamma),
    "queue": lambda n, gamma, seed: workloads.queue(n, gamma=gamma),
}


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def peers(arrays, expected):
    """The settings that apply and give the right answer, by name."""
    for name, build in SOLVERS.items():
        if build in (SOLVERS["Bellmark"], SOLVERS["QuantEcon vi"]) or build.func is not quantecon:
            continue
        limit = MAX_POLICY_ITERATIONS if " pi" in name else 10**7
        try:
            call = build(*arrays, max_iter=limit)
        except NotImplementedError:
            continue
        if np.abs(call() - expected).max() <= 2 * TOLERANCE:
            yield name, call


def race(arrays):
    """Our median time, and the name and median time of the fastest setting."""
    calls = dict(peers(arrays, solve(as_model(*arrays)).values))
    first = {name: min(seconds(call), seconds(call)) for name, call in calls.items()}
    times = {name: [] for name in calls if first[name] < 1.5 * min(first.values())}
    ours = []
    for model in [as_model(*arrays) for _ in range(ROUNDS)]:
        ours.append(seconds(partial(solve, model)))
        for name, each in times.items():
            each.append(seconds(calls[name]))
    best = min(times, key=lambda name: statistics.median(times[name]))
    return statistics.median(ours), best, statistics.median(times[best])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--discounts", type=float, nargs="+", default=[0.9, 0.99])
    options = parser.parse_args()
    print("Times as fast as QuantEcon, and our microseconds, by the number of states\n")
    print(f"| Model | Discount | {' | '.join(map(str, SIZES))} |\n|---{'|--:' * (1 + len(SIZES))}|")
    for shape, build in SHAPES.items():
        for discount in options.discounts:
            races = (race(build(n, gamma=discount, seed=options.seed)) for n in SIZES)
            cells = (f"{theirs / ours:.1f} ({1e6 * ours:,.0f})" for ours, _, theirs in races)
            print(f"| {shape} | {discount} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
