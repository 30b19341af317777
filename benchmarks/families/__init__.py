"""Families of models for timing exact solvers.

Each returns a sparse (S*A, S) matrix whose row `s * A + a` is the successor distribution of action
a in state s, an (S, A) array of rewards, and a discount. An unavailable action has an empty row and
a reward of -inf, and a state with no available action is terminal. Rewards are scaled so that
float64 can certify an error of 1e-6.

Beside each family are the peers' settings that come near winning on it.
"""

import hashlib
import inspect
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks import workloads
from benchmarks.families import (
    applied,
    assorted,
    classics,
    held_out,
    large,
    mazes,
    protocols,
    unseen,
)
from benchmarks.families.model import Model

_MPI, _FEW, _MANY = "QuantEcon mpi", "QuantEcon mpi k=5", "QuantEcon mpi k=100"
_PI, _DENSE = "QuantEcon pi", ["QuantEcon pi dense", "QuantEcon mpi dense"]
_TOPOLOGICAL, _LOOSE = "Storm topological", "Storm topological, loose"

TUNED = {
    "garnet": (workloads.garnet, [_FEW]),
    "grid": (workloads.grid, [_TOPOLOGICAL]),
    "forest": (workloads.forest, [_FEW, "Storm pi"]),
    "jack": (workloads.jack, ["QuantEcon mpi dense"]),
    "queue": (workloads.queue, [_PI]),
    "network": (applied.network, [_MANY]),
    "bus": (applied.bus, ["Storm pi", _PI]),
    "layered": (applied.layered, [_LOOSE]),
    "epidemic": (applied.epidemic, [_MPI]),
    "pendulum": (applied.pendulum, [_MPI]),
    "firewire": (protocols.firewire, ["Storm vi, loose"]),
    "consensus": (protocols.consensus, [_TOPOLOGICAL]),
    "tandem": (applied.tandem, [_MANY]),
    "scattered": (applied.scattered, [_MANY]),
    "sailing": (applied.sailing, [_LOOSE]),
    "perishable": (applied.perishable, [_MPI, _FEW]),
    "savings": (applied.savings, [_MPI, _MANY]),
    "mountain_car": (applied.mountain_car, [_TOPOLOGICAL]),
}

ASSORTED = {
    "machines": (assorted.machines, [_MANY, _MPI]),
    "reservoir": (assorted.reservoir, [_MANY]),
    "growth": (assorted.growth, [_MANY, _PI]),
    "regimes": (assorted.regimes, [_PI]),
    "rooms": (assorted.rooms, [_TOPOLOGICAL]),
    "web": (assorted.web, [_MPI, _MANY]),
    "tolls": (assorted.tolls, [_PI]),
    "restocking": (assorted.restocking, [_PI, _MANY]),
    "forks": (partial(workloads.garnet, 100_000, 3, 2, 0.9999), [_MPI, _FEW]),
    "paths": (partial(workloads.garnet, 400_000, 4, 1, 0.99), [_MANY]),
    "polling": (classics.polling, [_MANY]),
    "dice": (classics.dice, [_LOOSE, _TOPOLOGICAL]),
    "sysadmin": (classics.sysadmin, _DENSE),
    "pricing": (classics.pricing, [_MANY]),
    "pancakes": (classics.pancakes, [_FEW, _MPI]),
    "trials": (classics.trials, [_MANY, _MPI]),
}

_ANY = [_MPI, _MANY, _PI, _LOOSE]
UNSEEN = {
    "admission": (unseen.admission, [_MANY, _MPI]),
    "snakes": (unseen.snakes, [_LOOSE, _TOPOLOGICAL, "Storm pi"]),
    "job_search": (unseen.job_search, [*_DENSE, _MANY]),
    "fishery": (unseen.fishery, [_MPI, _MANY, _PI]),
    "cart": (unseen.cart, _ANY),
    "freshness": (unseen.freshness, [_MPI, _FEW, _MANY]),
}

