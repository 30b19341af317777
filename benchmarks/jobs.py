"""How much sooner `bellmark compare` finishes deep runs with two jobs than with one.

Each timing is of the whole command in a new process, so it includes starting the workers. "Runs
slow by" is how much longer the training itself takes while the other core is busy.

    python -m benchmarks.jobs [--steps 100000] [--seeds 4] [--rounds 1]
"""

import argparse
import json
import statistics
import subprocess
import sys
import time


def timed(jobs: int, steps: int, seeds: int) -> tuple[float, float, list[float]]:
    """The command's seconds, the sum of its runs' seconds, and each run's value."""
    line = f"compare FrozenLake-v1 -m dqn,ppo --steps {steps} --seeds {seeds} --jobs {jobs} --json"
    command = [sys.executable, "-m", "bellmark", *line.split()]
    started = time.perf_counter()
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    seconds, runs = time.perf_counter() - started, json.loads(printed)["runs"]
    return seconds, sum(run["seconds"] for run in runs), [run["value"] for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    timed(1, steps=2_000, seeds=1)  # Fills the kernel cache.
    print("| Round | One job, s | Two jobs, s | Speed-up | Runs slow by | Same values |")
    print("|---|--:|--:|--:|--:|---|")
    ratios = []
    for number in range(1, options.rounds + 1):
        order = (1, 2) if number % 2 else (2, 1)
        results = {jobs: timed(jobs, options.steps, options.seeds) for jobs in order}
        (one, alone, values), (two, together, again) = results[1], results[2]
        ratios.append(one / two)
        same = "yes" if values == again else "NO"
        figures = f"{one:.1f} | {two:.1f} | {one / two:.2f}x | {together / alone - 1:.0%}"
        print(f"| {number} | {figures} | {same} |", flush=True)
    print(f"| median | | | {statistics.median(ratios):.2f}x | | |")


if __name__ == "__main__":
    main()
