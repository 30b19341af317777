"""The occupancy program at discount 1, for models in which some prices make a total endless."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from mdp._utils.arrays import Array
from mdp.models.model import MDP

MOST_STATES_FOR_A_PROGRAM = 2_000
TIGHT = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class Occupancy(NamedTuple):
    """(S, A) expected visits, their total reward, and each limit's price."""

    visits: Array
    value: float
    prices: Array


def best_occupancy(model: MDP, costs: Array, limits: Array) -> Occupancy | None:
    """The best visits whose (k, S, A) costs keep within the limits, if there is a best.

    No policy earns more, but none need earn as much: visits can go round a cycle that they never
    enter, or stop where a policy would rest for ever.
    """
    from scipy.optimize import linprog

    n, moves = model.n_states, model.outcomes.matrix()
    offered = np.flatnonzero(model.available)
    leaving = sp.csr_array(
        (np.ones(offered.size), (offered // model.n_actions, offered)), (n, moves.shape[0])
    )
    steps = (leaving @ moves)[:, :n].tocoo()
    graph = sp.csr_array((steps.data, np.array(steps.coords, np.int32)), (n, n))
    far = dijkstra(graph, indices=np.flatnonzero(model.start), min_only=True)
    live = np.isfinite(far) & ~model.terminal
    if not 0 < np.count_nonzero(live) <= MOST_STATES_FOR_A_PROGRAM:
        return None
    pairs = offered[live[offered // model.n_actions]]
    stops = sp.eye_array(n, format="csc")[:, np.flatnonzero(_can_rest(model, live))]
    flow = sp.hstack([leaving[:, pairs] - moves[pairs][:, :n].T, stops], format="csr")
    amounts = np.array([model.rewards, *costs]).reshape(1 + len(costs), -1)[:, pairs]
    units = np.abs(amounts).max(axis=1)
    units[units == 0] = 1
    amounts = np.pad(amounts / units[:, None], ((0, 0), (0, stops.shape[1])))
    rows = amounts[1:], limits / units[1:], flow[np.flatnonzero(live)], model.start[live]
    found = linprog(-amounts[0], *rows, method="highs-ds", options=TIGHT)
    if not found.success:
        return None
    visits = np.zeros(model.available.shape)
    visits.flat[pairs] = found.x[: pairs.size].clip(min=0)
    prices = (-found.ineqlin.marginals).clip(min=0) * units[0] / units[1:]
    return Occupancy(visits, -found.fun * units[0], prices)


def _can_rest(model: MDP, states: Array) -> Array:
    """Those of `states` from which an episode can go on for ever with no reward."""
    moves, free = model.outcomes.matrix(), model.available & (model.rewards == 0)
    while True:
        stays = (moves @ np.r_[~states, True] == 0).reshape(free.shape)
        states, before = states & (free & stays).any(axis=1), states
        if np.array_equal(states, before):
            return states
