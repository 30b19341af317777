"""Time one option of `solve` beside the plain call, in interleaved rounds.

    python -m benchmarks.solve_options initial [FAMILY ...]
    python -m benchmarks.solve_options temperature [FAMILY ...]
    python -m benchmarks.solve_options device [FAMILY[:SIZE] ...]

initial: The commonest optimal action's rewards move by --change, as a price would in a loop over a
    parameter. The model is solved from the solution before the change.
temperature: At a tenth of the median size of a reward.
device: On a GPU. The time includes the transfer, and the proof on the CPU.
"""

import argparse
import statistics
import time

import numpy as np

from benchmarks.families import arrays_of
from benchmarks.solvers import TOLERANCE, as_model
from planners import solve

USUAL = "garnet grid queue network bus pendulum tandem savings perishable fishery"
DEFAULTS = {
    "initial": USUAL,
    "temperature": USUAL,
    "device": "garnet garnet:1250000 pendulum network tandem tandem:1000 warehouse:100 grid",
}


def compared(option, family, change):
    """A model, and the keyword whose effect is timed on it."""
    name, *size = family.split(":")
    P, R, discount = arrays_of(name, *map(int, size))
    model = as_model(P, R, discount)
    if option == "device":
        return model, "cuda"
    if option == "temperature":
        return model, 0.1 * float(np.median(np.abs(model.rewards[model.rewards != 0])))
    earlier = solve(model, tolerance=TOLERANCE)
    R[:, np.bincount(earlier.policy.actions[~model.terminal]).argmax()] *= 1 + change
    return as_model(P, R, discount), earlier


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("option", choices=DEFAULTS)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--change", type=float, default=0.01)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"| Family | States | Plain, ms | With {options.option}, ms | Ratio | Method |")
    print("|---|--:|--:|--:|--:|---|")
    ratios = []
    for family in options.families or DEFAULTS[options.option].split():
        model, setting = compared(options.option, family, options.change)
        seconds, solutions = ([], []), [None, None]
        for _ in range(1 + options.rounds):  # The first round compiles.
            for side, keywords in enumerate([{}, {options.option: setting}]):
                started = time.perf_counter()
                solutions[side] = solve(model, tolerance=TOLERANCE, **keywords)
                seconds[side].append(time.perf_counter() - started)
        if options.option != "temperature":
            assert np.allclose(*(x.values for x in solutions), rtol=0, atol=2 * TOLERANCE)
        plain, changed = (1e3 * statistics.median(each[1:]) for each in seconds)
        ratios.append(changed / plain)
        how = f"{solutions[1].method}, {solutions[1].iterations}"
        times = f"{plain:,.1f} | {changed:,.1f} | {ratios[-1]:.2f}"
        print(f"| {family} | {model.n_states:,} | {times} | {how} |", flush=True)
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} | |")


if __name__ == "__main__":
    main()
