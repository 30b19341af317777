"""One-step lookahead: Q values, Bellman backups, advantages and greedy policies.

Two actions tie if their Q values differ by less than the rounding error of their own terms. A
tolerance relative to the largest value in the model would let one huge penalty tie all actions.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import tiered_kernel, unsigned
from mdp.evaluation.lookup import ValuesByLabel
from mdp.linalg.bellman import Rows
from mdp.models.game import NEEDS_AN_OPPONENT, Game
from mdp.models.matching import by_label, is_labelled
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.policies.conversion import as_policy
from mdp.policies.policy import Policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy
from planners.exact.graphs import TransitionGraph
from planners.exact.sparse_model import SparseModel, at_policy, max_abs

# A step changes the value if it moves it by this fraction, which is well above the solvers' error.
_MIN_VALUE_CHANGE = 1e-6


def greedy_pairs(
    sparse: SparseModel, values: Array, current: Array | None = None, q: Array | None = None
) -> Array:
    """Each state's greedy pair. Among ties it keeps the `current` one, or else takes the first."""
    policy = np.full(sparse.n_states, -1, np.int32) if current is None else current.astype(np.int32)
    q = sparse.q_values(values) if q is None else q
    max_tie = 2 * sparse.rounding_error(max_abs(values))
    sizes = sparse.pull_back(np.append(np.abs(values), 0.0))
    sparse.sweep(choose_greedy, sparse.rows, q, sizes, policy, 2 * sparse.relative_error, max_tie)
    return policy


