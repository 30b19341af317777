"""How soon `solve` proves SARSOP's published bounds, and where it stands on other POMDPs.

    python -m benchmarks.hidden            # tiger and RockSample(7, 8), 35 seconds
    python -m benchmarks.hidden shapes     # five more, with the default effort, about a minute

SARSOP's figures were measured on another machine, with one thread.
"""

import argparse
import time

import numpy as np

from mdp import MDP, POMDP, evaluate, from_gymnasium, worlds
from planners import qmdp, solve

SARSOP_LOWER, SARSOP_UPPER, SARSOP_SECONDS = 21.07, 24.73, 30


def random_pomdp(n_states: int, n_actions: int, n_observations: int) -> POMDP:
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.full(n_states, 0.1), (n_states, n_actions))
    rewards = rng.normal(size=(n_states, n_actions))
    model = MDP.from_arrays(moves, rewards, discount=0.95, layout="state_first")
    return POMDP(model, rng.dirichlet(np.full(n_observations, 0.2), (n_actions, n_states)))


def lake_by_rows() -> POMDP:
    lake = from_gymnasium("FrozenLake8x8-v1", discount=0.99)
    return POMDP(lake.replace(observations=np.arange(64) // 8))


def taxi_without_a_radio() -> POMDP:
    taxi = from_gymnasium("Taxi-v4", discount=0.95, mask=False)
    return POMDP(taxi, lambda state, _: (state // 20, state % 4, state // 4 % 5 == 4))


SHAPES = {
    "a lake that shows the row": lake_by_rows,
    "a taxi that cannot see its fare": taxi_without_a_radio,
    "random, 10 states": lambda: random_pomdp(10, 4, 5),
    "random, 500 observations": lambda: random_pomdp(20, 3, 500),
    "RockSample(10, 10)": lambda: worlds.rock_sample(size=10, rocks=10),
}


def against_sarsop() -> None:
    solve(worlds.tiger(accuracy=0.8))
    started = time.perf_counter()
    found = solve(worlds.tiger(), tolerance=1e-4)
    print(f"tiger to 1e-4: {time.perf_counter() - started:.3f} s, {found}")
    rover = worlds.rock_sample()
    found = solve(rover, seconds=SARSOP_SECONDS)
    seconds, lower, upper = np.array(found.history).T
    print(f"RockSample(7, 8) after {seconds[-1]:.0f} s: {lower[-1]:.3f} to {upper[-1]:.3f}")
    for name, met in (("lower", lower >= SARSOP_LOWER), ("upper", upper <= SARSOP_UPPER)):
        when = f"after {seconds[met.argmax()]:.1f} s" if met.any() else "never"
        print(f"  SARSOP's {name} bound of {SARSOP_SECONDS} s: {when}")
    print(f"  its policy: {evaluate(found, rover, seed=0)}")


def other_shapes() -> None:
    for name, build in SHAPES.items():
        found = solve(pomdp := build())
        seconds, lower, upper = found.history[-1]
        baseline = evaluate(qmdp(pomdp), pomdp, episodes=30, seed=0).mean
        print(f"{name}: {lower:.4g} to {upper:.4g} in {seconds:.1f} s; QMDP about {baseline:.3g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("sarsop", "shapes"), default="sarsop")
    against_sarsop() if parser.parse_args().part == "sarsop" else other_shapes()
