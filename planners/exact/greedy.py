"""Comparing actions to within the rounding of the numbers that they involve, and no more.

A width taken from the largest value of all would let one huge penalty tie everything else.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.linalg.bellman import Rows
from mdp.models.game import NEEDS_AN_OPPONENT, Game
from mdp.models.matching import by_label, is_labelled
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.policies.conversion import as_policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy
from planners.exact.graphs import Graph
from planners.exact.sparse_model import SparseModel, at_policy, max_abs

_DECISIVE = 1e-6


def greedy_pairs(
    sparse: SparseModel, values: Array, current: Array | None = None, q: Array | None = None
) -> Array:
    """The greedy pairs. Ties, up to rounding, keep the `current` one, then take the first."""
    policy = np.full(sparse.n_states, -1, np.int32) if current is None else current.astype(np.int32)
    q = sparse.q_values(values) if q is None else q
    widest = 2 * sparse.rounding_error(max_abs(values))
    state = (q, np.append(values, 0.0), policy, 2 * unit(sparse), widest)
    sparse.sweep(_choose, sparse.rows, *state)
    return policy


def unit(sparse: SparseModel) -> float:
    """A bound on the error of one backup, as a share of the size of its terms."""
    return sparse.row_error + (sparse.longest_row + 4) * UNIT_ROUNDOFF


def q_rounding_errors(sparse: SparseModel, values: Array) -> Array:
    """For each pair, a bound on the rounding of its Q value. Infinite values do not count."""
    sizes = np.append(np.where(np.isfinite(values), np.abs(values), 0.0), 0.0)
    return unit(sparse) * (np.abs(sparse.rewards) + sparse.discount * (sparse.matrix @ sizes))


def sizes_around(sparse: SparseModel, values: Array, policy: Array) -> Array:
    """The size of the terms that make up each state's value, which may cancel."""
    return at_policy(q_rounding_errors(sparse, values), policy) / unit(sparse)


def advantages(sparse: SparseModel, rewards: Array, values: Array) -> tuple[Array, Array]:
    """Each pair's Q value less its state's value, and a bound on the rounding of that.

    It is found from differences of values, so its rounding is in proportion to those and not to
    the values. That reads each pair's probabilities as summing to exactly 1.
    """
    out, sizes = np.zeros((2, rewards.size))
    state = (sparse.discount, frozen(rewards), np.append(values, 0.0), out, sizes)
    sparse.sweep(_advantages, sparse.rows, *state)
    return out, unit(sparse) * sizes


def decisive(sparse: SparseModel, values: Array) -> Array:
    """The pairs that move the value. A policy of ties that do cannot dawdle for ever."""
    values = np.where(np.isfinite(values), values, 0.0)
    moved = advantages(sparse, sparse.rewards, values)[1] / unit(sparse)
    return moved > _DECISIVE * np.abs(values[sparse.pair_states])


@lean_kernel
def _choose(
    rows: Rows,
    q: Array,
    values: Array,
    policy: Array,
    share: float,
    widest: float,
    begin: int,
    end: int,
) -> None:
    first, indptr, successors, probabilities, rewards = rows[0], rows[1], rows[2], rows[3], rows[4]
    for state in range(unsigned(begin), unsigned(end)):
        best, second, top = -np.inf, -np.inf, first[state]
        for pair in range(first[state], first[state + 1]):
            if q[pair] > best:
                best, second, top = q[pair], best, pair
            elif second < q[pair] < best:
                second = q[pair]
        wide = widest + share * abs(best)
        if best > second >= best - wide:  # Only a close call is worth reading the outcomes for.
            size = abs(rewards[top])
            for k in range(indptr[top], indptr[top + 1]):
                size += probabilities[k] * abs(values[successors[k]])
            best -= min(wide, share * size)
        if policy[state] < 0 or q[policy[state]] < best:
            for pair in range(first[state], first[state + 1]):
                if q[pair] >= best and indptr[pair] < indptr[pair + 1]:
                    policy[state] = pair
                    break


