"""The single steps that planners are made of."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array
from mdp.models.game import NEEDS_AN_OPPONENT, Game
from mdp.models.matching import by_label, is_labelled
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.policies.conversion import as_policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import decisive, greedy_pairs, roundings
from planners.exact.sparse_model import SparseModel, taken
from planners.exact.undiscounted.graphs import Graph


def q_values(values: ArrayLike, model: MDP) -> Array:
    """The (S, A) array Q(s, a) = E[reward + discount * values(next)]; -inf where unavailable."""
    values = read_values("values", values, check_model(model))
    return SparseModel.of(model).action_values(values).reshape(model.available.shape)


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
    choices = SparseModel.of(model)
    q = choices.action_values(values)
    policy = greedy_pairs(choices, values, q=q)
    if model.discount == 1:
        graph, noise = Graph(choices), 2 * roundings(choices, values)
        tied = choices.offered & (q + noise >= taken(q - noise, policy)[choices.owners])
        heading, first = graph.towards(tied), graph.first_of(tied & decisive(choices, values))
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
