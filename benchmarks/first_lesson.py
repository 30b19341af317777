"""The seconds that a first lesson takes in a new process, with a cold kernel cache and a warm one.

    python -m benchmarks.first_lesson [OTHER_CHECKOUT ...]

The lesson is one call each of value iteration, policy iteration, `solve`, `evaluate`, TD(0),
Q-learning and a plot, on the 4x3 gridworld. Imports are included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LESSON = """
from mdp import evaluate, plot, worlds
from planners import QLearning, policy_iteration, solve, td_evaluation, value_iteration
model = worlds.gridworld_4x3().replace(discount={discount})
value_iteration(model), policy_iteration(model)
solution = solve(model)
evaluate(solution.policy, model)
td_evaluation(solution.policy, model, episodes=1000, seed=0)
QLearning(model, seed=0).learn(100_000)
plot.values(solution, model).figure.canvas.draw()
"""


def seconds(checkout, discount, cache):
    variables = {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": cache, "MPLBACKEND": "Agg"}
    command, started = [sys.executable, "-c", LESSON.format(discount=discount)], time.perf_counter()
    subprocess.run(command, cwd=checkout, env=os.environ | variables, check=True)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("others", nargs="*", type=Path, help="checkouts to compare with")
    checkouts = [Path(__file__).parents[1], *parser.parse_args().others]
    print("| Checkout | Discount | Cold kernel cache, s | Warm, s |\n|---|--:|--:|--:|")
    for discount in 1, 0.9:
        for checkout in checkouts:
            with tempfile.TemporaryDirectory() as cache:
                cold, *warm = (seconds(checkout, discount, cache) for _ in range(3))
            print(f"| {checkout.name} | {discount} | {cold:.2f} | {min(warm):.2f} |", flush=True)


if __name__ == "__main__":
    main()