@lean_kernel
def _advantages(
    rows: Rows,
    discount: float,
    rewards: Array,
    values: Array,
    out: Array,
    sizes: Array,
    begin: int,
    end: int,
) -> None:
    first, indptr, successors, probabilities = rows[0], rows[1], rows[2], rows[3]
    for state in range(unsigned(begin), unsigned(end)):
        decay = (1 - discount) * values[state]
        for pair in range(first[state], first[state + 1]):
            change = size = 0.0
            for k in range(indptr[pair], indptr[pair + 1]):
                term = probabilities[k] * (values[successors[k]] - values[state])
                change, size = change + term, size + abs(term)
            out[pair] = rewards[pair] + discount * change - decay
            sizes[pair] = abs(rewards[pair]) + discount * size + abs(decay)


def q_values(values: ArrayLike, model: MDP) -> Array:
    """The (S, A) array Q(s, a) = E[reward + discount * values(next)]; -inf where unavailable."""
    values = read_values("values", values, check_model(model))
    return SparseModel.of(model).q_values(values).reshape(model.available.shape)


def bellman_backup(values: ArrayLike, model: MDP, *, policy: Any = None) -> Array:
    """Each state's best Q value or, given a `policy`, its mean one. Terminal states get 0."""
    q = q_values(values, model)
    if policy is None:
        return np.where(model.terminal, 0.0, q.max(axis=1))
    table = policy_table(as_policy(policy, model), model)
    return (table * np.where(table > 0, q, 0.0)).sum(axis=1)


def greedy_policy(values: ArrayLike, model: MDP) -> TabularPolicy:
    """The actions with the best Q values. Ties, up to rounding, take the lowest index.

    At discount 1 standing still often ties, so a tie that leaves the value as it is gives way to an
    action that heads for the end.
    """
    values = read_values("values", values, check_model(model))
    sparse = SparseModel.of(model)
    q = sparse.q_values(values)
    policy = greedy_pairs(sparse, values, q=q)
    if model.discount == 1:
        graph, noise = Graph(sparse), 2 * q_rounding_errors(sparse, values)
        tied = sparse.available & (q + noise >= at_policy(q - noise, policy)[sparse.pair_states])
        heading, first = graph.towards(tied), graph.first_of(tied & decisive(sparse, values))
        heading = np.where(heading >= 0, heading, policy)
        first = np.where(first >= 0, first, heading)
        policy = np.where(graph.can_end(graph.pairs_of(first)), first, heading)
    return policy_of(policy, model)


def policy_of(pairs: Array, model: MDP) -> TabularPolicy:
    """The policy that takes these pairs, `s * A + a`."""
    firsts = np.arange(0, model.n_states * model.n_actions, model.n_actions)
    return TabularPolicy(np.maximum(pairs - firsts, -1), model=model)


def check_model(model: MDP) -> MDP:
    """Return `model`, or explain that a planner needs an MDP."""
    if isinstance(model, Game):
        raise TypeError(NEEDS_AN_OPPONENT)
    if isinstance(model, POMDP):
        raise TypeError(
            "this planner needs to see the state: give it pomdp.model. Without full sight there "
            "are solve(pomdp) and qmdp"
        )
    if not isinstance(model, MDP):
        raise TypeError(
            f"this planner needs an MDP, not {type(model).__name__}: for a Gymnasium env, see "
            "mdp.from_gymnasium and mdp.discretize"
        )
    return model


def read_values(name: str, values: ArrayLike, model: MDP) -> Array:
    """A copy of the (S,) `values`, with 0 at terminal states. Only discount 1 allows -inf.

    A Series, a DataFrame of one column or a dict goes by label, and may leave out terminal states.
    """
    if hasattr(values, "start_value"):
        raise TypeError(f"{name} must be numbers: pass this {type(values).__name__}'s .values")
    array = np.asarray(by_label(values, name, model.state_labels, fill=np.nan), dtype=np.float64)
    if is_labelled(values) and array.shape[1:] == (1,):
        array = array[:, 0]
    if array.shape != (model.n_states,):
        raise ValueError(f"{name} must have shape ({model.n_states},), not {array.shape}")
    valid = np.isfinite(array) | model.terminal | ((array == -np.inf) & (model.discount == 1))
    if not valid.all():
        bad = valid.argmin()
        raise ValueError(
            f"{name} must be finite in every state that is not terminal, and is "
            f"{'missing or nan' if np.isnan(array[bad]) else array[bad]} in state "
            f"{model.state_labels[bad]!r}"
        )
    return np.where(model.terminal, 0.0, array)
