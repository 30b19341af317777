"""From what a user passes, be it an array, a policy or a planner's result, to plain arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.linalg.bellman import q_table
from mdp.models.matching import by_label, is_labelled
from mdp.models.model import MDP
from mdp.plot.sketches import grid_of
from mdp.policies.conversion import as_policy
from mdp.policies.policy import Policy, one_hot
from mdp.policies.query import PolicyQuery, policy_table
from mdp.training.agent import Agent
from mdp.training.exploration import aligned_visits


def check_model(model: object) -> None:
    if not isinstance(model, MDP):
        raise TypeError(
            f"model must be an MDP, not {type(model).__name__}. For a Gymnasium env, pass "
            "from_gymnasium(env, discount=...), and for a Discretization, a Game or a POMDP its "
            ".model"
        )


def numbers_of(source: Any, field: str, model: MDP) -> Array:
    """`source.field` if it has one, and otherwise `source`, checked against the model's size."""
    check_model(model)
    shape = model.available.shape if field == "q_values" else (model.n_states,)
    wanted = f"pass an array of shape {shape}, or a result whose .{field} is one"
    if is_labelled(source) or isinstance(source, Mapping):
        axes = (model.state_labels, model.action_labels)[: len(shape)]
        source = by_label(source, f"the {field}", *axes, fill=np.nan)
    rows, columns = _places(source, model)
    if isinstance(source, Agent) and callable(believes := getattr(source, field, None)):
        numbers, live = np.zeros(shape), np.flatnonzero(~model.terminal)
        beliefs = np.asarray(believes(live if rows is None else rows[live]))
        numbers[live] = beliefs if rows is None or len(shape) == 1 else beliefs[:, columns]
        return numbers
    try:
        numbers = np.asarray(getattr(source, field, source), dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"cannot plot this {type(source).__name__}: {wanted}") from None
    if numbers.shape != shape:
        raise ValueError(f"cannot plot the shape {numbers.shape} on this model: {wanted}")
    if rows is None:
        return numbers
    return numbers[rows] if numbers.ndim == 1 else numbers[np.ix_(rows, columns)]


def _places(source: Any, model: MDP) -> tuple[Any, Any]:
    """Where an agent or a result has the model's states and actions, if it numbers them apart."""
    names = getattr(getattr(source, "policy", source), "model_labels", None)
    if (places := names and names.places_of(model)) and min(map(np.min, places)) < 0:
        raise ValueError(f"this {type(source).__name__} is of another model, with other states")
    return places or (None, None)


def history_of(result: Any) -> Sequence[Any]:
    """The iterates of a result, which must have been recorded."""
    history = getattr(result, "history", result)
    if not isinstance(history, Sequence) or not history or not hasattr(history[0], "values"):
        maker = "learn" if isinstance(result, Agent) else "the planner"
        raise ValueError(f"there are no iterations to plot: call {maker} with record=True")
    return history


def weights_of(source: Any, model: MDP, step: int = 0) -> Array:
    """(S, A), how strongly to draw each action: its probability, or a solution's ties."""
    check_model(model)
    table = _probabilities(as_policy(source, model), model, step)
    if (visits := aligned_visits(source, model)) is not None:  # A learner only guesses elsewhere.
        table = table * visits.any(axis=1, keepdims=True)
    ties = getattr(source, "optimal_actions", None)
    if ties is None or np.shape(ties) != table.shape or not _ties_inform(source, source.model):
        return table
    if (places := _places(source, model))[0] is not None:
        ties = ties[np.ix_(*places)]
    # The action that the solution takes stays just ahead, for plots that can show only one.
    return ties + 1e-6 * table


def _ties_inform(solution: Any, model: MDP) -> bool:
    """A loose bound ties everything. So does a free step at discount 1, even into a wall."""
    finite = np.abs(solution.values[np.isfinite(solution.values)])
    if not solution.error_bound <= 1e-4 * max(1, finite.max(initial=0)):
        return False
    free_steps = (model.rewards[solution.optimal_actions] == 0).any()
    return not (model.discount == 1 and free_steps and grid_of(model) is not None)


def _probabilities(policy: Policy, model: MDP, step: int) -> Array:
    if policy.has_probabilities:
        return policy_table(policy, model, step)
    live, actions = np.flatnonzero(~model.terminal), np.full(model.n_states, -1)
    actions[live] = PolicyQuery.on_model(
        policy, model, live, np.random.default_rng(0), step
    ).actions()
    return one_hot(actions, model.n_actions)


def greedy_weights(values: Array, model: MDP) -> Array:
    """(S, A), 1 for every action that is best when `values` follow it."""
    # At discount 0 the values do not count, even infinite ones.
    next_values = values if model.discount else np.zeros(model.n_states)
    q_values = q_table(model.outcomes, model.discount, next_values)
    best = np.isclose(q_values, q_values.max(axis=1, keepdims=True), rtol=1e-9, atol=1e-12)
    return (best & model.available).astype(float)


def likeliest_route(weights: Array, model: MDP) -> Array:
    """The states met by the likeliest start, actions and outcomes, up to an end or a repeat."""
    outcomes, next_states = model.outcomes, model.outcomes.next_states()
    route, state = dict[int, None](), int(model.start.argmax())
    while state not in route:
        route[state] = None
        pair = state * model.n_actions + weights[state].argmax()
        first, stop = outcomes.indptr[pair : pair + 2]
        if stop > first:
            state = int(next_states[first + outcomes.probabilities[first:stop].argmax()])
    return np.array(list(route))
