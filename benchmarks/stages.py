"""Models in stages, beside a NumPy loop written for each, and QuantEcon.

    python -m benchmarks.stages [loop] [quantecon] [machines] [memory] [--rounds 3]

The savings problem has wealth from 0.01 to 5, a gross return of 1.01, utility -1 / consumption and
a discount of 0.98. Log income follows Tauchen's chain, and the action is the next wealth. Every
method builds its own arrays and solves to an error of 1e-6. Times are the best of interleaved
rounds. Memory is the peak of a process that does nothing else.
"""

import argparse
import resource
import subprocess
import sys
import time

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtr

from mdp import MDP
from planners import solve

DISCOUNT, GROSS_RETURN, TOLERANCE = 0.98, 1.01, 1e-6


def savings_grids(n_wealth, n_incomes):
    """The wealth levels, the incomes and their transition matrix."""
    logs = np.linspace(-3, 3, n_incomes) * 0.1 / np.sqrt(1 - 0.9**2)
    edges = ((logs[1:] + logs[:-1]) / 2 - 0.9 * logs[:, None]) / 0.1
    return np.linspace(0.01, 5, n_wealth), np.exp(logs), np.diff(ndtr(edges), prepend=0, append=1)


def savings_model(n_wealth, n_incomes):
    wealth, incomes, chain = savings_grids(n_wealth, n_incomes)

    def cash(states):
        return GROSS_RETURN * states[:, 0] + states[:, 1]

    def save(states, saved):
        yield (saved, states[:, 1]), 1.0, -1 / (cash(states) - saved)

    def earn(states):
        rows = incomes.searchsorted(states[:, 1])
        for column, income in enumerate(incomes):
            yield (states[:, 0], income), chain[rows, column], 0.0

    return MDP.from_function(
        {(w, y): 1 / (n_wealth * n_incomes) for w in wealth for y in incomes},
        lambda states: cash(states)[:, None] > wealth,
        save,
        then=earn,
        discount=DISCOUNT,
        action_labels=wealth,
        batched=True,
    )


def utilities(wealth, incomes):
    """The (wealth, income, next wealth) rewards, which are -inf where nothing is left to eat."""
    consumption = (GROSS_RETURN * wealth[:, None] + incomes)[..., None] - wealth
    with np.errstate(divide="ignore"):
        return np.where(consumption > 0, -1 / consumption, -np.inf)


def numpy_loop(n_wealth, n_incomes):
    """Optimistic policy iteration, which stops by MacQueen's bounds as `solve` does."""
    wealth, incomes, chain = savings_grids(n_wealth, n_incomes)
    rewards, values = utilities(wealth, incomes), np.zeros((n_wealth, n_incomes))
    income, horizon = np.arange(n_incomes), DISCOUNT / (1 - DISCOUNT)
    while True:
        policy = (rewards + DISCOUNT * (chain @ values.T)).argmax(axis=2)
        earned = np.take_along_axis(rewards, policy[..., None], 2)[..., 0]
        backup = earned + DISCOUNT * (values @ chain.T)[policy, income]
        low, high, values = (backup - values).min(), (backup - values).max(), backup
        if horizon * (high - low) / 2 < TOLERANCE:
            return (values + horizon * (high + low) / 2).ravel()
        for _ in range(50):
            values = earned + DISCOUNT * (values @ chain.T)[policy, income]


def quantecon(n_wealth, n_incomes):
    from quantecon.markov import DiscreteDP

    wealth, incomes, chain = savings_grids(n_wealth, n_incomes)
    rewards = utilities(wealth, incomes).reshape(-1, n_wealth)
    states, actions = np.nonzero(rewards > -np.inf)
    shocks = sp.kron(sp.eye_array(n_wealth), chain, format="csr")
    transitions = shocks[actions * n_incomes + states % n_incomes]
    problem = DiscreteDP(rewards[states, actions], transitions, DISCOUNT, states, actions)
    return problem.solve("modified_policy_iteration", epsilon=2 * TOLERANCE).v


def machines_model(n):
    """Each working machine earns 1 and fails at its own rate. One machine a step is repaired."""

    def repair(working, machine):
        reward = working.sum(axis=1)
        if machine < n:
            working[:, machine], reward = 1, reward - 2
        yield working, 1.0, reward

    def wear(machine):
        def stage(working):
            failure = (0.02 + 0.005 * machine) * working[:, machine]
            yield working, 1 - failure, 0.0
            working[:, machine] = 0
            yield working, failure, 0.0

        return stage

    stages = [wear(machine) for machine in range(n)]
    return MDP.from_function(
        (1,) * n, range(n + 1), repair, then=stages, discount=0.95, batched=True
    )


def race(size, rival, rounds):
    """The best seconds to build, to solve, and of the rival."""
    best = np.full(3, np.inf)
    solve(savings_model(300, 25)), rival(30, 10)  # These compile.
    for _ in range(rounds):
        clock = [time.perf_counter()]
        model = savings_model(*size)
        clock.append(time.perf_counter())
        ours = solve(model, tolerance=TOLERANCE).values
        clock.append(time.perf_counter())
        del model
        theirs = rival(*size)
        best = np.minimum(best, np.diff([*clock, time.perf_counter()]))
        assert np.abs(ours - theirs).max() <= 2 * TOLERANCE
    return best


def against(rival, sizes, rounds):
    print(f"| Savings | Build, s | Solve, s | {rival.__name__}, s |\n|---|--:|--:|--:|")
    for size in sizes:
        seconds = " | ".join(f"{x:.3f}" for x in race(size, rival, rounds))
        print(f"| {size[0]:,} x {size[1]} | {seconds} |", flush=True)


def machines(_):
    solve(machines_model(4))
    began = time.perf_counter()
    model = machines_model(16)
    built = time.perf_counter()
    solution = solve(model)
    print(model, solution, sep="\n")
    print(f"built in {built - began:.2f} s, solved in {time.perf_counter() - built:.2f} s")
    print(f"{model.outcomes.counts.sum():,.0f} outcomes if multiplied out")


def memory(_):
    for call in "solve(savings_model(1000, 25))", "numpy_loop(1000, 25)":
        script = f"from benchmarks.stages import *; {call}; print(peak_memory())"
        peak = subprocess.check_output([sys.executable, "-c", script], text=True)
        print(f"{call}: {float(peak):.2f} GB")


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


PARTS = {
    "memory": memory,  # First, since a child process starts with its parent's peak.
    "loop": lambda rounds: against(numpy_loop, [(1000, 25), (150, 100), (300, 25)], rounds),
    "quantecon": lambda rounds: against(quantecon, [(300, 25)], rounds),
    "machines": machines,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name, part in PARTS.items():
        if name in (options.parts or PARTS):
            part(options.rounds)
