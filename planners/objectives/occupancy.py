"""The linear program over occupancy measures, for constrained MDPs at discount 1.

It is the fallback where column generation fails, because some multipliers give an infinite total.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.linalg.sparse_chain import reachable_from
from mdp.models.model import MDP

MAX_PROGRAM_STATES = 2_000
TIGHT_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
# Amounts are kept within this many units, where the solver's tolerances still resolve one unit.
_MAX_UNITS = 1e4
_MAX_RESCALINGS = 5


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
    n, transitions = model.n_states, model.outcomes.matrix()
    available = np.flatnonzero(model.available)
    leaving = sp.csr_array(
        (np.ones(available.size), (available // model.n_actions, available)),
        (n, transitions.shape[0]),
    )
    reachable = reachable_from((leaving @ transitions)[:, :n], model.start > 0) & ~model.terminal
    if not 0 < np.count_nonzero(reachable) <= MAX_PROGRAM_STATES:
        return None
    pairs = available[reachable[available // model.n_actions]]
    stop_variables = sp.eye_array(n, format="csc")[
        :, np.flatnonzero(_free_traps(model, costs, reachable))
    ]
    flow = sp.hstack(
        [leaving[:, pairs] - transitions[pairs][:, :n].T, stop_variables], format="csr"
    )
    amounts = np.array([model.rewards, *costs]).reshape(1 + len(costs), -1)[:, pairs]
    amounts = np.pad(amounts, ((0, 0), (0, stop_variables.shape[1])))
    solved = _solve_scaled(amounts, limits, flow[np.flatnonzero(reachable)], model.start[reachable])
    if solved is None:
        return None
    visits = np.zeros(model.available.shape)
    visits.flat[pairs] = solved.visits[: pairs.size]
    return solved._replace(visits=visits)


def _solve_scaled(amounts: Array, limits: Array, flow: Any, start: Array) -> Occupancy | None:
    """Solve with each cost in units of its limit, and rewards in units of those collected."""
    from scipy.optimize import linprog

    units = np.where(limits != 0, np.abs(limits), typical_sizes(amounts[1:]))
    costs = amounts[1:] / units[:, None]
    # An action with a huge cost can be taken only rarely, so its visits get a small unit.
    visit_units = 1 / np.maximum(1.0, costs.max(axis=0) / _MAX_UNITS)
    rewards = amounts[0] * visit_units
    rows = costs * visit_units, limits / units, flow @ sp.diags_array(visit_units), start
    reward_unit = np.abs(rewards).max() or 1.0
    for _ in range(_MAX_RESCALINGS):
        # Reducing a huge penalty can only raise the optimum, which remains an upper bound.
        objective = -(rewards / reward_unit).clip(min=-_MAX_UNITS)
        result = linprog(objective, *rows, method="highs-ds", options=TIGHT_TOLERANCES)
        if not result.success:
            return None
        collected = np.abs(rewards[result.x > 0]).max(initial=0) or np.abs(rewards).min(
            initial=reward_unit, where=rewards != 0
        )
        if reward_unit / 100 <= collected <= reward_unit * 100:
            multipliers = (-result.ineqlin.marginals).clip(min=0) * reward_unit / units
            visits = result.x.clip(min=0) * visit_units
            return Occupancy(visits, -result.fun * reward_unit, multipliers)
        reward_unit = collected
    return None


def typical_sizes(amounts: Array) -> Array:
    """For each of the first axis's arrays, the median nonzero size of its entries, or else 1."""
    sizes = [np.abs(each[each != 0]) for each in amounts]
    return np.array([np.quantile(x, 0.5, method="lower") if x.size else 1.0 for x in sizes])


def _free_traps(model: MDP, costs: Array, states: Array) -> Array:
    """Those of `states` from which an episode can continue for ever with no reward or cost."""
    transitions = model.outcomes.matrix()
    is_free = model.available & (model.rewards == 0) & (costs <= 0).all(axis=0)
    while True:
        stays = (transitions @ np.r_[~states, True] == 0).reshape(is_free.shape)
        states, before = states & (is_free & stays).any(axis=1), states
        if np.array_equal(states, before):
            return states
