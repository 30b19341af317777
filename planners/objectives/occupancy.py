"""The linear program over occupancy measures, for small constrained MDPs.

Its vertices randomise in at most one state for each constraint. At discount 1 it is also the
fallback where column generation fails, because some multipliers give an infinite total.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.linalg.sparse_chain import SparseChain, reachable_from
from mdp.models.model import MDP
from mdp.policies.policy import one_hot

_MAX_STATES = 2_000
_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
# Amounts are kept within this many units, where the solver's tolerances still resolve one unit.
_MAX_UNITS = 1e4
_MAX_RESCALINGS = 5


class Occupancy(NamedTuple):
    """An (S, A) occupancy measure, its total reward, and each limit's Lagrange multiplier."""

    visits: Array
    value: float
    multipliers: Array


def best_occupancy(model: MDP, costs: Array, limits: Array, allowed: Array) -> Occupancy | None:
    """The best occupancy measure of the (S, A) `allowed` actions whose costs meet the limits.

    At discount 1 its value is an upper bound that no policy need attain: the flow can circulate in
    a cycle that it never enters, or stop where a policy could continue for ever without reward.
    Returns None if there is no such measure, or if too many states are reachable.
    """
    n, graph = model.n_states, SparseChain.of_policy(model.outcomes, 1.0 * allowed).transitions
    states = reachable_from(graph, model.start > 0) & allowed.any(axis=1)
    if not 0 < np.count_nonzero(states) <= _MAX_STATES:
        return None
    pairs, identity = np.flatnonzero(allowed & states[:, None]), sp.eye_array(n, format="csr")
    flow = identity[pairs // model.n_actions] - model.discount * model.outcomes.matrix()[pairs, :n]
    stops = identity[_free_traps(model, costs, states & (model.discount == 1))]
    amounts = np.array([model.rewards, *costs]).reshape(1 + len(costs), -1)[:, pairs]
    amounts = np.pad(amounts, ((0, 0), (0, stops.shape[0])))
    flow = sp.vstack([flow, stops], format="csr")[:, states].T
    if (solved := _solve_scaled(amounts, limits, flow, model.start[states])) is None:
        return None
    visits = np.zeros(allowed.shape)
    visits.flat[pairs] = solved.visits[: pairs.size]
    return solved._replace(visits=visits)


def policy_from_occupancy(visits: Array, actions: Array) -> Array:
    """The (S, A) policy with this occupancy measure. In unvisited states it takes `actions`."""
    totals = visits.sum(axis=1, keepdims=True)
    return np.divide(visits, totals, out=one_hot(actions, visits.shape[1]), where=totals > 0)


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
        result = linprog(objective, *rows, method="highs-ds", options=_TOLERANCES)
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
