"""How long `MDP.from_function` takes, in seconds a million transitions, on graphs of many shapes.

The time includes that of the rules themselves, and leaves out compiling.

    python -m benchmarks.building [--life 6] [--only grid,inventory]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from examples import perishable_inventory
from mdp import MDP
from planners import solve

Rules = tuple[Any, Any, Callable[[Any, Any], Any]]
MOVES = [(0, 1), (1, 0), (0, -1), (-1, 0)]


def plain_grid(size: int = 250) -> Rules:
    def outcomes(cell: Any, action: int) -> Iterator[Any]:
        for turn, chance in ((0, 0.8), (1, 0.1), (3, 0.1)):
            down, right = MOVES[(action + turn) % 4]
            yield ((cell[0] + down) % size, (cell[1] + right) % size), chance, -1.0

    return (0, 0), range(4), outcomes


def plain_chain(size: int = 200_000) -> Rules:
    """One outcome a pair, so what is paid for each state and action is spread over the fewest."""
    return 0, [-1, 1], lambda state, step: [((state + step) % size, 1.0, -1.0)]


def plain_scattered(size: int = 20_000) -> Rules:
    def outcomes(state: int, action: int) -> list[Any]:
        return [((state * 7919 + 31 * action + k * k) % size, 0.1, k) for k in range(10)]

    return 0, range(5), outcomes


def grid(size: int = 1000) -> Rules:
    """Far from the origin, on both sides of it."""
    corner = np.array([-(2**61), 2**61])

    def outcomes(cells: Any, action: int) -> Iterator[Any]:
        for turn, chance in ((0, 0.8), (1, 0.1), (3, 0.1)):
            moved = cells + MOVES[(action + turn) % 4]
            yield np.minimum(np.maximum(moved, corner), corner + size - 1), chance, -1.0

    return tuple(corner.tolist()), range(4), outcomes


def scattered(size: int = 1_000_000) -> Rules:
    def outcomes(states: Any, action: int) -> Iterator[Any]:
        for k in range(4):
            yield (states * 7919 + 104_729 * (4 * action + k) + k * k) % size, 0.25, k

    return (0,), range(3), outcomes


def switches(d: int = 18) -> Rules:
    def outcomes(states: Any, switch: int) -> Iterator[Any]:
        yield states, 0.1, 0.0
        states[:, switch] ^= 1
        yield states, 0.9, -1.0

    return (0,) * d, range(d), outcomes


def corridor(width: int, length: int) -> Rules:
    """Deep and narrow: a search has `length` levels of `width` states."""

    def outcomes(states: Any, action: int) -> Iterator[Any]:
        ahead = np.minimum(states[:, 0] + 1, length - 1)
        for drift, chance in ((-1, 0.25), (0, 0.5), (1, 0.25)):
            yield (ahead, (states[:, 1] + action + drift) % width), chance, -1.0

    return (0, 0), range(2), outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--life", type=int, default=6, help="the inventory has 10 ** life states")
    parser.add_argument("--only", default="", help="words that the rows' names must hold")
    options = parser.parse_args()
    inventory = (0,) * options.life, perishable_inventory.ORDERS, perishable_inventory.outcomes
    # For each problem, its rules and the transitions that they give for a state and an action.
    problems = {
        "plain: grid": (plain_grid(), 3),
        "plain: scattered": (plain_scattered(), 10),
        "plain: chain": (plain_chain(), 1),
        "batched: inventory": (inventory, perishable_inventory.DEMANDS.size),
        "batched: grid": (grid(), 3),
        "batched: scattered": (scattered(), 4),
        "batched: 18 switches": (switches(), 2),
        "batched: corridor 100 wide": (corridor(100, 5_000), 3),
        "batched: corridor 1 wide": (corridor(1, 10_000), 3),
    }
    print("| Rules | States | Transitions | Seconds | A million, s |\n|---|--:|--:|--:|--:|")
    for name, (rules, branches) in problems.items():
        if not any(word in name for word in options.only.split(",")):
            continue
        how = {"batched": True} if name.startswith("batched") else {}
        MDP.from_function(*corridor(2, 2) if how else plain_chain(2), discount=0.99, **how)
        began = time.perf_counter()
        model = MDP.from_function(*rules, discount=0.99, **how)
        seconds, n = time.perf_counter() - began, branches * model.available.sum()
        row = f"{model.n_states:,} | {n:,} | {seconds:.2f} | {seconds / n * 1e6:.2f}"
        print(f"| {name} | {row} |", flush=True)
        if rules is inventory:
            solve(MDP.from_function((0,) * 4, *rules[1:], discount=0.99, **how))
            began, bound = time.perf_counter(), solve(model).error_bound
            seconds = time.perf_counter() - began
            print(f"| and solving it, to {bound:.0e} | | | {seconds:.2f} | |", flush=True)
        del model


if __name__ == "__main__":
    main()