def q_rounding_errors(sparse: SparseModel, values: Array) -> Array:
    """For each pair, a bound on the rounding error of its Q value, ignoring infinite values."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0.0)
    return sparse.relative_error * (
        np.abs(sparse.rewards) + sparse.discount * sparse.expected(sizes)
    )


def term_sizes(sparse: SparseModel, values: Array, policy: Array) -> Array:
    """|r| + discount * P |V| under `policy`: the scale of each value before any cancellation."""
    return at_policy(q_rounding_errors(sparse, values), policy) / sparse.relative_error


def advantages(sparse: SparseModel, rewards: Array, values: Array) -> tuple[Array, Array]:
    """Each pair's advantage Q(s, a) - V(s), and a bound on its rounding error.

    It is computed as r + discount * E[V(s') - V(s)] - (1 - discount) V(s), so the error is relative
    to differences of values and not to the values. This treats each pair's probabilities as summing
    to exactly 1.
    """
    out, sizes = np.zeros((2, rewards.size))
    nodes = sparse.pull_back(np.append(values, 0.0))
    sparse.sweep(_advantages, sparse.rows, sparse.discount, frozen(rewards), nodes, out, sizes)
    if sparse.stages is not None:  # The later stages err relative to the values themselves.
        sizes += sparse.discount * sparse.expected(np.abs(values))
    return out, sparse.relative_error * sizes


def changes_value(sparse: SparseModel, values: Array) -> Array:
    """Whether each pair has a reward or leads to a different value, and so makes progress."""
    values = np.where(np.isfinite(values), values, 0.0)
    moved = advantages(sparse, sparse.rewards, values)[1] / sparse.relative_error
    return moved > _MIN_VALUE_CHANGE * np.abs(values[sparse.pair_states])


@tiered_kernel
def choose_greedy(
    rows: Rows,
    q: Array,
    values: Array,
    policy: Array,
    relative_error: float,
    max_tie: float,
    begin: int,
    end: int,
) -> None:
    """The kernel of `greedy_pairs`, which updates `policy` in place."""
    first, indptr, successors, probabilities, rewards = rows[0], rows[1], rows[2], rows[3], rows[4]
    for state in range(unsigned(begin), unsigned(end)):
        best, second, top = -np.inf, -np.inf, first[state]
        for pair in range(first[state], first[state + 1]):
            if q[pair] > best:
                best, second, top = q[pair], best, pair
            elif second < q[pair] < best:
                second = q[pair]
        tie = max_tie + relative_error * abs(best)
        # Only a near tie justifies reading the outcomes for a tighter rounding error.
        if best > second >= best - tie:
            size = abs(rewards[top])
            for k in range(indptr[top], indptr[top + 1]):
                size += probabilities[k] * abs(values[successors[k]])
            best -= min(tie, relative_error * size)
        if policy[state] < 0 or q[policy[state]] < best:
            for pair in range(first[state], first[state + 1]):
                if q[pair] >= best and indptr[pair] < indptr[pair + 1]:
                    policy[state] = pair
                    break


@tiered_kernel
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
    return SparseModel.staged(model).q_values(values).reshape(model.available.shape)


def bellman_backup(values: ArrayLike, model: MDP, *, policy: Any = None) -> Array:
    """One Bellman backup: each state's largest Q value, or its expected one under `policy`.

    Terminal states get 0.
    """
    q = q_values(values, model)
    if policy is None:
        return np.where(model.terminal, 0.0, q.max(axis=1))
    table = policy_table(as_policy(policy, model), model)
    return (table * np.where(table > 0, q, 0.0)).sum(axis=1)


def greedy_policy(values: ArrayLike, model: MDP) -> TabularPolicy:
    """The policy that maximises the Q values. Ties, up to rounding error, take the lowest index.

    At discount 1 an action that makes no progress often ties. A tied action that leaves the value
    unchanged therefore gives way to one that leads towards termination.
    """
    values = read_values("values", values, check_model(model))
    sparse = SparseModel.staged(model)
    if model.discount == 1:
        sparse, values = SparseModel.unrolled(model), sparse.pull_back(np.append(values, 0.0))[:-1]
    q = sparse.q_values(values)
    policy = greedy_pairs(sparse, values, q=q)
    if model.discount == 1:
        graph, errors = TransitionGraph(sparse), 2 * q_rounding_errors(sparse, values)
        tied = sparse.available & (q + errors >= at_policy(q - errors, policy)[sparse.pair_states])
        terminating = graph.policy_towards(tied)
        first = graph.first_in(tied & changes_value(sparse, values))
        terminating = np.where(terminating >= 0, terminating, policy)
        first = np.where(first >= 0, first, terminating)
        policy = np.where(graph.can_terminate(graph.pairs_of(first)), first, terminating)
    return tabular_policy(policy[: model.n_states], model)


def tabular_policy(pairs: Array, model: MDP) -> TabularPolicy:
    """The `TabularPolicy` that takes these pairs, `s * A + a`."""
    first_pairs = np.arange(0, model.n_states * model.n_actions, model.n_actions)
    return TabularPolicy(np.maximum(pairs - first_pairs, -1), model=model)


def check_model(model: MDP) -> MDP:
    """Return `model`, or raise TypeError if it is not an MDP."""
    if isinstance(model, Game):
        raise TypeError(NEEDS_AN_OPPONENT)
    if isinstance(model, POMDP):
        raise TypeError(
            "this planner needs a fully observable model: give it pomdp.model. For a POMDP there "
            "are solve(pomdp) and qmdp"
        )
    if isinstance(model, list | tuple) and model and isinstance(model[0], MDP):
        raise TypeError(
            "this planner needs one MDP: for a model in each period, use backward_induction"
        )
    if isinstance(model, Policy):
        raise TypeError("a policy was given in place of the model: check the arguments' order")
    if not isinstance(model, MDP):
        raise TypeError(
            f"this planner needs an MDP, not {type(model).__name__}: for a Gymnasium env, see "
            "mdp.from_gymnasium and mdp.discretize"
        )
    return model


def read_values(name: str, values: ArrayLike, model: MDP) -> Array:
    """A checked copy of the (S,) `values`, with 0 at terminal states. Only discount 1 allows -inf.

    A Series, a one-column DataFrame or a dict is matched by label, and may omit terminal states.
    """
    if isinstance(values, Policy):
        raise TypeError(f"{name} must be numbers, not a policy: see evaluate(policy, model).values")
    if isinstance(values, ValuesByLabel):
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
