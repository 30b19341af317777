"""Race `solve` against QuantEcon, Storm and mdpsolver, to a true error of 1e-6.

    python -m benchmarks.solve_speed [WORKLOAD ...] [--rounds 5] [--cap 10] [--shuffle]

Each setting runs in its own process, after a first call that compiles, and builds a new model for
every round. All settings run the first round, and each library's fastest correct one goes on to
the interleaved rounds. Memory is how far the process's peak rises while it builds and solves.
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import scipy.sparse as sp

from benchmarks import workloads
from benchmarks.solvers import SOLVERS, TOLERANCE

MAIN = ("garnet", "grid", "forest", "jack", "queue")
REST_SECONDS = 0.2  # Thread pools spin for a while after their work, and would slow the next.
_held = {}


def _load(folder, name, discount):
    # The warm-up is small, yet large enough that the same kernels and threads are used.
    SOLVERS[name](*workloads.garnet(300))()
    np.empty(30_000_000, np.uint8)  # As in any longer session, malloc now keeps large blocks.
    _held["arrays"] = sp.load_npz(folder / "P.npz"), np.load(folder / "R.npy"), discount
    _held["resting"] = psutil.Process().memory_info().rss


def _build(name):
    _held.pop("solve", None)
    started = time.perf_counter()
    _held["solve"] = SOLVERS[name](*_held["arrays"])
    return time.perf_counter() - started


def _solve():
    started = time.perf_counter()
    values = _held["solve"]()
    seconds = time.perf_counter() - started
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, values, max(0, peak - _held["resting"])


@dataclass
class Entrant:
    """One setting of one library, in its own process."""

    name: str
    pool: object = field(default_factory=lambda: multiprocessing.get_context("forkserver").Pool(1))
    builds: list = field(default_factory=list)
    solves: list = field(default_factory=list)
    error: float = 0.0
    peak: float = 0.0
    failure: str = ""

    @property
    def library(self):
        return self.name.split()[0]

    def run(self, truth, cap):
        try:
            self.builds.append(self.pool.apply(_build, (self.name,)))
            seconds, values, peak = self.pool.apply_async(_solve).get(cap)
        except multiprocessing.TimeoutError:
            self.retire(f"over {cap:.3g} s")
        except MemoryError:
            self.retire("too large")
        else:
            self.solves.append(seconds)
            self.error, self.peak = max(self.error, np.abs(values - truth).max()), self.peak or peak
            if not self.error <= TOLERANCE:
                self.retire(f"off by {self.error:.1e}")
        time.sleep(REST_SECONDS)

    def retire(self, reason):
        self.failure = reason
        self.pool.terminate()
        self.pool.join()


def race(arrays, names, rounds, cap):
    """Each library's best entrant, with the times of the interleaved rounds."""
    P, R, discount = arrays
    truth = workloads.optimum(*arrays, guess=SOLVERS["Bellmark"](*arrays)())
    best = {}
    with tempfile.TemporaryDirectory() as folder:
        sp.save_npz(Path(folder, "P.npz"), P, compressed=False)
        np.save(Path(folder, "R.npy"), R)
        for name in names:
            entrant = Entrant(name)
            entrant.pool.apply(_load, (Path(folder), name, discount))
            leader = best.get(entrant.library)
            beaten = leader is not None and not leader.failure
            entrant.run(truth, min(cap, 2 * leader.solves[0] + 1) if beaten else cap)
            if not entrant.failure and entrant.solves[0] < 1:  # The first may have compiled.
                entrant.solves.clear()
                for _ in range(3):
                    entrant.run(truth, cap)
                entrant.solves = [min(entrant.solves)]
            if leader is None or (
                not entrant.failure and (leader.failure or entrant.solves < leader.solves)
            ):
                best[entrant.library], entrant = entrant, leader
            if entrant is not None:
                entrant.retire("slower")
    for _ in range(rounds):
        for entrant in best.values():
            if not entrant.failure:
                entrant.run(truth, 2 * cap)
    for entrant in best.values():
        entrant.pool.terminate()
        entrant.builds, entrant.solves = entrant.builds[-rounds:], entrant.solves[-rounds:]
    return list(best.values())


def report(workload, entrants):
    """Print a row for each library, and return the fastest correct peer's time over ours."""
    ours, ratios = entrants[0], []
    for entrant in entrants:
        if entrant.failure:
            print(f"| {workload} | {entrant.library} | | {entrant.failure} | | | | |")
            continue
        build, solve = np.array(entrant.builds), np.array(entrant.solves)
        ratio = np.median(solve / ours.solves)
        whole = np.median((build + solve) / np.add(ours.builds, ours.solves))
        ratios.append(ratio)
        print(
            f"| {workload} | {entrant.name} | {1e3 * np.median(build):,.1f} "
            f"| {1e3 * np.median(solve):,.1f} | {entrant.peak / 1e6:,.0f} | {entrant.error:.0e} "
            f"| {ratio:.2f} | {whole:.2f} |",
            flush=True,
        )
    return min(ratios[1:], default=np.inf)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(workloads.WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cap", type=float, default=10, help="seconds for one solve")
    parser.add_argument("--shuffle", action="store_true", help="number the states at random")
    parser.add_argument("--peers", nargs="+", default=[""], help="parts of the settings' names")
    options = parser.parse_args()
    names = [n for n in SOLVERS if n == "Bellmark" or any(part in n for part in options.peers)]
    print(
        "| Model | Solver | Build, ms | Solve, ms | Peak, MB | Error | Solve ÷ ours | Both ÷ ours |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    ratios = {}
    for name in options.workloads or workloads.WORKLOADS:
        arrays = workloads.WORKLOADS[name]()
        if options.shuffle:
            arrays = workloads.shuffled(*arrays)
        ratios[name] = report(name, race(arrays, names, options.rounds, options.cap))
    print("\nOver the fastest correct peer:", *(f"{n} {r:.2f}x" for n, r in ratios.items()))
    if set(MAIN) <= set(ratios):
        print(f"Geometric mean of five: {statistics.geometric_mean(map(ratios.get, MAIN)):.2f}x")


if __name__ == "__main__":
    main()
