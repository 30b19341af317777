"""What `solve` costs at the extremes: a new process, memory, bandwidth and growing models.

python -m benchmarks.solve_limits [startup memory bandwidth scaling huge others]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import workloads
from benchmarks.families import arrays_of
from mdp import MDP, evaluate
from mdp._utils.kernels import thread_count
from planners import average_reward, solve, value_iteration

TAXI = {
    "Bellmark": """
from mdp import from_gymnasium
from planners import solve
solve(from_gymnasium("Taxi-v4", discount=0.99))
""",
    "QuantEcon": """
from benchmarks import solvers, workloads
solvers.SOLVERS["QuantEcon mpi"](*workloads.toy_text("Taxi-v4"))()
""",
}

# The C library is told to give freed memory back at once, so that none of it hides a later peak.
PEAK = """
import pathlib, re
from benchmarks.solve_limits import build, solve, workloads
status = lambda name: int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
solve(build(workloads.{name}({small})))
model = build(workloads.{name}())
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = status("VmRSS")
solve(model)
print(1024 * (status("VmHWM") - before))
"""


def build(arrays):
    P, R, discount = arrays
    return MDP.from_arrays(P, R, discount=discount)


def best_time(work, repeat=5):
    return min(timeit.repeat(work, number=1, repeat=repeat))


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)


def held(model):
    """The bytes of a model's arrays."""
    parts = [*vars(model.outcomes).values(), *vars(model).values()]
    return sum(part.nbytes for part in parts if isinstance(part, np.ndarray))


def startup():
    seconds = {name: ([], []) for name in TAXI}
    for _ in range(2):
        for name, code in TAXI.items():
            with tempfile.TemporaryDirectory() as cache:
                for times in seconds[name]:
                    started = time.perf_counter()
                    python(code, NUMBA_CACHE_DIR=cache)
                    times.append(time.perf_counter() - started)
    yield "A new process solves Taxi", "Cold kernel cache, s", "Warm, s"
    for name, both in seconds.items():
        yield name, *(f"{statistics.median(times):.2f}" for times in both)


def memory():
    yield "Model", "Holds, MB", "12 a transition + 16 a pair", "Peak while solving ÷ held"
    for name, small in ("garnet", 5000), ("grid", 150), ("forest", 90_000), ("queue", 20_000):
        model = build(getattr(workloads, name)())
        code = PEAK.format(name=name, small=small)
        rise = int(python(code, MALLOC_MMAP_THRESHOLD_="65536").stdout)
        size, expected = held(model), 12 * len(model.outcomes) + 16 * model.rewards.size
        yield name, f"{size / 1e6:.1f}", f"{expected / 1e6:.1f}", f"{1 + rise / size:.2f}"


def bandwidth():
    model = build(workloads.garnet())
    parts = np.array_split(np.ones(held(model) // 8, np.int64), thread_count())
    with ThreadPoolExecutor(len(parts)) as pool:
        read = best_time(lambda: list(pool.map(np.max, parts)), 20)
    few, many = (best_time(lambda k=k: value_iteration(model, sweeps=k)) for k in (1, 41))
    yield "On garnet's bytes", "GB/s"
    yield "a full Bellman sweep", f"{held(model) * 40 / (many - few) / 1e9:.0f}"
    yield "a plain read", f"{held(model) / read / 1e9:.0f}"


def scaling():
    yield "Model", "States", "Solve, ms", "With ten times the states", "Ratio"
    for name, n in ("garnet", 100_000), ("forest", 100_000), ("queue", 200_000):
        models = (build(getattr(workloads, name)(size)) for size in (n, 10 * n))
        small, large = (best_time(lambda model=model: solve(model), 3) for model in models)
        yield name, f"{n:,}", f"{1e3 * small:,.0f}", f"{1e3 * large:,.0f}", f"{large / small:.1f}"


def huge():
    arrays = workloads.garnet(1_250_000)
    started = time.perf_counter()
    model = build(arrays)
    built = time.perf_counter()
    bound = solve(model).error_bound
    times = (f"{seconds:.1f}" for seconds in (built - started, time.perf_counter() - built))
    yield "Garnet transitions", "Build, s", "Solve, s", "Error bound", "Holds, GB"
    yield f"{len(model.outcomes):,}", *times, f"{bound:.1e}", f"{held(model) / 1e9:.1f}"


def others():
    network, garnet = (build(arrays_of(name)) for name in ("network", "garnet"))
    policy = solve(network).policy
    yield "Call", "Model", "ms"
    yield "`evaluate`", "network", f"{1e3 * best_time(lambda: evaluate(policy, network), 3):.0f}"
    yield "`average_reward`", "garnet", f"{1e3 * best_time(lambda: average_reward(garnet), 3):.0f}"


def main():
    tables = {
        table.__name__: table for table in (startup, memory, bandwidth, scaling, huge, others)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(tables)}; by default, all")
    for name in parser.parse_args().tables or tables:
        for number, row in enumerate(tables[name]()):
            print("| " + " | ".join(row) + " |", flush=True)
            if number == 0:
                print("|---" + "|--:" * (len(row) - 1) + "|")
        print()


if __name__ == "__main__":
    main()
