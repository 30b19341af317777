"""How the time of `solve` grows with the model, and falls with the number of cores.

    python -m benchmarks.solve_scaling growth [FAMILY ...]
    python -m benchmarks.solve_scaling cores [FAMILY ...] [--large]

`growth` solves each family at two sizes, the larger with up to a million states. It scales the
ratio of the times to exactly ten times the states, and gives the peak memory of the larger solve,
model included, as a multiple of the model. `cores` solves on one core and on all, and checks that
the answers are identical. Times are the best of interleaved rounds, to an error of 1e-6.
"""

import argparse
import math
import time
import tracemalloc

import numba
import numpy as np

from benchmarks.families import FAMILIES, MILLION, SIZES, arrays_of
from benchmarks.solvers import TOLERANCE, as_model
from planners import solve

CORES = numba.config.NUMBA_NUM_THREADS


def race(runs, rounds):
    """The best time and the values of each (model, cores)."""
    seconds, values = np.full(len(runs), np.inf), [None] * len(runs)
    for _ in range(rounds):
        for k, (model, cores) in enumerate(runs):
            numba.config.NUMBA_NUM_THREADS = cores
            time.sleep(0.05)  # The last run's workers would join in, until they go to sleep.
            started = time.perf_counter()
            values[k] = solve(model, tolerance=TOLERANCE).values
            seconds[k] = min(seconds[k], time.perf_counter() - started)
    return seconds, values


def peak_memory(model):
    """The most memory that the model and its solve hold at once, as a multiple of the model's."""
    outcomes = model.outcomes
    arrays = outcomes.indptr, outcomes.successors, outcomes.probabilities, outcomes.rewards
    tracemalloc.start()
    solve(model, tolerance=TOLERANCE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1 + peak / sum(array.nbytes for array in arrays)


def growth(options):
    print("| Family | States | Time, s | States | Time, s | For ten times the states | Memory |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for family in options.families or SIZES:
        small, large = (as_model(*arrays_of(family, *size)) for size in SIZES[family])
        memory = peak_memory(large)  # This also compiles what the model needs.
        solve(small)
        (short, long), _ = race([(small, CORES), (large, CORES)], options.rounds)
        factor = (long / short) ** (1 / math.log10(large.n_states / small.n_states))
        times = f"{small.n_states:,} | {short:.3f} | {large.n_states:,} | {long:.2f}"
        print(f"| {family} | {times} | {factor:.0f}x | {memory:.1f}x |", flush=True)


def cores(options):
    print(f"| Family | Transitions | 1 core, ms | {CORES} cores, ms | Times as fast |")
    print("|---|--:|--:|--:|--:|")
    for family in options.families or (SIZES if options.large else FAMILIES):
        size = SIZES[family][1] if options.large or family in MILLION else ()
        model = as_model(*arrays_of(family, *size))
        if (transitions := model.outcomes.successors.size) < 1e6 and not options.families:
            continue
        solve(model)
        (one, every), values = race([(model, 1), (model, CORES)], options.rounds)
        if not np.array_equal(*values):
            raise AssertionError(f"{family}: the answer depends on the number of cores")
        times = f"{1e3 * one:,.0f} | {1e3 * every:,.0f}"
        print(f"| {family} | {transitions:,} | {times} | {one / every:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["growth", "cores"])
    parser.add_argument("families", nargs="*", help=f"of {', '.join(SIZES | FAMILIES)}")
    parser.add_argument("--large", action="store_true", help="time cores on the larger size")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    {"growth": growth, "cores": cores}[options.table](options)


if __name__ == "__main__":
    main()
