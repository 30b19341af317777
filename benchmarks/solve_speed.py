"""Race `solve` against QuantEcon, Storm and mdpsolver, to an error of 1e-6.

    python -m benchmarks.solve_speed [FAMILY ...] [--peers QuantEcon "Storm pi" ...]

Each family runs as built, and with its states shuffled if it is tuned, unseen or asked for by name.
It meets the settings that can win on it, or those named by --peers. The fastest setting that
agrees with `solve` goes on to interleaved rounds, until these have taken some seconds.
Only solving is timed, on a model built for the round, once the other side's threads are idle.
If no peer finishes within --cap, the ratio is to that time, and is marked "over".
"""

import argparse
import multiprocessing
import statistics
import time

import numpy as np

from benchmarks import workloads
from benchmarks.families import FAMILIES, GROUPS, TUNED, UNSEEN, arrays_of
from benchmarks.solvers import SOLVERS, TOLERANCE

MOST_ROUNDS = 9
PAUSE = 0.15  # After a run, OpenBLAS's threads and ours keep the cores busy for some time.


def timed(name, arrays):
    time.sleep(PAUSE)
    solve = SOLVERS[name](*arrays)
    yield "built"
    started = time.perf_counter()
    values = solve()
    yield time.perf_counter() - started, values


class Peer:
    """One setting of one library, in a process that can be stopped."""

    def __init__(self, name, arrays):
        self.name, self.seconds = name, []
        self._pipe, far_end = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        self._process = fork.Process(target=self._serve, args=(far_end, arrays), daemon=True)
        self._process.start()
        far_end.close()

    def _serve(self, pipe, arrays):
        try:
            while pipe.recv():
                for message in timed(self.name, arrays):
                    pipe.send(message)
        except NotImplementedError:
            return

    def run(self, expected, cap):
        """Solve once more, and say whether the answer was right and came within `cap` seconds."""
        try:
            self._pipe.send(True)
            self._pipe.recv()
            if not self._pipe.poll(cap):
                return False
            seconds, values = self._pipe.recv()
        except (EOFError, OSError):
            return False
        self.seconds.append(seconds)
        return np.abs(values - expected).max() <= 2 * TOLERANCE

    def stop(self):
        self._process.kill()
        self._process.join()


def race(arrays, names, options):
    """Our median time, and the fastest correct peer with its own. None if all failed."""
    *_, (_, expected) = timed("Bellmark", arrays)  # This also compiles what the model needs.
    best, cap = None, options.cap
    for name in names:
        peer, ends = Peer(name, arrays), time.monotonic() + options.seconds
        correct = peer.run(expected, cap)
        if correct and time.monotonic() < ends - 0.75 * options.seconds:
            peer.seconds.clear()  # A new process starts slowly.
            correct = peer.run(expected, cap)
        if correct and (best is None or peer.seconds < best.seconds):
            best, peer, cap = peer, best, 1.5 * peer.seconds[0] + 0.1
            spare = ends - time.monotonic()
        if peer:
            peer.stop()
    ours, ends = [], time.monotonic() + (spare if best else 0)
    while len(ours) < MOST_ROUNDS and (len(ours) < 3 - (sum(ours) > 1) or time.monotonic() < ends):
        ours.append(list(timed("Bellmark", arrays))[-1][0])
        if best and time.monotonic() + best.seconds[0] < ends:
            best.run(expected, options.cap)
    if best is None:
        return statistics.median(ours), None, options.cap
    best.stop()
    return statistics.median(ours), best.name, statistics.median(best.seconds)


def milliseconds(seconds):
    return f"{1e3 * seconds:,.{2 if seconds < 0.01 else 0}f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("families", nargs="*", help=f"of {', '.join(FAMILIES)}")
    parser.add_argument("--peers", nargs="+", help="beginnings of the settings' names")
    parser.add_argument("--seconds", type=float, default=1.5, help="for one model's rounds")
    parser.add_argument("--cap", type=float, default=8, help="seconds for one solve by a peer")
    parser.add_argument("--as-built", action="store_true", help="do not shuffle")
    options = parser.parse_args()
    for name in SOLVERS:  # Compile once, for all the processes to come.
        if name.startswith("QuantEcon"):
            SOLVERS[name](*workloads.garnet(30))()

    print("| Family | States | Transitions | Discount | Ours, ms | Best peer | Its time, ms "
          "| Times as fast | Shuffled |\n|---|--:|--:|--:|--:|---|--:|--:|--:|")  # fmt: skip
    ratios = {}
    for family in options.families or FAMILIES:
        names = FAMILIES[family][1]
        if options.peers:
            names = [name for name in SOLVERS if name.startswith(tuple(options.peers))]
        P, R, discount = arrays = arrays_of(family)
        races = [race(arrays, names, options)]
        ours, peer, theirs = races[0]
        if not options.as_built and (options.families or family in TUNED | UNSEEN):
            names = sorted(names, key=lambda name: name != peer)  # The winner sets the others' cap.
            races.append(race(workloads.shuffled(*arrays), names, options))
        ratios[family] = [theirs / ours for ours, _, theirs in races]
        shown = [f"{'' if peer else 'over '}{theirs / ours:.1f}" for ours, peer, theirs in races]
        sizes = f"{len(R):,} | {P.nnz:,} | {discount:g}"
        times = f"{milliseconds(ours)} | {peer or 'none in time'} | {milliseconds(theirs)}"
        print(f"| {family} | {sizes} | {times} | {' | '.join([*shown, ''][:2])} |", flush=True)
    for title, group in GROUPS.items():
        if rows := [ratios[family] for family in group if family in ratios]:
            means = [f"{statistics.geometric_mean(x):.1f}" for x in zip(*rows, strict=True)]
            means += [""] * (2 - len(means))
            print(f"| Geometric mean of {len(rows)} {title} | | | | | | | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
