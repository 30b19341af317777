"""The linear program over occupancy measures, for constrained MDPs at discount 1.

It is the fallback where column generation fails, because some multipliers give an infinite total.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from mdp._utils.arrays import Array
from mdp.models.model import MDP

MAX_PROGRAM_STATES = 2_000
TIGHT_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class Occupancy(NamedTuple):
    """An (S, A) occupancy measure, its total reward, and each limit's Lagrange multiplier."""

    visits: Array
    value: float
    multipliers: Array


def best_occupancy(model: MDP, costs: Array, limits: Array) -> Occupancy | None:
    """The best occupancy measure whose (k, S, A) costs meet the limits, or None if there is none.

    Its value is an upper bound that no policy need attain: the flow can circulate in a cycle that
    it never enters, or stop where a policy could continue for ever without reward. A model with
    more than MAX_PROGRAM_STATES reachable states also gives None.
    """
    from scipy.optimize import linprog

    n, transitions = model.n_states, model.outcomes.matrix()
    available = np.flatnonzero(model.available)
    leaving = sp.csr_array(
        (np.ones(available.size), (available // model.n_actions, available)),
        (n, transitions.shape[0]),
    )
    steps = (leaving @ transitions)[:, :n].tocoo()
    graph = sp.csr_array((steps.data, np.array(steps.coords, np.int32)), (n, n))
    distances = dijkstra(graph, indices=np.flatnonzero(model.start), min_only=True)
    reachable = np.isfinite(distances) & ~model.terminal
    if not 0 < np.count_nonzero(reachable) <= MAX_PROGRAM_STATES:
        return None
    pairs = available[reachable[available // model.n_actions]]
    stop_variables = sp.eye_array(n, format="csc")[
        :, np.flatnonzero(_zero_reward_traps(model, reachable))
    ]
    flow = sp.hstack(
        [leaving[:, pairs] - transitions[pairs][:, :n].T, stop_variables], format="csr"
    )
    amounts = np.array([model.rewards, *costs]).reshape(1 + len(costs), -1)[:, pairs]
    units = np.abs(amounts).max(axis=1)
    units[units == 0] = 1
    amounts = np.pad(amounts / units[:, None], ((0, 0), (0, stop_variables.shape[1])))
    rows = amounts[1:], limits / units[1:], flow[np.flatnonzero(reachable)], model.start[reachable]
    result = linprog(-amounts[0], *rows, method="highs-ds", options=TIGHT_TOLERANCES)
    if not result.success:
        return None
    visits = np.zeros(model.available.shape)
    visits.flat[pairs] = result.x[: pairs.size].clip(min=0)
    multipliers = (-result.ineqlin.marginals).clip(min=0) * units[0] / units[1:]
    return Occupancy(visits, -result.fun * units[0], multipliers)


def _zero_reward_traps(model: MDP, states: Array) -> Array:
    """Those of `states` from which an episode can continue for ever with no reward."""
    transitions, zero_reward = model.outcomes.matrix(), model.available & (model.rewards == 0)
    while True:
        stays = (transitions @ np.r_[~states, True] == 0).reshape(zero_reward.shape)
        states, before = states & (zero_reward & stays).any(axis=1), states
        if np.array_equal(states, before):
            return states