_SMALL = [*_DENSE, _PI, _MPI, "QuantEcon vi", _TOPOLOGICAL]
TINY = {
    "taxi": (partial(workloads.toy_text, "Taxi-v4"), _SMALL),
    "frozenlake8x8": (partial(workloads.toy_text, "FrozenLake8x8-v1"), _SMALL),
    "forest3": (partial(workloads.forest, 3), _SMALL),
}

GROUPS = {"tuned": TUNED, "assorted": ASSORTED, "unseen": UNSEEN, "tiny": TINY}
FAMILIES = TUNED | ASSORTED | UNSEEN | TINY


# Timed only for their growth.
MILLION = {
    name: make
    for module in (large, mazes, held_out)
    for name, make in vars(module).items()
    if inspect.isfunction(make) and make.__module__ == module.__name__
}

# The first arguments of a family, for two sizes about ten times apart. Those whose transitions grow
# as the square of the states, and the protocols, are left out.
SIZES = {
    "garnet": [(100_000,), (1_000_000,)],
    "grid": [(343,), (1085,)],
    "forest": [(100_000,), (1_000_000,)],
    "queue": [(100_000,), (1_000_000,)],
    "network": [(46,), (100,)],
    "bus": [(100_000,), (1_000_000,)],
    "layered": [(333,), (3333,)],
    "pendulum": [(316,), (1000,)],
    "tandem": [(316,), (1000,)],
    "scattered": [(316,), (1000,)],
    "sailing": [(112,), (354,)],
    "mountain_car": [(316,), (1000,)],
    "machines": [(7, 5), (7, 7)],
    "reservoir": [(274,), (2740,)],
    "regimes": [(400, 250), (1265, 790)],
    "rooms": [(160,), (1600,)],
    "web": [(100_000,), (1_000_000,)],
    "tolls": [(316,), (1000,)],
    "forks": [(100_000,), (1_000_000,)],
    "paths": [(100_000,), (1_000_000,)],
    "polling": [(32,), (69,)],
    "dice": [(447,), (1414,)],
    "pricing": [(125, 32), (400, 100)],
    "pancakes": [(8,), (9,)],
    "trials": [(37,), (67,)],
    "admission": [(14,), (26,)],
    "snakes": [(100_000,), (1_000_000,)],
    "cart": [(1001,), (10_001,)],
    "freshness": [(18,), (32,)],
    "warehouse": [(46,), (100,)],
    "villages": [(250,), (2500,)],
    "battery": [(65, 65), (205, 205)],
    "pursuit": [(18,), (32,)],
    "switches": [(17,), (20,)],
    "hierarchy": [(100_000,), (1_000_000,)],
    "roads": [(100_000,), (1_000_000,)],
    "echelons": [(316,), (1000,)],
    "maze": [(316,), (1000,)],
    "lake": [(316,), (1000,)],
    "option": [(316,), (1000,)],
    "diffusion": [(316,), (1000,)],
    "racetrack": [(45,), (142,)],
    "gambler": [(100_000,), (1_000_000,)],
    "sokoban": [(18,), (32,)],
    "immunity": [(447,), (1414,)],
    "hedging": [(316,), (1000,)],
    "drone": [(46,), (100,)],
    "elevator": [(13,), (16,)],
    "transfer": [(1000,), (10_000,)],
}


def arrays_of(family: str, *size: int) -> Model:
    """A family's model. It is kept in the temporary folder for as long as its source stands."""
    make = MILLION[family] if family in MILLION else FAMILIES[family][0]
    function, arguments = getattr(make, "func", make), getattr(make, "args", ())
    arguments = (*size, *arguments[len(size) :])
    recipe = inspect.getsource(function) + repr(arguments or "")
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:12]
    path = Path(tempfile.gettempdir(), "bellmark-families", f"{family}-{digest}.npz")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        P, R, discount = function(*arguments)
        np.savez(draft := path.with_suffix(".draft.npz"), P.data, P.indices, P.indptr, R, discount)
        draft.replace(path)
    with np.load(path) as saved:
        *entries, R, discount = saved.values()
    return Model(sp.csr_matrix(tuple(entries), shape=(R.size, len(R))), R, float(discount))
